//! `--diff --against`.

use crate::{
    cli::{
        command::Cli,
        exit::{Exit, Fatal, bad_input},
        output::print_comparison,
    },
    compare::{self, CompareSpec},
};

pub async fn run(cli: &Cli, against: &str) -> Result<Exit, Fatal> {
    let source = &cli.bundle.source;
    let after = cli.bundle_spec().map_err(bad_input)?;
    let mut before = cli.bundle_spec().map_err(bad_input)?;
    let is_source = compare::names_source(against, &after).map_err(bad_input)?;
    if is_source {
        let other = source.spec_of(&[against.into()], cli.cluster.timeout());
        before.sources = other
            .map_err(|it| bad_input(it.inside("--against")))?
            .sources;
    }
    let compared = compare::run(CompareSpec {
        after,
        before,
        reference: (!is_source).then(|| against.into()),
        values: source.values.clone(),
        only: cli.bundle.only.clone(),
        policy: cli.policy.policy(cli.bundle.no_waves),
    });
    let mut comparison = Box::pin(compared).await.map_err(bad_input)?;
    if cli.mode.summary {
        comparison.summarize_diffs();
    }
    print_comparison(cli.output.output, &comparison)?;
    Ok(Exit::done_if(!comparison.changed))
}
