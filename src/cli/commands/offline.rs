//! The modes that need no cluster.

use std::{collections::BTreeMap, path::PathBuf, time::Instant};

use clap::CommandFactory;
use clap_complete::Shell;
use itertools::Itertools;
use serde_json::json;

use crate::{
    bundle::{Bundle, to_yaml},
    cli::{
        command::Cli,
        exit::{Exit, Fatal, bad_input},
        flags::{Format, OutputArgs},
        output::{print, print_as, print_objects},
    },
    inventory::Owner,
    plan::offline::OfflinePlanner,
    report::PlanView,
    set::{BundleSpec, InputError},
};

pub async fn run(cli: &Cli) -> Result<Exit, Fatal> {
    if let Some(shell) = cli.mode.completions {
        print_completions(shell)?;
        return Ok(Exit::Done);
    }
    let spec = cli.bundle_spec().map_err(bad_input)?;
    let bundle = load(&spec).await?;
    if cli.mode.print_plan {
        print_plans(cli, &spec, bundle)?;
    } else if cli.mode.hash {
        let json = json!({"hash": bundle.hash.to_string(), "objects": bundle.objects.len()});
        print_as(cli.output.output, &json, |out| {
            writeln!(out, "{}", bundle.hash)
        })?;
    } else {
        print_database(&cli.output, &bundle)?;
    }
    Ok(Exit::Done)
}

pub async fn load(spec: &BundleSpec) -> Result<Bundle, Fatal> {
    let bundle = spec.load().await.map_err(bad_input)?;
    spec.refuse_example(&bundle).map_err(bad_input)?;
    bundle.log_warnings();
    if bundle.objects.is_empty() {
        tracing::warn!("the bundle is empty");
    }
    Ok(bundle)
}

/// The script completes the name that we were called by, `sync` or `kubectl-sync`.
fn print_completions(shell: Shell) -> Result<(), Fatal> {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_stem().and_then(|name| name.to_str());
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut Cli::command(),
        name.unwrap_or("sync"),
        &mut script,
    );
    print(|out| out.write_all(&script))
}

fn print_plans(cli: &Cli, spec: &BundleSpec, bundle: Bundle) -> Result<(), Fatal> {
    let owner = match spec.owner(&bundle) {
        // A plan does not depend on the set's name.
        Err(InputError::Unnamed) => Owner::new("", spec.home(&bundle)),
        owner => owner.map_err(bad_input)?,
    };
    let policy = cli.policy.policy(cli.bundle.no_waves);
    let planner = OfflinePlanner::new(spec.desired(bundle), &owner, &policy).map_err(bad_input)?;
    let began = Instant::now();
    let upgrade = planner.sync(false);
    tracing::debug!(
        "planned in {:.1} ms",
        began.elapsed().as_secs_f64() * 1000.0
    );
    let views = [
        ("install", PlanView::new(&planner.sync(true), false)),
        ("upgrade", PlanView::new(&upgrade, true)),
        ("uninstall", PlanView::new(&planner.uninstall(), false)),
    ];
    let json = BTreeMap::from_iter(views.iter().map(|(name, view)| (name, view)));
    print_as(cli.output.output, &json, |out| {
        views
            .iter()
            .try_for_each(|(name, view)| view.write_text(name, out))
    })
}

fn print_database(args: &OutputArgs, bundle: &Bundle) -> Result<(), Fatal> {
    if args.output == Format::Text {
        let documents = bundle.manifests(args.show_secrets).map(|it| to_yaml(&it));
        return print(|out| write!(out, "{}", documents.format("---\n")));
    }
    let objects = Vec::from_iter(bundle.manifests(args.show_secrets));
    print_objects(args.output, &objects)
}
