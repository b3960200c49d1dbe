//! The Prometheus metrics. No label names an object.

use std::{fmt, sync::Arc};

use itertools::chain;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{
        MetricType, TypedMetric,
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{PassSummary, PlatformReport, Report, Role, SetReport, SetState, TargetRow};
use crate::{
    inventory::RevisionState,
    plan::{Outcome, State},
};

type Labels = Vec<(&'static str, String)>;

/// What a process counts as it runs, or one set of a platform. The other metrics are read from a report.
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
        self.register(&mut registry, &[(Labels::new(), self)], None);
        let set = ShownSet {
            labels: Labels::new(),
            name: &report.set,
            is_ready: report.problems.is_empty(),
            report,
        };
        register_sets(&mut registry, &[set]);
        register_targets(&mut registry, report.targets.as_deref().unwrap_or_default());
        encode(&registry)
    }

    /// What belongs to one set has the label `set`. What belongs to the platform comes from `self`.
    pub fn render_platform(&self, report: &PlatformReport, sets: &[(String, Arc<Self>)]) -> String {
        let mut registry = Registry::with_prefix("sync");
        let counted = Vec::from_iter(sets.iter().map(|(name, it)| (set_label(name), &**it)));
        self.register(&mut registry, &counted, Some(&self.bundle_valid));
        let shown = report
            .sets
            .iter()
            .map(|SetReport { row, report }| ShownSet {
                labels: set_label(&row.name),
                name: &row.name,
                is_ready: report.problems.is_empty() && row.status != SetState::Waiting,
                report,
            });
        register_sets(&mut registry, &Vec::from_iter(shown));
        register_platform(&mut registry, report);
        encode(&registry)
    }

    fn register(
        &self,
        registry: &mut Registry,
        sets: &[(Labels, &Self)],
        platform_valid: Option<&Gauge>,
    ) {
        let help = "Passes that ended with a failure or a conflict";
        registry.register("errors", help, each(sets, |it| &it.errors));
        let help = "Passes under way";
        registry.register("executions_inflight", help, each(sets, |it| &it.in_flight));
        let help = "When the last pass ended, in Unix seconds";
        registry.register("last_executed", help, each(sets, |it| &it.last_executed));
        let help = "How long passes take";
        registry.register("duration_seconds", help, each(sets, |it| &it.duration));
        let help = "Whether the bundle on disk is the one in use";
        let mut valid = each(sets, |it| &it.bundle_valid);
        valid
            .0
            .extend(platform_valid.map(|it| (Labels::new(), it.clone())));
        registry.register("bundle_valid", help, valid);
        let help = "Edits and deletions that were undone";
        registry.register("drift_repairs", help, each(sets, |it| &it.repairs));
        registry.register(
            "deletions",
            "Objects deleted",
            each(sets, |it| &it.deletions),
        );
        let help = "Requests to API servers, by verb and status code";
        registry.register("api_requests", help, self.requests.clone());
    }
}

/// Unlike a [`Family`], it takes metrics that exist already, and one without labels.
#[derive(Debug)]
struct Samples<M>(Vec<(Labels, M)>);

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Samples<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let mut unlabelled = None;
        for (labels, metric) in &self.0 {
            match labels.is_empty() {
                true => unlabelled = Some(metric),
                false => metric.encode(encoder.encode_family(labels)?)?,
            }
        }
        unlabelled.map_or(Ok(()), |metric| metric.encode(encoder))
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

struct ShownSet<'a> {
    /// Empty for a single set.
    labels: Labels,
    name: &'a str,
    is_ready: bool,
    report: &'a Report,
}

impl ShownSet<'_> {
    fn labels_and(&self, name: &'static str, value: String) -> Labels {
        chain(self.labels.clone(), [(name, value)]).collect()
    }
}

fn register_sets(registry: &mut Registry, sets: &[ShownSet]) {
    let info = |set: &ShownSet| (info_labels("set", set.name, set.report.hash.as_deref()), 1);
    let help = "The version, the set and the bundle's hash";
    registry.register("info", help, gauges(sets.iter().map(info)));
    let objects = sets.iter().flat_map(|set| {
        State::ALL.map(|state| {
            let count = set.report.summary.get(&state).map_or(0, |it| *it as i64);
            (set.labels_and("state", state.to_string()), count)
        })
    });
    registry.register("objects", "Objects by state", gauges(objects));

    let mut add = |name, help, value: fn(&ShownSet) -> i64| {
        let sample = |set: &ShownSet| (set.labels.clone(), value(set));
        registry.register(name, help, gauges(sets.iter().map(sample)));
    };
    add("ready", "Whether /ready answers 200", |set| {
        set.is_ready.into()
    });
    let help = "Whether this process may write: it is neither a standby nor paused";
    add("writer", help, |set| {
        (set.report.role == Role::Writer).into()
    });
    let help = "The number of the current revision";
    add("revision", help, |set| {
        set.report.release.revision.unwrap_or(0).into()
    });
    let help = "Whether the current revision has failed";
    add("revision_failed", help, |set| {
        (set.report.release.state == Some(RevisionState::Failed)).into()
    });

    let rejected = sets.iter().map(|set| {
        let hash = &set.report.release.rejected_hash;
        let labels = set.labels_and("hash", hash.clone().unwrap_or_default());
        (labels, hash.is_some().into())
    });
    let help = "Whether a rollback has rejected the bundle with this hash";
    registry.register("revision_rejected", help, gauges(rejected));
}

fn register_platform(registry: &mut Registry, report: &PlatformReport) {
    let info = info_labels("platform", &report.platform, report.hash.as_deref());
    let help = "The version, the platform and its hash";
    registry.register("platform_info", help, gauges([(info, 1)]));
    let help = "Whether the platform's /ready answers 200";
    registry.register("platform_ready", help, gauge(report.ready));
    let states = report.sets.iter().flat_map(|SetReport { row, .. }| {
        SetState::OF_A_POD.map(|state| {
            let mut labels = set_label(&row.name);
            labels.push(("state", state.to_string().replace(' ', "-")));
            (labels, (state == row.status).into())
        })
    });
    let help = "Whether this set of a platform is in this state";
    registry.register("set_state", help, gauges(states));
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

fn gauges(samples: impl IntoIterator<Item = (Labels, i64)>) -> Samples<Gauge> {
    let sample = |(labels, value)| (labels, gauge(value));
    Samples(samples.into_iter().map(sample).collect())
}

fn each<M: Clone>(sets: &[(Labels, &Metrics)], metric: fn(&Metrics) -> &M) -> Samples<M> {
    let sample = |(labels, set): &(Labels, &Metrics)| (labels.clone(), metric(set).clone());
    Samples(sets.iter().map(sample).collect())
}

fn set_label(name: &str) -> Labels {
    vec![("set", name.into())]
}

fn info_labels(what: &'static str, name: &str, hash: Option<&str>) -> Labels {
    vec![
        ("version", env!("SYNC_VERSION").into()),
        (what, name.into()),
        ("hash", hash.unwrap_or_default().into()),
    ]
}

fn encode(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, registry);
    text
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::report::examples::{fail, platform};

    #[test]
    fn the_sets_of_a_platform_share_each_family() {
        let mut report = platform("db web:db");
        fail(&mut report, "db", "");
        let sets = ["db", "web"].map(|name| (name.to_owned(), Arc::<Metrics>::default()));
        sets[0].1.count_deletion();
        let process = Metrics::default();
        process.count_request("get", Some(200));
        process.set_bundle_valid(false);
        let text = process.render_platform(&report, &sets);
        for line in [
            r#"sync_deletions_total{set="db"} 1"#,
            r#"sync_deletions_total{set="web"} 0"#,
            r#"sync_duration_seconds_count{set="web"} 0"#,
            r#"sync_objects{set="db",state="failed"} 0"#,
            r#"sync_ready{set="web"} 0"#,
            r#"sync_set_state{set="db",state="failed"} 1"#,
            r#"sync_set_state{set="db",state="rolled-back"} 0"#,
            r#"sync_bundle_valid{set="web"} 1"#,
            r#"sync_api_requests_total{verb="get",code="200"} 1"#,
            "sync_bundle_valid 0",
            "sync_platform_ready 0",
        ] {
            assert!(text.lines().contains(&line), "{line}: {text}");
        }
        assert!(text.lines().all_unique(), "{text}");
    }

    #[test]
    fn a_single_set_has_no_label() {
        let text = Metrics::default().render(&Report::default());
        for line in ["sync_ready 1", "sync_errors_total 0", "sync_bundle_valid 1"] {
            assert!(text.lines().contains(&line), "{line}: {text}");
        }
        assert_eq!(text.matches("set=").count(), 1, "only sync_info: {text}");
    }
}
