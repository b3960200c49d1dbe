//! `sync retry`, for one set or for those of a platform that have failed.

use clap::Args;
use itertools::Itertools;

use super::{
    platform_sets::PlatformSets,
    return_to::{ReturnArgs, SetInPlatform, chunks, edit, edit_for_pod, refuse_paused},
};
use crate::{
    cli::{
        exit::{Exit, Fatal, bad_input, failure},
        flags::{OutputArgs, set::Set},
    },
    cluster::RunLease,
    inventory::{HistoryEntry, Record, RevisionState},
    plan::{DesiredBundle, platform::SetOrder},
    release::Expected,
    set::RunResult,
};

#[derive(Args)]
pub struct RetryArgs {
    #[command(flatten)]
    common: ReturnArgs,
}

/// What is left to do once the record asks for the newest revision again.
enum Begun {
    ByPod(String),
    Here(Box<(Option<SetInPlatform>, RunLease, DesiredBundle)>),
}

impl RetryArgs {
    pub async fn run(&self, output: &OutputArgs) -> Result<Exit, Fatal> {
        let (named, record) = self.common.set.open(&self.common.cluster).await?;
        let Some(platform_sets) = PlatformSets::of(&named, &record)? else {
            return Box::pin(self.retry_one(&named, &record, None, output)).await;
        };
        platform_sets.check_writable()?;
        let Ok(name) = named.only.iter().exactly_one() else {
            return Box::pin(self.retry_failed(&platform_sets, output)).await;
        };
        let (set, record) = platform_sets.open(name).await?;
        Box::pin(self.retry_one(&set, &record, Some(&platform_sets), output)).await
    }

    async fn retry_one(
        &self,
        set: &Set,
        record: &Record,
        platform_sets: Option<&PlatformSets<'_>>,
        output: &OutputArgs,
    ) -> Result<Exit, Fatal> {
        let (common, newest) = (&self.common, newest(record)?);
        if newest.state == RevisionState::Ready && record.history.rollback.is_none() {
            tracing::info!(
                "revision {} has been ready, so there is nothing to retry",
                newest.revision
            );
            let watch = common.watch(platform_sets.map_or(set, |it| it.platform), common.wait)?;
            return watch.show(Expected::default(), output).await;
        }
        if let Some(platform_sets) = platform_sets {
            Box::pin(self.check_order(platform_sets, set.owner.set_name(), false)).await?;
        }
        match Box::pin(self.begin(set, record, platform_sets)).await? {
            Begun::ByPod(pod) => common.leave_to(&pod, set, newest, output).await,
            Begun::Here(work) => {
                let (in_platform, lease, bundle) = *work;
                Box::pin(common.apply(set, in_platform, lease, bundle, output)).await
            }
        }
    }

    async fn begin(
        &self,
        set: &Set,
        record: &Record,
        platform_sets: Option<&PlatformSets<'_>>,
    ) -> Result<Begun, Fatal> {
        let work = async {
            let (newest, mut given, mut in_platform) = (newest(record)?, set.given.clone(), None);
            if let Some(platform_sets) = platform_sets {
                given = platform_sets.given(set.owner.set_name()).await?;
                in_platform = Some(platform_sets.in_platform(set, record).await?);
            }
            let bundle = match given.filter(|it| it.hash.to_string() == newest.hash) {
                Some(given) => Ok(given),
                None => chunks(set).load(newest).await,
            };
            let unread = |error| failure(format!("{error}; give the bundle with -f"));
            Ok((in_platform, bundle.map_err(unread)?))
        };
        let (mut work, lease) = (Box::pin(work), set.lease());
        // A pod has the bundle. Without one, a retry that cannot run changes nothing.
        let prepared: Result<_, Fatal> = match lease.named_pod().await.map_err(failure)? {
            Some(_) => Ok(None),
            None => (&mut work).await.map(Some),
        };
        let prepared = prepared?;
        if let Some(pod) = edit_for_pod(set, &lease, record, Record::retry).await? {
            return Ok(Begun::ByPod(pod));
        }
        let (in_platform, bundle) = match prepared {
            Some(prepared) => prepared,
            None => work.await?,
        };
        Ok(Begun::Here(Box::new((in_platform, lease, bundle))))
    }

    /// Fails unless the sets that `name` depends on are ready. A pod does not check that for a retry.
    async fn check_order(
        &self,
        platform_sets: &PlatformSets<'_>,
        name: &str,
        waits: bool,
    ) -> Result<(), Fatal> {
        let watch = self.common.watch(platform_sets.platform, waits)?;
        match watch
            .unready_needs(platform_sets.listed, name)
            .await?
            .join(", ")
        {
            needs if needs.is_empty() => Ok(()),
            needs => Err(failure(format!(
                "{name} is not retried, because what it follows is not ready: {needs}; see sync status"
            ))),
        }
    }

    /// Retries each chosen set that has failed, and then shows the platform.
    async fn retry_failed(
        &self,
        platform_sets: &PlatformSets<'_>,
        output: &OutputArgs,
    ) -> Result<Exit, Fatal> {
        let (mut failed, mut is_done) = (Vec::new(), true);
        let staying = platform_sets
            .chosen()
            .filter(|it| platform_sets.staying().contains(it) && !platform_sets.is_suspended(it));
        for (name, record) in platform_sets.records(staying).await {
            match record {
                Ok(record) => failed.extend(record.filter(has_failed).map(|_| name)),
                Err(error) => {
                    tracing::error!("{name}: {error}");
                    is_done = false;
                }
            }
        }
        let (order, mut pod) = (SetOrder::recorded(&platform_sets.listed.sets), None);
        let retry_each = async {
            for name in &failed {
                let is_needed = failed.iter().any(|it| order.all_needs(it).contains(name));
                let needs = order.all_needs(name);
                let follows_retry = failed.iter().any(|it| needs.contains(*it));
                let retried = async {
                    self.check_order(platform_sets, name, follows_retry && pod.is_some())
                        .await?;
                    self.retry_member(platform_sets, name, is_needed, &mut pod, output)
                        .await
                };
                if let Err(error) = Box::pin(retried).await {
                    tracing::error!("{name}: {error}");
                    is_done = false;
                }
            }
        };
        let common = &self.common;
        let show = async |waits| {
            let watch = common.watch(platform_sets.platform, waits)?;
            watch.show(Expected::default(), output).await
        };
        let process = &platform_sets.platform.process;
        let stopped = || failure("stopped before the end; run it again to finish");
        process.handle_stop_signal();
        let retried = process.until_stopped(Box::pin(retry_each)).await;
        retried.ok_or_else(stopped)?;
        if failed.is_empty() {
            tracing::info!("no set's newest revision has failed, so there is nothing to retry");
        }
        // Without a pod, nobody would begin the sets that wait.
        let is_left_to_others = failed.is_empty() || (common.wait && pod.is_some());
        let shown = process.until_stopped(show(common.wait && is_left_to_others));
        let shown = shown.await.ok_or_else(stopped)??;
        Ok(Exit::done_if(
            is_done && (shown == Exit::Done || !is_left_to_others),
        ))
    }

    /// `pod` names the platform's pod once an earlier retry has found it alive.
    async fn retry_member(
        &self,
        platform_sets: &PlatformSets<'_>,
        name: &str,
        is_needed: bool,
        pod: &mut Option<String>,
        output: &OutputArgs,
    ) -> Result<(), Fatal> {
        let (set, record) = platform_sets.open(name).await?;
        tracing::info!("retrying revision {} of {name}", newest(&record)?.revision);
        if pod.is_some() {
            refuse_paused(&record, "set")?;
            return edit(&set.editor(set.cluster.clone()), &record, Record::retry).await;
        }
        let (in_platform, lease, bundle) =
            match Box::pin(self.begin(&set, &record, Some(platform_sets))).await? {
                Begun::Here(work) => *work,
                Begun::ByPod(name) => {
                    *pod = Some(name);
                    return Ok(());
                }
            };
        let (common, waits) = (&self.common, self.common.wait || is_needed);
        let run = common.prepare(&set, in_platform, Some(lease), bundle, waits, output)?;
        let finished = Box::pin(run.sync()).await?;
        let causes = finished.report.causes.iter().map(ToString::to_string);
        let mut why = finished.report.errors.iter().cloned().chain(causes);
        match finished.result {
            RunResult::Succeeded => Ok(()),
            _ => Err(failure(why.next().unwrap_or("it has failed again".into()))),
        }
    }
}

fn newest(record: &Record) -> Result<&HistoryEntry, Fatal> {
    let newest = record.history.revisions.last();
    newest.ok_or_else(|| bad_input("the set has no revision to retry; apply its bundle"))
}

fn has_failed(record: &Record) -> bool {
    let newest = record.history.revisions.last();
    record.history.rollback.is_some() || newest.is_some_and(|it| it.state == RevisionState::Failed)
}
