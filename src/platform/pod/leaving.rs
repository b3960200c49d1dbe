//! Removes the sets that have left the list, for as long as the source stays the same.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::view::PlatformPod;
use crate::{
    cluster::Backoff,
    platform::{loaded::Platform, members::Members},
    report::{SetReport, SetState, one_line},
    set::Progress,
};

const WAIT: Backoff = Backoff::millis(200, 15_000);

/// `retry` is the time between tries of an uninstall that a guard or an error has stopped.
pub async fn keep_removing(
    members: &Members<'_>,
    pod: &PlatformPod,
    platform: Arc<Platform>,
    retry: Duration,
) {
    let progress: Arc<dyn Progress> = Arc::new(());
    let mut tried = BTreeMap::<String, (Instant, SetReport)>::new();
    for round in 0.. {
        // A delete hook that has failed runs again only when the source changes.
        let is_due = |name: &str| {
            tried.get(name).is_none_or(|(at, report)| {
                let mut hooks = report.report.objects.iter().filter(|it| it.hook.is_some());
                at.elapsed() >= retry && !hooks.any(|it| it.outcome.state.is_failure())
            })
        };
        let is_ready = |name: &str| pod.readiness(Some(&platform))(name);
        let removed = members
            .remove_sets(&platform, is_ready, |name, _| is_due(name), &progress)
            .await;
        let mut reports = match removed {
            Ok(reports) => reports,
            Err(error) => {
                tracing::warn!("cannot remove sets: {error}");
                sleep(WAIT.after(round)).await;
                continue;
            }
        };
        let leftovers = members.leftovers_name();
        if platform.only.is_none() && members.has_leftovers() {
            let is_ready = pod.readiness(Some(&platform));
            let report = match is_due(&leftovers) && platform.sets.keys().all(|it| is_ready(it)) {
                true => members.prune_leftovers(&platform, progress.clone()).await,
                false => {
                    members.set_report(&leftovers, SetState::Leaving, "until every set is ready")
                }
            };
            reports.insert(leftovers, report);
        }
        for (name, report) in &mut reports {
            let earlier = pod.0.lock().leaving.get(name).map(|it| it.row.clone());
            if report.row.status == SetState::Leaving
                && let Some((_, last)) = tried.get(name)
            {
                *report = last.clone();
            } else if !report.report.objects.is_empty() {
                tried.insert(name.clone(), (Instant::now(), report.clone()));
            }
            let (status, reason) = (report.row.status, one_line(&report.row.message));
            match status {
                _ if earlier.as_ref() == Some(&report.row) => {}
                SetState::Failed | SetState::Held => tracing::warn!(set = name, reason, "{status}"),
                _ => tracing::info!(set = name, "{status}"),
            }
        }
        reports.retain(|_, it| it.row.status != SetState::Removed);
        let is_done = reports.is_empty()
            && (platform.only.is_some() || members.listed().leaving().next().is_none());
        pod.0.lock().just_left.clear();
        pod.0.lock().leaving = reports;
        sleep(if is_done { retry } else { WAIT.after(round) }).await;
    }
}
