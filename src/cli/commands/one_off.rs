//! How a run that ends is stopped, printed and turned into an exit code.

use crate::{
    cli::{
        exit::{Exit, Fatal, failure},
        flags::OutputArgs,
        output::{print_platform_report, print_report},
    },
    platform::{Ended, PlatformFinished},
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
    finish_any(
        process,
        async { run.await.map(|it| Ended::Set(it.into())) },
        summarizes_diffs,
        output,
    )
    .await
}

/// Like [`finish`], for a run that may turn out to be a platform's.
pub async fn finish_any(
    process: &Process,
    run: impl Future<Output = Result<Ended, Fatal>>,
    summarizes_diffs: bool,
    output: &OutputArgs,
) -> Result<Exit, Fatal> {
    let stopped = || failure("stopped before the end; run it again to finish");
    match process.until_stopped(run).await.ok_or_else(stopped)?? {
        Ended::Set(finished) => {
            let Finished { mut report, result } = *finished;
            if summarizes_diffs {
                report.summarize_diffs();
            }
            print_report(output.output, &report).map(|()| result.into())
        }
        Ended::Platform(finished) => {
            let PlatformFinished { mut report, result } = *finished;
            if summarizes_diffs {
                report.summarize_diffs();
            }
            print_platform_report(output.output, &report).map(|()| result.into())
        }
    }
}
