//! Builds the report from memory, and keeps the checks that need a request up to date.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::time::sleep;

use super::{Engine, Mode, ledger::Ledger};
use crate::{
    cluster::{Cause, Detail, Query, Seen, in_pod},
    health,
    object::{Health, Key, Object, apis},
    plan::{Outcome, Stage, State},
    probe::Prober,
    report::{Entry, Report, Role, one_line, problem},
};

const FIRST_RUN: &str = "sync pod has not completed first run";
const STANDBY: &str = "sync pod is a standby";
const CHECK_AGAIN: Duration = Duration::from_secs(5);
const CHECK_AGAIN_SOON: Duration = Duration::from_secs(1);
const CHECKS_AT_ONCE: usize = 64;

impl Engine {
    /// Sends no request.
    pub fn report(&self) -> Report {
        let role = self.role();
        let ledger = self.ledger.lock();
        let judges = self.record_reflector.is_some();
        let entry = |key: &Key, outcome: &Outcome| Entry {
            key: key.clone(),
            phase: Stage::of(key).phase(),
            outcome: outcome.clone(),
            origin: None,
            not_ready: None,
        };
        let untried = State::Pending.into();
        let desired = ledger
            .slots
            .iter()
            .filter(|(key, _)| ledger.wants(key) || !ledger.orphans.contains_key(key))
            .map(|(key, slot)| Entry {
                origin: slot.object.origin.as_ref().map(ToString::to_string),
                not_ready: judges
                    .then(|| self.unreadiness(&ledger, key, &slot.object))
                    .flatten(),
                ..entry(key, slot.outcome.as_ref().unwrap_or(&untried))
            });
        let orphans = ledger
            .orphans
            .iter()
            .filter(|(key, _)| !ledger.wants(key))
            .map(|(key, (outcome, _))| entry(key, outcome));
        let mut report = Report {
            set: self.config.owner.name.clone(),
            namespace: self.config.owner.namespace.clone(),
            hash: ledger.hash.map(|hash| hash.to_string()),
            role,
            dry_run: self.is_preview(),
            last_pass: ledger.last_pass.clone(),
            errors: ledger.errors(),
            notes: ledger.notes.clone(),
            repairs: ledger.repairs.iter().cloned().collect(),
            ..Report::default()
        };
        report.set_objects(desired.chain(orphans).collect());
        drop(ledger);
        if judges {
            report.problems = self.problems();
        }
        report
    }

    /// The lines of `/ready`; none if the set is ready. Sends no request.
    pub fn problems(&self) -> Vec<String> {
        let is_standby = self.role() == Role::Standby;
        let ledger = self.ledger.lock();
        if !ledger.first_run_done {
            return vec![FIRST_RUN.into()];
        }
        let mut lines: Vec<_> = ledger.aborted.iter().map(|error| one_line(error)).collect();
        let differs = |state: Option<State>| state.is_none_or(|state| state == State::Pending);
        // What we cannot see is never ready. A kind that we may not list matters only for its health.
        let mut unwatched = BTreeSet::new();
        for (key, slot) in ledger
            .wanted()
            .filter(|(key, _)| Stage::of(key).phase().gates_readiness())
        {
            let line = match (&slot.outcome, self.cache.get(key)) {
                (Some(outcome), _) if outcome.state.is_failure() => Some(problem(
                    key,
                    "failed to apply",
                    &outcome.explanation().unwrap_or_default(),
                )),
                (_, Seen::Unknown(error))
                    if error.is_transient() || error.cause == Cause::Unauthorized =>
                {
                    unwatched.insert(key.kind_str()).then(|| {
                        format!(
                            "{} cannot be watched: {}",
                            key.kind_str(),
                            one_line(&error.message)
                        )
                    })
                }
                _ => self
                    .unreadiness(&ledger, key, &slot.object)
                    .map(|why| problem(key, "is not ready", &why)),
            };
            lines.extend(line.filter(|_| !self.is_own_workload(key, &slot.object)));
        }
        if is_standby && ledger.wanted().any(|(_, slot)| differs(slot.state())) {
            lines.insert(
                0,
                format!("{STANDBY}, and the cluster does not match its bundle"),
            );
        } else if is_standby && !lines.is_empty() {
            lines.insert(0, STANDBY.into());
        }
        lines
    }

    fn is_own_workload(&self, key: &Key, object: &Object) -> bool {
        let identity = self
            .identity
            .get()
            .and_then(Option::as_ref)
            .filter(|_| self.config.mode == Mode::Forever && in_pod());
        identity.is_some_and(|identity| {
            key.namespace() == Some(&identity.namespace) && identity.runs_in(key, &object.value())
        })
    }

    fn unreadiness(&self, ledger: &Ledger, key: &Key, object: &Object) -> Option<String> {
        let state = ledger.state(key);
        if !health::is_awaited(key, object)
            || !object.directives.apply
            || state.is_some_and(|state| state == State::Skipped || state.is_failure())
        {
            return None;
        }
        if self.owes_job_outcome(ledger, key) {
            return Some("its outcome is yet to be recorded".into());
        }
        let live = match self.cache.get(key) {
            Seen::Present(live) => live,
            Seen::Unknown(error) => return Some(format!("it cannot be watched: {error}")),
            Seen::Absent if state == Some(State::Finished) => {
                return ledger
                    .job_run(key)
                    .filter(|run| run.succeeded == Some(false))
                    .map(|run| run.message);
            }
            // It is protected and has none of our labels, so it is not watched.
            Seen::Absent if state == Some(State::Protected) => return None,
            Seen::Absent => return Some("it does not exist".into()),
        };
        match live.health.as_ref() {
            Some(Health::Ready) => None,
            Some(Health::Progressing(why) | Health::Failed(why)) => Some(why.to_string()),
            health => match ledger
                .checks
                .get(key)
                .filter(|(checked, _)| Some(checked) == health)
            {
                Some((_, verdict)) => verdict.clone().err(),
                None => Some("it has not been checked yet".into()),
            },
        }
    }

    /// Whether something that readiness waits for has failed for good.
    pub(super) fn has_terminal_failure(&self) -> bool {
        let ledger = self.ledger.lock();
        let has_failed = |key: &Key| match self.cache.get(key) {
            Seen::Present(live) => {
                matches!(live.health, Some(Health::Failed(_)))
                    && matches!(key.kind_str(), "Job.batch" | "Pod")
            }
            _ => ledger
                .job_run(key)
                .is_some_and(|run| run.succeeded == Some(false)),
        };
        ledger.wanted().any(|(key, slot)| {
            slot.state().is_some_and(|state| !state.is_failure())
                && health::is_awaited(key, &slot.object)
                && has_failed(key)
                && !self.owes_job_outcome(&ledger, key)
        })
    }

    /// Probes Routes and looks up StorageClasses, so that `/ready` never has to.
    pub(super) async fn keep_checking(&self) -> ! {
        let Some(prober) = &self.config.prober else {
            std::future::pending().await
        };
        loop {
            if in_pod() && self.config.mode == Mode::Forever {
                // Until this works, our own workload merely counts like any other.
                let _ = self.identity().await;
            }
            let due: Vec<_> = {
                let mut ledger = self.ledger.lock();
                let awaited = ledger
                    .wanted()
                    .filter(|(key, slot)| health::is_awaited(key, &slot.object));
                let due: Vec<_> = awaited
                    .filter_map(|(key, slot)| match self.cache.get(key) {
                        Seen::Present(live) => {
                            Some((key.clone(), slot.object.clone(), live.health.clone()?))
                        }
                        _ => None,
                    })
                    .filter(|(.., health)| matches!(health, Health::Probe(_) | Health::Unbound(_)))
                    .collect();
                let keys: BTreeSet<_> = due.iter().map(|(key, ..)| key).collect();
                ledger.checks.retain(|key, _| keys.contains(key));
                due
            };
            let check = async |(key, object, health): (Key, std::sync::Arc<Object>, Health)| {
                let verdict = self.check(prober, &key, &object, &health).await;
                self.ledger.lock().checks.insert(key, (health, verdict));
            };
            stream::iter(due)
                .for_each_concurrent(CHECKS_AT_ONCE, check)
                .await;
            sleep(if self.problems().is_empty() {
                CHECK_AGAIN
            } else {
                CHECK_AGAIN_SOON
            })
            .await;
        }
    }

    async fn check(
        &self,
        prober: &Prober,
        key: &Key,
        object: &Object,
        health: &Health,
    ) -> Result<(), String> {
        match health {
            Health::Probe(host) => {
                prober
                    .probe(
                        host,
                        object.directives.readiness_path.as_deref().unwrap_or("/"),
                    )
                    .await
            }
            // A class's binding mode cannot change.
            _ if self.ledger.lock().checks.get(key) == Some(&(health.clone(), Ok(()))) => Ok(()),
            Health::Unbound(class) => {
                let api = apis::storage_classes();
                match self
                    .cluster
                    .get(&api, &Key::new(&api.kind, None, class))
                    .await
                {
                    Ok(Some(class)) if class["volumeBindingMode"] == "WaitForFirstConsumer" => {
                        Ok(())
                    }
                    Ok(_) => Err("it is not bound".into()),
                    Err(error) => Err(format!(
                        "it is not bound, and its class cannot be read: {error}"
                    )),
                }
            }
            _ => Ok(()),
        }
    }

    /// Adds to each workload that is not ready what its pods, or its controller, say is wrong.
    pub async fn explain(&self, report: &mut Report) {
        for entry in &mut report.objects {
            let Some(why) = &mut entry.not_ready else {
                continue;
            };
            let Some(cause) = self.cause(&entry.key).await else {
                continue;
            };
            let line = problem(&entry.key, "is not ready", why);
            *why = format!("{why}; {cause}");
            if let Some(line) = report.problems.iter_mut().find(|found| **found == line) {
                *line = problem(&entry.key, "is not ready", why);
            }
        }
    }

    async fn cause(&self, key: &Key) -> Option<String> {
        let (api, cluster) = (self.cache.api(&key.kind())?, self.cluster.unqueued());
        let workload = cluster.get(&api, key).await.ok()??;
        let selector = crate::object::selector::to_query(
            workload["spec"]
                .get("selector")
                .filter(|_| key.kind_str() != "Service")?,
        )?;
        let mut pod_trouble = None;
        let query = Query::all(&apis::pods(), key.namespace(), Detail::Whole).labelled(selector);
        let each = |pod: Value| {
            let trouble = || {
                Some(format!(
                    "pod {}: {}",
                    pod["metadata"]["name"].as_str()?,
                    health::pod_trouble(&pod)?
                ))
            };
            pod_trouble = pod_trouble.take().or_else(trouble);
        };
        let _ = cluster.list_each(&query, each).await;
        let causes: Vec<_> = pod_trouble
            .into_iter()
            .chain(health::rollout_trouble(&workload))
            .collect();
        (!causes.is_empty()).then(|| causes.join("; "))
    }
}
