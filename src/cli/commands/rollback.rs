//! `sync rollback`.

use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use tokio::time::timeout;

use super::{
    one_off::finish,
    platform_sets::PlatformSets,
    return_to::{ReturnArgs, chunks, edit_for_pod},
};
use crate::{
    cli::{
        exit::{Exit, Fatal, bad_input, failure},
        flags::{OutputArgs, set::Set},
    },
    inventory::{Record, RevisionState},
    plan::Policy,
    reconcile::{Engine, Mode},
    release::{Expected, StatusReader, rollback_target},
};

const CAUSES_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct RollbackArgs {
    /// The revision to return to [default: the newest earlier one that was ready, else the one before]
    revision: Option<u32>,
    /// Show what the rollback would do, and write nothing
    #[arg(long, visible_alias = "dry-run", conflicts_with = "wait")]
    diff: bool,
    /// With --diff: only count the changed lines of each object
    #[arg(long, requires = "diff")]
    summary: bool,
    #[command(flatten)]
    common: ReturnArgs,
}

impl RollbackArgs {
    pub async fn run(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        Box::pin(self.roll_back(output))
            .await
            .map_err(|fatal| match self.diff {
                true => bad_input(fatal),
                false => fatal,
            })
    }

    async fn roll_back(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        let (named, record) = self.common.set.open(&self.common.cluster).await?;
        let Some(platform_sets) = PlatformSets::of(&named, &record)? else {
            return Box::pin(self.roll_back_set(&named, &record, None, output)).await;
        };
        let Ok(name) = named.only.iter().exactly_one() else {
            return Err(bad_input(format!(
                "{} is a platform, and each of its sets is rolled back alone; name one with --only: {}",
                named.owner,
                platform_sets.staying().join(", ")
            )));
        };
        if !self.diff {
            platform_sets.check_writable()?;
        }
        let (set, record) = platform_sets.open(name).await?;
        Box::pin(self.roll_back_set(&set, &record, Some(&platform_sets), output)).await
    }

    async fn roll_back_set(
        &self,
        set: &Set,
        record: &Record,
        platform_sets: Option<&PlatformSets<'_>>,
        output: &OutputArgs,
    ) -> Result<Exit, Fatal> {
        let common = &self.common;
        let mut as_left = record.clone();
        as_left.note_stop_at_hooks();
        let history = &as_left.history;
        let target = rollback_target(history, self.revision).map_err(bad_input)?;
        let bundle = chunks(set).load_for_rollback(target).await;
        let advice = "name another revision of sync history, or apply its bundle";
        let bundle = bundle.map_err(|error| failure(format!("{error}; {advice}")))?;
        tracing::info!(
            "returning to revision {}, from {}",
            target.revision,
            target.time
        );
        if let Some(hook) = record.upgrade_hook_since(target) {
            tracing::warn!("the migration {hook} has run since or is running, and is not undone");
        }
        let lease = set.lease();
        let in_platform = match platform_sets {
            Some(platform_sets) => Some(platform_sets.in_platform(set, record).await?),
            None => None,
        };
        if self.diff {
            let run = common.prepare(set, in_platform, None, bundle, false, output)?;
            return finish(&set.process, Box::pin(run.sync()), self.summary, output).await;
        }
        let left = history
            .current()
            .filter(|it| it.state == RevisionState::Progressing);
        let causes = match left {
            Some(_) => self.causes(set).await,
            None => Vec::new(),
        };
        let roll_back = |record: &mut Record| {
            left.iter()
                .for_each(|it| record.explain_failure(it.attempt(), &causes));
            record.roll_back(target.revision);
        };
        match edit_for_pod(set, &lease, record, roll_back).await? {
            Some(pod) => common.leave_to(&pod, set, target, output).await,
            None => Box::pin(common.apply(set, in_platform, lease, bundle, output)).await,
        }
    }

    /// Why the set is not ready, for the history. A slow answer must not hold up a rollback.
    async fn causes(&self, set: &Set) -> Vec<String> {
        let config = set.config(
            Mode::Preview,
            Policy::default(),
            self.common.router.prober().ok(),
        );
        let reader = StatusReader::new(
            Engine::new(set.cluster.clone(), config),
            None,
            Expected::default(),
        );
        let status = async {
            reader.load().await.ok()?;
            Some(reader.explain(reader.judge(true).await.ok()?, false).await)
        };
        let status = timeout(CAUSES_TIMEOUT, Box::pin(status))
            .await
            .ok()
            .flatten();
        let causes = status.iter().flat_map(|status| &status.causes);
        causes.map(ToString::to_string).collect()
    }
}
