//! The running pod: how soon it repairs, and what it costs while nothing happens.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::contestant::sync_command;
use crate::harness::audit::Entry;
use crate::harness::*;
use crate::site::{Drift, Site};
use crate::table::{Targets, figure, header, median, quantile, row};
use crate::usage::{cpu_seconds, open_files, peak_mib, resident_mib};
use crate::workload::Workload;
use crate::{Options, bare};

const DRIFTS_PER_KIND: usize = 50;
const PROBE_EVERY: Duration = Duration::from_secs(5);
const RELOADS: usize = 10;
const FOREIGN: usize = 50_000;
/// Two runs of the same process differ by about this much.
const SAME_MIB: f64 = 1.0;

pub fn repair(_: &Options, targets: &mut Targets) {
    let site = Site::new(Workload::apps(10_000));
    let pod = site.start_pod();
    let user = site.plane.new_user();
    let editor = (user.clone(), Client::new(&user));
    let drifts = [
        Drift::edit("ConfigMap", "/data/key", "edited"),
        Drift::edit(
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
        ("1,000 objects", 1000, 30.0),
        ("10,000 objects", 10_000, 60.0),
    ] {
        let mut site = Site::new(Workload::apps(size));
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
    let site = Site::new(Workload::apps(1000));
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
    let site = Site::new(Workload::apps(1000));
    let pod = site.start_pod();
    site.make_ready(&pod);
    let (audit, began) = (site.audit(), Instant::now());
    let (cpu_before, mib_before) = (cpu_seconds(&pod.process), resident_mib(&pod.process));

    probe_for(&pod, options.idle);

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

/// The printed roles allow no list across Namespaces, so each kind is watched in each of them.
pub fn namespaces(options: &Options, targets: &mut Targets) {
    let mut site = Site::new(Workload::one_app_in_each(100));
    let roles = run(sync_command(&site.workload, &site.identity).arg("--print-rbac")).exits(0);
    let mut kubectl = site.plane.admin.tool("kubectl");
    bare::apply(
        &site.plane,
        &site.plane.admin,
        &Vec::from_iter(site.workload.of_kind("Namespace").cloned()),
    );
    run_with_input(kubectl.args(["apply", "-f", "-"]), roles.stdout).exits(0);
    site.identity = site.plane.service_account("default", "sync");
    let since_start = site.audit();
    let pod = site.start_pod();
    site.make_ready(&pod);
    let (audit, began) = (site.audit(), Instant::now());

    probe_for(&pod, options.idle);

    let (requests, seconds) = (audit.requests(), began.elapsed().as_secs_f64());
    let is_watch = |entry: &Entry| entry.verb == "watch" && entry.succeeded();
    let others = requests.iter().filter(|entry| !is_watch(entry)).count();
    // A watch may outlast the observation, so its renewals are also worked out from the time that it asked for.
    let watches = since_start.requests().into_iter().filter(is_watch);
    let watches = BTreeMap::from_iter(
        watches.map(|watch| ((watch.resource.clone(), watch.namespace.clone()), watch)),
    );
    let due: f64 = watches.values().map(|watch| 1.0 / lifetime(watch)).sum();
    let renewals = due.max((requests.len() - others) as f64 / seconds);
    println!(
        "{} watches, renewed {} times a second, and {others} other requests in {seconds:.0} s.",
        watches.len(),
        figure(renewals)
    );
    let work = "At rest, 1,000 objects in 100 Namespaces, printed roles";
    targets.at_most(work, open_files(&pod.process) as f64, 32.0, " open files");
    let rate = renewals + others as f64 / seconds;
    targets.at_most(work, rate, 1.0, " requests a second");
    targets.at_most(work, resident_mib(&pod.process), 30.0, " MiB");
}

/// The seconds after which the server ends a watch.
pub fn lifetime(watch: &Entry) -> f64 {
    let mut parameters = watch.uri.split(['?', '&']);
    let seconds = parameters.find_map(|parameter| parameter.strip_prefix("timeoutSeconds="));
    seconds.unwrap().parse().unwrap()
}

pub fn reload(_: &Options, targets: &mut Targets) {
    let mut site = Site::new(Workload::config_maps(200, 500_000));
    let pod = site.start_pod();
    let first = peak_mib(&pod.process);

    site.workload = site.workload.map(|object| {
        let changed = object.text("/data/key").replace('.', ",");
        object.with("/data/key", changed)
    });

    for changed in &site.workload.objects {
        eventually("the change arrives", || {
            site.plane.cluster.get(&changed.key())["data"] == changed["data"]
        });
    }
    let reloaded = peak_mib(&pod.process);
    header(&["Peak MiB of the pod", "First sync", "After all changed"]);
    let title = "200 ConfigMaps of 500 KB";
    row(&[&title, &figure(first), &figure(reloaded)]);
    targets.at_most(
        &format!("{title}, through a reload"),
        reloaded,
        256.0,
        " MiB",
    );
}

/// Stands in for the kubelet's readiness probe.
pub fn probe_for(pod: &Daemon, time: Duration) {
    let began = Instant::now();
    while let Some(left) = time.checked_sub(began.elapsed()) {
        sleep(left.min(PROBE_EVERY));
        assert_eq!(pod.get("/ready").0, 200);
    }
}
