//! `sync rollback` and `sync retry`. Each edits the record. A pod follows that; without one, the
//! command applies the stored revision itself.

use std::{sync::Arc, time::Duration};

use clap::Args;
use tokio::time::{sleep, timeout};

use super::{one_off::finish, status::show_status};
use crate::{
    cli::{
        exit::{Exit, Fatal, bad_input, failure},
        flags::{
            ClusterArgs, OutputArgs, PolicyArgs, RouterArgs,
            set::{Set, SetArgs},
        },
        output::{print_as, progress::ProgressLine, shows_logs},
    },
    cluster::{LeaseError, RunLease},
    history::Chunks,
    inventory::{HistoryEntry, Record, RevisionState},
    object::Digest,
    plan::{DesiredBundle, Policy},
    reconcile::{Config, Engine, Mode},
    release::{Expected, StatusReader, rollback_target},
    report::one_line,
    set::{OneOff, rights_advice},
    source::Sources,
};

const CAUSES_TIMEOUT: Duration = Duration::from_secs(3);
const POD_POLL: Duration = Duration::from_millis(200);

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
    common: RetryArgs,
}

#[derive(Args)]
pub struct RetryArgs {
    #[command(flatten)]
    set: SetArgs,
    /// Wait until the revision is ready
    #[arg(long)]
    wait: bool,
    /// Run no hook; a running pod follows its own flags
    #[arg(long)]
    no_hooks: bool,
    #[command(
        flatten,
        next_help_heading = "Deleting and overwriting, where no pod runs"
    )]
    policy: PolicyArgs,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Route probes")]
    router: RouterArgs,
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
        let common = &self.common;
        let set = common.set.connect(&common.cluster).await?;
        let record = set.record().await?;
        let mut as_left = record.clone();
        as_left.note_stop_at_hooks();
        let history = &as_left.history;
        let target = rollback_target(history, self.revision).map_err(bad_input)?;
        let bundle = chunks(&set).load_for_rollback(target).await;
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
        if self.diff {
            let run = common.prepare(&set, None, bundle, Mode::Preview, output)?;
            return finish(&set.process, Box::pin(run.sync()), self.summary, output).await;
        }
        let lease = set.lease();
        let left = history
            .current()
            .filter(|it| it.state == RevisionState::Progressing);
        let causes = match left {
            Some(_) => common.causes(&set).await,
            None => Vec::new(),
        };
        let roll_back = |record: &mut Record| {
            left.iter()
                .for_each(|it| record.explain_failure(it.attempt(), &causes));
            record.roll_back(target.revision);
        };
        match edit_for_pod(&set, &lease, &record, roll_back).await? {
            Some(pod) => common.leave_to(&pod, set, target, output).await,
            None => Box::pin(common.apply(set, lease, bundle, output)).await,
        }
    }
}

impl RetryArgs {
    pub async fn run(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        let set = self.set.connect(&self.cluster).await?;
        let record = set.record().await?;
        let newest = record.history.revisions.last();
        let newest = newest
            .ok_or_else(|| bad_input("the set has no revision to retry; apply its bundle"))?;
        if newest.state == RevisionState::Ready && record.history.rollback.is_none() {
            tracing::info!(
                "revision {} has been ready, so there is nothing to retry",
                newest.revision
            );
            return show_status(
                set,
                self.router.prober()?,
                Expected::default(),
                self.wait,
                output,
            )
            .await;
        }
        let given = set.given.clone();
        let mut bundle = match given.filter(|it| it.hash.to_string() == newest.hash) {
            Some(given) => Ok(given),
            None => chunks(&set).load(newest).await,
        }
        .map_err(|error| failure(format!("{error}; give the bundle with -f")));
        // A pod has the bundle. Without one, a revision that cannot be read changes nothing.
        let lease = set.lease();
        if lease.named_pod().await.map_err(failure)?.is_none() {
            bundle = Ok(bundle?);
        }
        match edit_for_pod(&set, &lease, &record, Record::retry).await? {
            Some(pod) => self.leave_to(&pod, set, newest, output).await,
            None => Box::pin(self.apply(set, lease, bundle?, output)).await,
        }
    }

    /// Why the set is not ready, for the history. A slow answer must not hold up a rollback.
    async fn causes(&self, set: &Set) -> Vec<String> {
        let config = set.config(Mode::Preview, Policy::default(), self.router.prober().ok());
        let reader = StatusReader::new(
            Engine::new(set.cluster.clone(), config),
            None,
            Expected::default(),
        );
        let status = async { Some(reader.explain(reader.look(true).await.ok()?, false).await) };
        let status = timeout(CAUSES_TIMEOUT, Box::pin(status))
            .await
            .ok()
            .flatten();
        let causes = status.iter().flat_map(|status| &status.causes);
        causes.map(ToString::to_string).collect()
    }

    async fn leave_to(
        &self,
        pod: &str,
        set: Set,
        entry: &HistoryEntry,
        output: &OutputArgs,
    ) -> Result<Exit, Fatal> {
        let words = format!("asked {pod} for revision {}", entry.revision);
        if self.wait {
            tracing::info!("{words}");
            let expected = Expected {
                hash: Digest::parse(&entry.hash),
                source: None,
            };
            return show_status(set, self.router.prober()?, expected, true, output).await;
        }
        let json = serde_json::json!({"revision": entry.revision, "hash": entry.hash, "pod": pod});
        print_as(output.output, &json, |out| {
            writeln!(out, "{}; sync status --wait follows it", one_line(&words))
        })?;
        Ok(Exit::Done)
    }

    async fn apply(
        &self,
        set: Set,
        lease: RunLease,
        bundle: DesiredBundle,
        output: &OutputArgs,
    ) -> Result<Exit, Fatal> {
        let mode = match self.wait {
            true => Mode::UntilReady,
            false => Mode::Once,
        };
        let run = self.prepare(&set, Some(lease), bundle, mode, output)?;
        run.engine().join();
        set.process.handle_stop_signal();
        finish(&set.process, Box::pin(run.sync()), false, output).await
    }

    fn prepare(
        &self,
        set: &Set,
        lease: Option<RunLease>,
        mut bundle: DesiredBundle,
        mode: Mode,
        output: &OutputArgs,
    ) -> Result<OneOff, Fatal> {
        bundle.no_hooks = self.no_hooks;
        let mut policy = self.policy.policy(false);
        policy.prunes_when_ready = self.wait;
        let config = Config {
            has_gates: bundle.is_ordered(),
            ..set.config(mode, policy, Some(self.router.prober()?))
        };
        let cluster = set
            .cluster
            .advising(rights_advice(&set.owner, &Sources::default(), false));
        let (progress, logs) = (Arc::new(ProgressLine::new(output)), shows_logs(output));
        OneOff::new(&cluster, lease, config, None, bundle, progress, logs)
    }
}

fn chunks(set: &Set) -> Chunks<'_> {
    Chunks {
        cluster: &set.cluster,
        owner: &set.owner,
    }
}

/// Edits the record, and returns the pod that follows it. One that was just killed still holds the
/// Lease, so this waits for a sign of life, or for its term to end.
async fn edit_for_pod(
    set: &Set,
    lease: &RunLease,
    read: &Record,
    change: impl Fn(&mut Record),
) -> Result<Option<String>, Fatal> {
    if read.paused {
        return Err(failure(
            "the set is paused; remove syncpod.dev/paused from its record first",
        ));
    }
    tracing::info!("writing to {}", set.cluster.server());
    let Some(pod) = lease.named_pod().await.map_err(failure)? else {
        lease.start().await.map_err(failure)?;
        let editor = set.editor(lease.guard(&set.cluster));
        let edited = lease.run(async || edit(&editor, read, &change).await, async || None);
        return edited.await.map_err(failure)?.map(|()| None);
    };
    let editor = set.editor(set.cluster.clone());
    edit(&editor, read, &change).await?;
    let applied = async {
        while editor.record(|record| Some(record.history.current()?.applied)) != Some(Some(true)) {
            sleep(POD_POLL).await;
            editor.load_record().await.map_err(failure)?;
        }
        Ok(Some(pod))
    };
    tokio::select! {
        applied = applied => applied,
        started = lease.start() => match started {
            Err(LeaseError::HeldByPod(pod)) => Ok(Some(pod)),
            started => started.map(|()| None).map_err(failure),
        },
    }
}

/// Fails if the set has moved to another revision since `read`, on which the decision rests.
async fn edit(editor: &Engine, read: &Record, change: impl Fn(&mut Record)) -> Result<(), Fatal> {
    let position = |record: &Record| (record.history.sequence(), record.is_uninstalling);
    let change = |record: &mut Record| {
        change(record);
        record.is_uninstalling = false;
    };
    let mut expected = read.clone();
    change(&mut expected);
    let if_unchanged = |record: &mut Record| {
        if position(record) == position(read) {
            change(record);
        }
    };
    editor.load_record().await.map_err(failure)?;
    if editor.record_uid().is_some() {
        editor.edit_record(if_unchanged).await.map_err(failure)?;
    }
    let current = |record: &Record| record.history.current().map(HistoryEntry::attempt);
    match editor.record(current) == Some(current(&expected)) {
        true => Ok(()),
        false => Err(failure(
            "the set has changed meanwhile; look at sync history, and run this again",
        )),
    }
}
