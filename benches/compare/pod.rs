//! The running pod: how soon it repairs, and what it costs while nothing happens.

use std::thread::sleep;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::contestant::sync_command;
use crate::harness::audit::{Audit, Entry};
use crate::harness::*;
use crate::table::{Targets, figure, header, median, quantile, row};
use crate::usage::{cpu_seconds, peak_mib, resident_mib};
use crate::workload::Workload;
use crate::{Options, bare};

const FIRST_PASS: Duration = Duration::from_secs(900);
const DRIFTS_PER_KIND: usize = 50;
const PROBE_EVERY: Duration = Duration::from_secs(5);
const RELOADS: usize = 10;
const FOREIGN: usize = 50_000;
/// Two runs of the same process differ by about this much.
const SAME_MIB: f64 = 1.0;

struct Site {
    plane: ControlPlane,
    identity: Identity,
    workload: Workload,
}

impl Site {
    fn new(size: usize) -> Self {
        let plane = ControlPlane::bare();
        Self {
            identity: plane.new_user(),
            plane,
            workload: Workload::apps(size),
        }
    }

    /// Returns once the pod has finished its first pass.
    fn start_pod(&self) -> Daemon {
        let pod = Daemon::start(&mut sync_command(&self.workload, &self.identity));
        let record = || {
            self.plane
                .cluster
                .find("ConfigMap/default/sync-bench")
                .unwrap_or_default()
        };
        within(FIRST_PASS, "the bundle is applied", || {
            !record().annotation("syncpod.dev/applied-hash").is_empty()
        });
        eventually("the first run is over", || {
            !pod.problems().iter().any(|line| line.contains("first run"))
        });
        pod
    }

    /// Stands in for the controllers.
    fn make_ready(&self, pod: &Daemon) {
        let status = json!({
            "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        });
        for deployment in self.workload.of_kind("Deployment") {
            self.plane
                .cluster
                .patch_status(&deployment.key(), status.clone());
        }
        pod.wait_until_ready();
    }

    fn audit(&self) -> Audit {
        self.plane.audit(&self.identity)
    }

    /// Milliseconds from the arrival of someone's change at the server to its answer to the repair.
    fn time_repair(&self, (user, client): &(Identity, Client), key: &str, drift: &Drift) -> f64 {
        let (theirs, ours) = (self.plane.audit(user), self.audit());
        let original = self.plane.cluster.get(key).pointer(drift.field).cloned();
        match &drift.edit {
            Some(patch) => drop(client.patch(key, patch.clone())),
            None => client.delete(key),
        }
        let repair = eventually("sync repairs it", || {
            ours.writes()
                .into_iter()
                .find(|write| write.succeeded() && write.resource != "events")
        });
        assert_eq!(
            self.plane.cluster.get(key).pointer(drift.field),
            original.as_ref(),
            "after {repair:?}"
        );
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        time(&repair.answered)
            .duration_since(time(&theirs.writes()[0].received))
            .as_secs_f64()
            * 1000.0
    }
}

struct Drift {
    kind: &'static str,
    field: &'static str,
    /// `None` deletes the object.
    edit: Option<Value>,
}

pub fn repair(_: &Options, targets: &mut Targets) {
    let site = Site::new(10_000);
    let pod = site.start_pod();
    let user = site.plane.new_user();
    let editor = (user.clone(), Client::new(&user));
    let edit = |kind, field, value| Drift {
        kind,
        field,
        edit: Some(json!({}).with(field, value)),
    };
    let drifts = [
        edit("ConfigMap", "/data/key", "edited"),
        edit(
            "Deployment",
            "/spec/template/spec/serviceAccountName",
            "default",
        ),
        Drift {
            kind: "Secret",
            field: "/data/key",
            edit: None,
        },
        Drift {
            kind: "Service",
            field: "/spec/selector",
            edit: None,
        },
    ];

    header(&["Among 10,000 objects", "Median, ms", "Worst, ms"]);
    let mut all = Vec::new();
    for drift in &drifts {
        let objects = site.workload.of_kind(drift.kind).take(DRIFTS_PER_KIND);
        let times: Vec<_> = objects
            .map(|object| site.time_repair(&editor, &object.key(), drift))
            .collect();
        let title = format!(
            "{} {}",
            drift.kind,
            if drift.edit.is_some() {
                "edited"
            } else {
                "deleted"
            }
        );
        row(&[
            &title,
            &figure(median(times.clone())),
            &figure(quantile(times.clone(), 1.0)),
        ]);
        all.extend(times);
    }
    targets.at_most(
        "Edit or deletion to repair, median",
        median(all.clone()),
        100.0,
        " ms",
    );
    targets.at_most(
        "Edit or deletion to repair, p99",
        quantile(all, 0.99),
        500.0,
        " ms",
    );
    pod.stop();
}

pub fn memory(_: &Options, targets: &mut Targets) {
    header(&[
        "Peak MiB of the pod",
        "First sync",
        "Restarted",
        "After 10 reloads",
    ]);
    for (title, size, limit) in [
        ("1,000 objects", 1000, 25.0),
        ("10,000 objects", 10_000, 60.0),
    ] {
        let mut site = Site::new(size);
        let first = peak_mib(&site.start_pod().process);
        let pod = site.start_pod();
        let restarted = peak_mib(&pod.process);
        for _ in 0..RELOADS {
            let changed = site.workload.change_one_config_map();
            eventually("the change arrives", || {
                site.plane.cluster.get(&changed.key())["data"] == changed["data"]
            });
        }
        let reloaded = peak_mib(&pod.process);

        row(&[
            &title,
            &figure(first),
            &figure(restarted),
            &figure(reloaded),
        ]);
        targets.at_most(
            &format!("Peak memory, pod, {title}"),
            first.max(reloaded),
            limit,
            " MiB",
        );
    }
}

pub fn foreign(_: &Options, targets: &mut Targets) {
    let site = Site::new(1000);
    site.start_pod().stop();
    let restarted = || median((0..3).map(|_| peak_mib(&site.start_pod().process)));
    let (alone, pod) = (restarted(), site.start_pod());
    let before = peak_mib(&pod.process);

    let crowd = (0..FOREIGN)
        .map(|number| config_map(&format!("foreign-{number}"), "x").in_namespace("team-0"));
    bare::apply(&site.plane, &site.plane.admin, &crowd.collect::<Vec<_>>());

    let after = peak_mib(&pod.process);
    pod.stop();
    let crowded = restarted();
    header(&[
        "Peak MiB, 1,000 objects",
        "Alone",
        "With 50,000 foreign ConfigMaps",
    ]);
    row(&[
        &"A pod that runs while they are created",
        &figure(before),
        &figure(after),
    ]);
    row(&[&"A new pod", &figure(alone), &figure(crowded)]);
    let growth = (after - before).max(crowded - alone);
    targets.at_most(
        "Growth with 50,000 foreign ConfigMaps",
        growth,
        SAME_MIB,
        " MiB",
    );
}

pub fn idle(options: &Options, targets: &mut Targets) {
    let site = Site::new(1000);
    let pod = site.start_pod();
    site.make_ready(&pod);
    let (audit, began) = (site.audit(), Instant::now());
    let (cpu_before, mib_before) = (cpu_seconds(&pod.process), resident_mib(&pod.process));

    while let Some(left) = options.idle.checked_sub(began.elapsed()) {
        sleep(left.min(PROBE_EVERY));
        assert_eq!(pod.get("/ready").0, 200);
    }

    let share = (cpu_seconds(&pod.process) - cpu_before) / began.elapsed().as_secs_f64();
    let (mib, requests) = (resident_mib(&pod.process), audit.requests());
    let count = |test: fn(&Entry) -> bool| requests.iter().filter(|entry| test(entry)).count();
    let watches = count(|entry| entry.verb == "watch");
    println!(
        "{} requests, of which {watches} renew a watch. From {mib_before:.1} to {mib:.1} MiB.",
        requests.len()
    );
    let work = format!(
        "Idle pod, 1,000 objects, {}",
        humantime::format_duration(options.idle)
    );
    targets.none(&work, count(Entry::is_write), "writes");
    targets.none(
        &work,
        count(|entry| entry.verb == "get" && !entry.name.is_empty()),
        "reads of one object",
    );
    targets.at_most(&work, share * 100.0, 0.5, "% of a core");
    targets.at_most(&work, mib - mib_before, SAME_MIB, " MiB of growth");
}
