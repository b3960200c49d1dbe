//! What follows a failed revision: its `SyncFail` hooks, and the deletes of `HookFailed`.

use super::{cleanup, steps};
use crate::{
    plan::Step,
    reconcile::{
        error::PassError,
        executor::{
            apply_step,
            release::{Flow, Release},
        },
    },
    report::Halt,
};

/// Does nothing unless the revision has failed. The report keeps that failure, whatever becomes of these steps.
pub async fn run(release: &Release<'_>, steps: &[Step]) -> Result<(), PassError> {
    if !release.has_failed() || release.revision().is_none() {
        return Ok(());
    }
    let gates = &release.context.gates;
    let failure = gates.blockage();
    let result = run_steps(release, steps).await;
    gates.set_blockage(failure);
    result
}

async fn run_steps(release: &Release<'_>, steps: &[Step]) -> Result<(), PassError> {
    let mut has_hook_failed = false;
    for step in steps {
        match step {
            Step::CreateMissing(keys) => apply_step::create_missing(release.context, keys).await?,
            Step::RunHooks { event, keys } => {
                let flow = steps::run_hooks(release, *event, keys).await?;
                if flow == Flow::Stop {
                    // A hook that has failed has had its one run. Any other is resumed by a later pass.
                    let halt = release.context.gates.failure().and_then(|it| it.halt);
                    has_hook_failed = halt == Some(Halt::Failed);
                    if !has_hook_failed {
                        break;
                    }
                }
            }
            Step::EndHooks { event, keys } if !has_hook_failed => {
                cleanup::after_event(release, *event, keys, None).await?;
                release
                    .advance(|revision| _ = revision.done.insert(*event))
                    .await?;
            }
            Step::EndFailedSync(hooks) => cleanup::after_failure(release, hooks).await?,
            _ => {}
        }
    }
    Ok(())
}
