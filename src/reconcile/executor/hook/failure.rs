//! What follows a failed revision: its `SyncFail` hooks, and the deletes of `HookFailed`.

use super::{cleanup, steps};
use crate::{
    plan::Step,
    reconcile::{
        PassError,
        executor::{
            apply_step,
            progress::{Flow, Progress},
        },
    },
    report::Halt,
};

/// Does nothing unless the revision has failed. The report keeps that failure, whatever becomes of these steps.
pub async fn run(progress: &Progress<'_>, steps: &[Step]) -> Result<(), PassError> {
    if !progress.has_failed() || progress.revision().is_none() {
        return Ok(());
    }
    let gates = &progress.context.gates;
    let failure = gates.blockage();
    let result = run_steps(progress, steps).await;
    gates.set_blockage(failure);
    result
}

async fn run_steps(progress: &Progress<'_>, steps: &[Step]) -> Result<(), PassError> {
    let mut has_hook_failed = false;
    for step in steps {
        match step {
            Step::CreateMissing(keys) => apply_step::create_missing(progress.context, keys).await?,
            Step::RunHooks { event, keys } => {
                let flow = steps::run_hooks(progress, *event, keys).await?;
                if flow == Flow::Stop {
                    // A hook that has failed has had its one run. Any other is resumed by a later pass.
                    let halt = progress.context.gates.failure().and_then(|it| it.halt);
                    has_hook_failed = halt == Some(Halt::Failed);
                    if !has_hook_failed {
                        break;
                    }
                }
            }
            Step::EndHooks { event, keys } if !has_hook_failed => {
                cleanup::after_event(progress, *event, keys, None).await?;
                progress
                    .advance(|revision| _ = revision.done.insert(*event))
                    .await?;
            }
            Step::EndFailedSync(hooks) => cleanup::after_failure(progress, hooks).await?,
            _ => {}
        }
    }
    Ok(())
}
