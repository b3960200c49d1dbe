//! The Prometheus metrics. No label names an object.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{PassSummary, Report, Role, TargetRow};
use crate::{
    inventory::RevisionState,
    plan::{Outcome, State},
};

type Labels = Vec<(&'static str, String)>;

/// What the process counts as it runs. The other metrics are read from a report.
pub struct Metrics {
    errors: Counter,
    in_flight: Gauge,
    last_executed: Gauge,
    duration: Histogram,
    bundle_valid: Gauge,
    repairs: Counter,
    deletions: Counter,
    requests: Family<[(&'static str, String); 2], Counter>,
}

/// Counts as a pass in flight until it is dropped.
pub struct InFlight(Gauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            errors: Counter::default(),
            in_flight: Gauge::default(),
            last_executed: Gauge::default(),
            duration: Histogram::new(exponential_buckets(0.01, 3.0, 10)),
            bundle_valid: gauge(true),
            repairs: Counter::default(),
            deletions: Counter::default(),
            requests: Family::default(),
        }
    }
}

impl Metrics {
    pub fn count_request(&self, verb: &str, code: Option<u16>) {
        let code = code.map_or_else(|| "none".into(), |code| code.to_string());
        self.requests
            .get_or_create(&[("verb", verb.into()), ("code", code)])
            .inc();
    }

    pub fn count_outcome(&self, outcome: &Outcome) {
        self.repairs.inc_by(outcome.repaired().is_some().into());
    }

    pub fn count_deletion(&self) {
        self.deletions.inc();
    }

    pub fn start_pass(&self) -> InFlight {
        self.in_flight.inc();
        InFlight(self.in_flight.clone())
    }

    pub fn count_pass(&self, pass: &PassSummary) {
        self.last_executed.set(pass.finished.as_second());
        self.duration.observe(pass.seconds);
        self.errors.inc_by((!pass.succeeded).into());
    }

    pub fn set_bundle_valid(&self, valid: bool) {
        self.bundle_valid.set(valid.into());
    }

    /// The text exposition, with the gauges taken from this report.
    pub fn render(&self, report: &Report) -> String {
        let mut registry = Registry::with_prefix("sync");
        self.register(&mut registry);
        register_set(&mut registry, report);
        register_targets(&mut registry, report.targets.as_deref().unwrap_or_default());
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    fn register(&self, registry: &mut Registry) {
        let help = "Passes that ended with a failure or a conflict";
        registry.register("errors", help, self.errors.clone());
        let help = "Passes under way";
        registry.register("executions_inflight", help, self.in_flight.clone());
        let help = "When the last pass ended, in Unix seconds";
        registry.register("last_executed", help, self.last_executed.clone());
        let help = "How long passes take";
        registry.register("duration_seconds", help, self.duration.clone());
        let help = "Whether the bundle on disk is the one in use";
        registry.register("bundle_valid", help, self.bundle_valid.clone());
        let help = "Edits and deletions that were undone";
        registry.register("drift_repairs", help, self.repairs.clone());
        registry.register("deletions", "Objects deleted", self.deletions.clone());
        let help = "Requests to API servers, by verb and status code";
        registry.register("api_requests", help, self.requests.clone());
    }
}

fn register_set(registry: &mut Registry, report: &Report) {
    let info = vec![
        ("version", env!("SYNC_VERSION").into()),
        ("set", report.set.clone()),
        ("hash", report.hash.clone().unwrap_or_default()),
    ];
    let help = "The version, the set and the bundle's hash";
    registry.register("info", help, gauges([(info, 1)]));
    let objects = State::ALL.map(|state| {
        let count = report.summary.get(&state).map_or(0, |count| *count as i64);
        (vec![("state", state.to_string())], count)
    });
    registry.register("objects", "Objects by state", gauges(objects));
    let help = "Whether /ready answers 200";
    registry.register("ready", help, gauge(report.problems.is_empty()));
    let help = "Whether this process may write: it is neither a standby nor paused";
    registry.register("writer", help, gauge(report.role == Role::Writer));

    let release = &report.release;
    let help = "The number of the current revision";
    registry.register("revision", help, gauge(release.revision.unwrap_or(0)));
    let help = "Whether the current revision has failed";
    let has_failed = release.state == Some(RevisionState::Failed);
    registry.register("revision_failed", help, gauge(has_failed));
    let help = "Whether a rollback has rejected the bundle with this hash";
    let hash = vec![("hash", release.rejected_hash.clone().unwrap_or_default())];
    let rejected = gauges([(hash, release.rejected_hash.is_some().into())]);
    registry.register("revision_rejected", help, rejected);
}

fn register_targets(registry: &mut Registry, targets: &[TargetRow]) {
    let mut add = |name, help, value: fn(&TargetRow) -> i64| {
        let sample = |row: &TargetRow| (vec![("target", row.name.clone())], value(row));
        registry.register(name, help, gauges(targets.iter().map(sample)));
    };
    let help = "Whether this target is ready";
    add("target_ready", help, |row| row.ready.into());
    let help = "Whether this target is paused";
    add("target_paused", help, |row| row.paused.into());
    let help = "The lines of this target's status.problems";
    add("target_problems", help, |row| row.problems.len() as i64);
}

fn gauge(value: impl Into<i64>) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value.into());
    gauge
}

fn gauges(samples: impl IntoIterator<Item = (Labels, i64)>) -> Family<Labels, Gauge> {
    let family = Family::<_, Gauge>::default();
    for (labels, value) in samples {
        family.get_or_create(&labels).set(value);
    }
    family
}
