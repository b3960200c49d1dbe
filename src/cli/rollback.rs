//! `sync rollback` and `sync retry`. Each edits the record. A pod follows that; without one, the
//! command applies the stored revision itself.

use std::time::Duration;

use clap::Args;
use k8s_openapi::jiff::Timestamp;
use tokio::time::sleep;

use super::{
    args::{BundleArgs, ClusterArgs, Format, OutputArgs, PolicyArgs, RouterArgs},
    exit::{Exit, Fatal, bad_input, failure},
    one_off::OneOff,
    output::{print, print_json},
    rights_advice,
    set::{Set, SetArgs},
    status::show_status,
};
use crate::{
    cluster::{Cause, Lease},
    history::Chunks,
    inventory::{HistoryEntry, Record, RevisionState},
    object::Digest,
    plan::DesiredBundle,
    reconcile::{Config, Engine, Mode},
    release::rollback_target,
    report::one_line,
    runtime::stop_signal,
};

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
        self.roll_back(output)
            .await
            .map_err(|fatal| match self.diff {
                true => bad_input(fatal.message),
                false => fatal,
            })
    }

    async fn roll_back(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        let common = &self.common;
        let set = common.set.connect(&common.cluster).await?;
        let (record, editor) = set.open_record().await?;
        let history = &record.history;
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
            let run = common.prepare(set, bundle, Mode::Preview, output)?;
            let mut report = run.sync().await?;
            if self.summary {
                report.summarize_diffs();
            }
            return run.finish(&report);
        }
        edit(&set, &editor, &record, |record| {
            record.roll_back(target.revision)
        })
        .await?;
        match living_pod(&set, &editor).await? {
            Some(pod) => common.leave_to(&pod, set, target, output).await,
            None => common.apply(set, bundle, output).await,
        }
    }
}

impl RetryArgs {
    pub async fn run(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        let set = self.set.connect(&self.cluster).await?;
        let (record, editor) = set.open_record().await?;
        let newest = record.history.revisions.last();
        let newest = newest
            .ok_or_else(|| bad_input("the set has no revision to retry; apply its bundle"))?;
        if newest.state == RevisionState::Ready && record.history.rollback.is_none() {
            tracing::info!(
                "revision {} has been ready, so there is nothing to retry",
                newest.revision
            );
            return show_status(set, self.router.prober()?, None, self.wait, output).await;
        }
        let given = set.given.clone();
        let mut bundle = match given.filter(|it| it.hash.to_string() == newest.hash) {
            Some(given) => Ok(given),
            None => chunks(&set).load(newest).await,
        }
        .map_err(|error| failure(format!("{error}; give the bundle with -f")));
        // A pod has the bundle. Without one, a revision that cannot be read changes nothing.
        if lease_holder(&set).await?.is_none() {
            bundle = Ok(bundle?);
        }
        edit(&set, &editor, &record, Record::retry).await?;
        match living_pod(&set, &editor).await? {
            Some(pod) => self.leave_to(&pod, set, newest, output).await,
            None => self.apply(set, bundle?, output).await,
        }
    }

    fn mode(&self) -> Mode {
        if self.wait {
            Mode::UntilReady
        } else {
            Mode::Once
        }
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
            let expected = Digest::parse(&entry.hash);
            return show_status(set, self.router.prober()?, expected, true, output).await;
        }
        match output.output {
            Format::Json => print_json(
                &serde_json::json!({"revision": entry.revision, "hash": entry.hash, "pod": pod}),
            ),
            Format::Text => {
                print(|out| writeln!(out, "{}; sync status --wait follows it", one_line(&words)))
            }
        }
        .map(|()| Exit::Done)
    }

    async fn apply(
        &self,
        set: Set,
        bundle: DesiredBundle,
        output: &OutputArgs,
    ) -> Result<Exit, Fatal> {
        let run = self.prepare(set, bundle, self.mode(), output)?;
        tokio::select! {
            report = run.sync() => run.finish(&report?),
            () = stop_signal() => Err(failure("stopped before the end; run it again to finish")),
        }
    }

    fn prepare(
        &self,
        set: Set,
        mut bundle: DesiredBundle,
        mode: Mode,
        output: &OutputArgs,
    ) -> Result<OneOff, Fatal> {
        bundle.no_hooks = self.no_hooks;
        let mut policy = self.policy.policy(&BundleArgs::default());
        policy.prunes_when_ready = self.wait;
        let config = Config {
            has_gates: bundle.is_ordered(),
            ..set.config(mode, policy, Some(self.router.prober()?))
        };
        let advice = rights_advice::for_set(&set.owner, &[]);
        OneOff::new(set.cluster.advising(advice), config, None, bundle, output)
    }
}

fn chunks(set: &Set) -> Chunks<'_> {
    Chunks {
        cluster: &set.cluster,
        owner: &set.owner,
    }
}

/// The holder of the set's Lease, and when it last renewed it.
async fn lease_holder(set: &Set) -> Result<Option<(String, Timestamp)>, Fatal> {
    let lease = Lease::new(&set.cluster, set.owner.lease_key(), Lease::DURATION);
    match lease.last_renewal().await {
        Err(error) if error.cause == Cause::Forbidden => Ok(None),
        holder => holder.map_err(failure),
    }
}

/// The pod that follows the edited record. One that was just killed still holds the Lease, so this
/// waits for a sign of life, or for its term to end.
async fn living_pod(set: &Set, editor: &Engine) -> Result<Option<String>, Fatal> {
    let mut first_renewal = None;
    while let Some((pod, renewal)) = lease_holder(set).await? {
        editor.load_record().await.map_err(failure)?;
        let is_applied = editor.record(|record| Some(record.history.current()?.applied));
        if *first_renewal.get_or_insert(renewal) != renewal || is_applied == Some(Some(true)) {
            return Ok(Some(pod));
        }
        sleep(POD_POLL).await;
    }
    Ok(None)
}

/// Fails if the set has moved to another revision since `read`, on which the decision rests.
async fn edit(
    set: &Set,
    editor: &Engine,
    read: &Record,
    edit: impl Fn(&mut Record),
) -> Result<(), Fatal> {
    if read.paused {
        return Err(failure(
            "the set is paused; remove syncpod.dev/paused from its record first",
        ));
    }
    tracing::info!("writing to {}", set.cluster.server());
    let attempt = |record: &Record| record.history.current().map(HistoryEntry::attempt);
    let mut expected = read.clone();
    edit(&mut expected);
    let if_unchanged = |record: &mut Record| {
        if attempt(record) == attempt(read) {
            edit(record);
        }
    };
    editor.edit_record(if_unchanged).await.map_err(failure)?;
    match editor.record(attempt) == Some(attempt(&expected)) {
        true => Ok(()),
        false => Err(failure(
            "the set has changed meanwhile; look at sync history, and run this again",
        )),
    }
}
