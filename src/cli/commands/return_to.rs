//! What `sync rollback` and `sync retry` share. Each edits the record. A pod follows that; without
//! one, the command applies the stored revision itself.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use clap::Args;
use tokio::time::sleep;

use super::{one_off::finish, status_wait::Watch};
use crate::{
    cli::{
        exit::{Exit, Fatal, failure},
        flags::{
            ClusterArgs, OutputArgs, PolicyArgs, RouterArgs,
            set::{Set, SetArgs},
        },
        output::{print_as, progress::ProgressLine, shows_logs},
    },
    cluster::{LeaseError, RunLease, SharedReads},
    history::Chunks,
    inventory::{HistoryEntry, MemberRecord, Record},
    object::Digest,
    plan::{DesiredBundle, platform::Claims},
    reconcile::{Config, Engine, Membership, Mode},
    release::Expected,
    report::one_line,
    set::{OneOff, rights_advice},
    source::Sources,
};

const POD_POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct ReturnArgs {
    #[command(flatten)]
    pub set: SetArgs,
    /// Wait until the revision is ready
    #[arg(long)]
    pub wait: bool,
    /// Run no hook; a running pod follows its own flags
    #[arg(long)]
    no_hooks: bool,
    #[command(
        flatten,
        next_help_heading = "Deleting and overwriting, where no pod runs"
    )]
    policy: PolicyArgs,
    #[command(flatten, next_help_heading = "Cluster")]
    pub cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Route probes")]
    pub router: RouterArgs,
}

/// What a write to one of a platform's sets must respect: its account, and the other sets' objects.
pub struct SetInPlatform {
    pub member: MemberRecord,
    pub claims: Arc<Claims>,
}

impl ReturnArgs {
    pub async fn leave_to(
        &self,
        pod: &str,
        set: &Set,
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
            return self.watch(set, true)?.show(expected, output).await;
        }
        let json = serde_json::json!({"revision": entry.revision, "hash": entry.hash, "pod": pod});
        print_as(output.output, &json, |out| {
            writeln!(out, "{}; sync status --wait follows it", one_line(&words))
        })?;
        Ok(Exit::Done)
    }

    pub fn watch<'a>(&self, set: &'a Set, waits: bool) -> Result<Watch<'a>, Fatal> {
        let prober = self.router.prober()?;
        Ok(Watch { set, prober, waits })
    }

    /// Applies the revision that the record now asks for, and prints the report.
    pub async fn apply(
        &self,
        set: &Set,
        in_platform: Option<SetInPlatform>,
        lease: RunLease,
        bundle: DesiredBundle,
        output: &OutputArgs,
    ) -> Result<Exit, Fatal> {
        let run = self.prepare(set, in_platform, Some(lease), bundle, self.wait, output)?;
        set.process.handle_stop_signal();
        finish(&set.process, Box::pin(run.sync()), false, output).await
    }

    /// Builds the run that applies `bundle`. Without a Lease, the run is a preview.
    pub fn prepare(
        &self,
        set: &Set,
        in_platform: Option<SetInPlatform>,
        lease: Option<RunLease>,
        mut bundle: DesiredBundle,
        waits: bool,
        output: &OutputArgs,
    ) -> Result<OneOff, Fatal> {
        let mode = match (&lease, waits) {
            (None, _) => Mode::Preview,
            (_, true) => Mode::UntilReady,
            (_, false) => Mode::Once,
        };
        bundle.no_hooks = self.no_hooks;
        let member = in_platform.as_ref().map(|it| &it.member);
        let mut policy = self.policy.policy(false);
        policy.prunes_when_ready = waits;
        policy.no_prune |= member.is_some_and(|it| it.keeps_orphans);
        let config = Config {
            has_gates: bundle.is_ordered(),
            membership: member.map(|_| Membership {
                reads: SharedReads::new(&set.cluster, mode != Mode::Preview),
                is_paused: Arc::new(AtomicBool::new(false)),
                record: None,
            }),
            ..set.config(mode, policy, Some(self.router.prober()?))
        };
        let cluster = match member.and_then(|it| it.service_account.as_ref()) {
            Some(account) => set.cluster.impersonating(account),
            None => (set.cluster).advising(rights_advice(&set.owner, &Sources::default(), false)),
        };
        let (progress, logs) = (Arc::new(ProgressLine::new(output)), shows_logs(output));
        let run = OneOff::new(&cluster, lease, config, None, progress, logs);
        if let Some(in_platform) = in_platform {
            run.engine().set_claims(in_platform.claims);
        }
        let run = run.with_bundle(bundle)?;
        if mode != Mode::Preview {
            run.engine().join();
        }
        Ok(run)
    }
}

pub fn chunks(set: &Set) -> Chunks<'_> {
    Chunks {
        cluster: &set.cluster,
        owner: &set.owner,
    }
}

pub fn refuse_paused(record: &Record, what: &str) -> Result<(), Fatal> {
    match record.paused {
        true => Err(failure(format!(
            "the {what} is paused; remove syncpod.dev/paused from its record first"
        ))),
        false => Ok(()),
    }
}

/// Edits the record, and returns the pod that follows it. A pod that was just killed still holds the
/// Lease, so this waits for a sign of life, or for its term to end.
pub async fn edit_for_pod(
    set: &Set,
    lease: &RunLease,
    read: &Record,
    change: impl Fn(&mut Record),
) -> Result<Option<String>, Fatal> {
    refuse_paused(read, "set")?;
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
pub async fn edit(
    editor: &Engine,
    read: &Record,
    change: impl Fn(&mut Record),
) -> Result<(), Fatal> {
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
