//! One-off runs: each contestant applies a bundle to an empty cluster, and then again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Options;
use crate::contestant::Contestant::{self, Bare, Helm, Kubectl, Sync};
use crate::contestant::Cost;
use crate::harness::*;
use crate::table::{Targets, figure, header, row, spread};
use crate::workload::Workload;

const ROUND_TRIP: Duration = Duration::from_millis(20);
/// A short run is easily disturbed, so it is repeated until it has had this many turns or seconds.
const REPEATS: usize = 5;
const REPEAT_SECONDS: f64 = 3.0;

pub fn small(options: &Options, targets: &mut Targets) {
    let race = Race::run(options, &options.contestants, &Workload::apps(1000), None);
    race.judge(targets, "1,000 objects", 1000, 25.0);
    if let Some(sync) = race.again.get(&Sync) {
        targets.at_most(
            "Nothing changed, 1,000 objects",
            sync.requests as f64,
            40.0,
            " requests",
        );
    }
}

pub fn large(options: &Options, targets: &mut Targets) {
    let contestants: Vec<_> = options
        .contestants
        .iter()
        .copied()
        .filter(|&contestant| contestant != Helm)
        .collect();
    Race::run(options, &contestants, &Workload::apps(10_000), None).judge(
        targets,
        "10,000 objects",
        10_000,
        60.0,
    );
}

pub fn distant(options: &Options, targets: &mut Targets) {
    let race = Race::run(
        options,
        &options.contestants,
        &Workload::apps(1000),
        Some(ROUND_TRIP),
    );
    let work = "First sync, 1,000 objects, 20 ms away";
    if let Some(speed) = ratio(&race.first, Kubectl, Sync) {
        targets.at_least(work, speed, 15.0, "x kubectl's speed");
    }
    if let Some(time) = ratio(&race.first, Sync, Bare) {
        targets.at_most(work, time, 1.1, "x the time of bare applies");
    }
}

pub fn prometheus(options: &Options, targets: &mut Targets) {
    let Some(folder) = crate::kube_prometheus() else {
        return;
    };
    if let Some(sync) = Race::run(
        options,
        &options.contestants,
        &Workload::copy_of(&folder),
        None,
    )
    .again
    .get(&Sync)
    {
        targets.none("Nothing changed, kube-prometheus", sync.writes, "writes");
    }
}

pub fn change(_: &Options, targets: &mut Targets) {
    let (plane, mut workload) = (ControlPlane::bare(), Workload::apps(1000));
    let identity = plane.new_user();
    Sync.apply(&workload, &plane, &identity);
    let (changed, audit) = (workload.change_one_config_map(), plane.audit(&identity));

    let cost = Sync.apply(&workload, &plane, &identity);

    let written: Vec<_> = audit.writes().iter().map(audit::Entry::target).collect();
    println!(
        "{} s and {} requests; wrote {}.",
        figure(cost.usage.seconds),
        cost.requests,
        written.join(", ")
    );
    let expected =
        ["configmaps", "deployments"].map(|resource| format!("{resource}/{}", changed.name()));
    // The record has to take the new hash, and its history the new revision.
    let objects: Vec<_> = written
        .iter()
        .filter(|target| !target.contains("/sync-bench"))
        .cloned()
        .collect();
    let measured = format!(
        "{} writes of objects, {} of the record and its history",
        objects.len(),
        written.len() - objects.len()
    );
    targets.add(
        "One ConfigMap of 1,000 objects changed",
        measured,
        "only it and its Deployment",
        objects == expected,
    );
}

#[derive(Default)]
struct Race {
    first: BTreeMap<Contestant, Cost>,
    again: BTreeMap<Contestant, Cost>,
}

impl Race {
    fn run(
        options: &Options,
        contestants: &[Contestant],
        workload: &Workload,
        round_trip: Option<Duration>,
    ) -> Self {
        let title = format!("{} objects", workload.objects.len());
        header(&[
            &title, "First, s", "Again, s", "Requests", "Writes", "CPU, s", "Peak MiB",
        ]);
        let mut race = Self::default();
        // They take turns, so that a slow spell of the machine does not fall on one alone.
        let round = |_| {
            Vec::from_iter(
                contestants
                    .iter()
                    .map(|&contestant| heat(contestant, workload, round_trip)),
            )
        };
        let rounds: Vec<_> = (0..options.runs).map(round).collect();
        for (index, &contestant) in contestants.iter().enumerate() {
            let (first, again): (Vec<_>, Vec<_>) = rounds.iter().map(|round| round[index]).unzip();
            let times = spread(first.iter().map(|cost| cost.usage.seconds));
            let (first, again) = (Cost::over(&first), Cost::over(&again));
            let both = |read: fn(Cost) -> f64| {
                format!("{} / {}", figure(read(first)), figure(read(again)))
            };
            // The bare applies have no process of their own.
            let of_process = |read| {
                if contestant == Bare {
                    String::new()
                } else {
                    both(read)
                }
            };
            row(&[
                &contestant.title(),
                &times,
                &figure(again.usage.seconds),
                &both(|cost| cost.requests as f64),
                &both(|cost| cost.writes as f64),
                &of_process(|cost| cost.usage.cpu_seconds),
                &of_process(|cost| cost.usage.peak_mib),
            ]);
            race.first.insert(contestant, first);
            race.again.insert(contestant, again);
        }
        race
    }

    fn judge(&self, targets: &mut Targets, title: &str, size: usize, mib: f64) {
        let (Some(first), Some(again)) = (self.first.get(&Sync), self.again.get(&Sync)) else {
            return;
        };
        let (first_sync, unchanged) = (
            format!("First sync, {title}"),
            format!("Nothing changed, {title}"),
        );
        let peak = first.usage.peak_mib.max(again.usage.peak_mib);
        targets.at_most(
            &format!("Peak memory, one pass, {title}"),
            peak,
            mib,
            " MiB",
        );
        if let Some(time) = ratio(&self.first, Sync, Bare) {
            targets.at_most(&first_sync, time, 1.15, "x the time of bare applies");
        }
        targets.at_most(
            &first_sync,
            first.requests as f64,
            (size + size / 20 + 60) as f64,
            " requests",
        );
        if let Some(speed) = ratio(&self.again, Kubectl, Sync) {
            targets.at_least(&unchanged, speed, 40.0, "x kubectl's speed");
        }
        targets.none(&unchanged, again.writes, "writes");
    }
}

/// A first and a repeated run, on a control plane of their own.
fn heat(contestant: Contestant, workload: &Workload, round_trip: Option<Duration>) -> (Cost, Cost) {
    let plane = ControlPlane::bare();
    let user = plane.new_user();
    let relay = round_trip.map(|round_trip| Relay::start(&user, round_trip));
    let identity = relay.as_ref().map_or(user, Relay::identity);

    let first = contestant.apply(workload, &plane, &identity);
    let mut again = Vec::<Cost>::new();
    while again.len() < REPEATS
        && again.iter().map(|cost| cost.usage.seconds).sum::<f64>() < REPEAT_SECONDS
    {
        again.push(contestant.apply(workload, &plane, &identity));
    }
    assert!(
        first.writes >= workload.objects.len(),
        "{} made only {} writes",
        contestant.title(),
        first.writes
    );
    (first, Cost::over(&again))
}

/// The time of one over that of the other, if both ran.
fn ratio(costs: &BTreeMap<Contestant, Cost>, one: Contestant, other: Contestant) -> Option<f64> {
    Some(costs.get(&one)?.usage.seconds / costs.get(&other)?.usage.seconds)
}
