//! How a run that ends is stopped, printed and turned into an exit code.

use crate::{
    cli::{
        exit::{Exit, Fatal, failure},
        flags::OutputArgs,
        output::print_report,
    },
    runtime::Process,
    set::Finished,
};

/// Prints the report of a one-off run. If the process is told to stop first, a write may be on its
/// way, so the set's Lease is left to expire.
pub async fn finish(
    process: &Process,
    run: impl Future<Output = Result<Finished, Fatal>>,
    summarizes_diffs: bool,
    output: &OutputArgs,
) -> Result<Exit, Fatal> {
    let stopped = || failure("stopped before the end; run it again to finish");
    let Finished { mut report, result } =
        process.until_stopped(run).await.ok_or_else(stopped)??;
    if summarizes_diffs {
        report.summarize_diffs();
    }
    print_report(output.output, &report)?;
    Ok(result.into())
}
