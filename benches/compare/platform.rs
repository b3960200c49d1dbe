//! A platform of 100 kustomizations from one Git repository, beside bare applies and Argo CD with 100 Applications.

use k8s_openapi::jiff::Timestamp;

use crate::argo_cd::{isolate, start, sync_folders};
use crate::platform_pod::{FirstSync, PlatformPod, PlatformSite};
use crate::process_tree::TreePeak;
use crate::site::Site;
use crate::table::{Targets, header, median, quantile, row, spread};
use crate::usage::peak_mib;
use crate::workload::Workload;
use crate::{Options, bare};

pub const NAME: &str = "platform";
const SETS: usize = 100;
const COMMITS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    /// The same objects by bare applies
    Bare,
    /// The same repository under Argo CD core, tuned
    ArgoCd,
    /// Commits that touch one set
    Commit,
    /// Watches and requests over --idle
    Rest,
    /// One first sync of ten times the sets
    Scale,
}

type Column = fn(&FirstSync) -> f64;

const COLUMNS: [(&str, Column); 5] = [
    ("All applied, s", |it| it.seconds),
    ("CPU, s", |it| it.cpu_seconds),
    ("CPU with children, s", |it| it.cpu_seconds_with_children),
    ("Peak MiB", |it| it.peak_mib),
    ("Peak MiB with children", |it| it.peak_mib_with_children),
];

pub fn platform(options: &Options, targets: &mut Targets) {
    let (sets, has) = (options.scaled(SETS), |part| options.parts.contains(&part));
    let (mut bare, mut argo_cd, mut ours) = (Vec::new(), Vec::new(), Vec::new());
    let mut peak = 0.0_f64;
    // They take turns, so that a slow spell of the machine does not fall on one alone.
    for run in 1..=options.runs {
        bare.extend(has(Part::Bare).then(|| bare_seconds(sets)));
        let (pod, first) = PlatformPod::start(sets);
        ours.push(first);
        peak = peak.max(first.peak_mib);
        if run == options.runs && (has(Part::Commit) || has(Part::Rest)) {
            peak = peak.max(after_first_sync(pod, options, targets));
        } else {
            drop(pod);
        }
        argo_cd.extend(has(Part::ArgoCd).then(|| run_argo_cd(options)).flatten());
    }

    let title = format!("{sets} kustomizations of 50 objects");
    header(&[&[title.as_str()], &COLUMNS.map(|(title, _)| title)[..]].concat());
    print_row("`sync`", &ours);
    let over = |these: &[FirstSync], those: &[FirstSync], read: Column| {
        median(these.iter().map(read)) / median(those.iter().map(read))
    };
    let work = format!("A platform of {sets} sets");
    targets.at_most(&format!("{work}, the process"), peak, 64.0, " MiB");
    if !bare.is_empty() {
        row(&[&"bare applies", &spread(bare.clone()), &"", &"", &"", &""]);
        let time = median(ours.iter().map(|it| it.seconds)) / median(bare);
        targets.at_most(&work, time, 1.3, "x the time of bare applies");
    }
    if !argo_cd.is_empty() {
        print_row("Argo CD core, tuned", &argo_cd);
        let speed = over(&argo_cd, &ours, |it| it.seconds);
        targets.at_least(&work, speed, 3.0, "x Argo CD's speed");
        let memory = over(&argo_cd, &ours, |it| it.peak_mib_with_children);
        let work = format!("{work}, with children");
        targets.at_least(&work, memory, 3.0, "x less memory than Argo CD");
    }
    if has(Part::Scale) {
        let large = [PlatformPod::start(10 * sets).1];
        print_row(&format!("`sync`, {} sets", 10 * sets), &large);
        for (title, read) in &COLUMNS[1..] {
            let work = format!("{} sets against {sets}: {title}", 10 * sets);
            targets.at_most(&work, over(&large, &ours, *read), 12.0, "x");
        }
    }
}

fn print_row(title: &str, runs: &[FirstSync]) {
    let cells = COLUMNS.map(|(_, read)| spread(runs.iter().map(read)));
    row(&[&title, &cells.join(" | ")]);
}

fn bare_seconds(sets: usize) -> f64 {
    let site = Site::new(Workload::teams_of_50(sets));
    bare::apply(&site.plane, &site.identity, &site.workload.objects)
}

fn run_argo_cd(options: &Options) -> Option<FirstSync> {
    let printed = isolate(&[NAME, "--shrink", &options.shrink.to_string()])?;
    Some(serde_json::from_str(&printed).unwrap())
}

/// Prints one first sync as JSON.
pub fn argo_cd_in_isolation(options: &Options) {
    let platform = PlatformSite::new(options.scaled(SETS));
    let site = &platform.site;
    let argo_cd = start(site, true);
    let tree = TreePeak::follow(&argo_cd.processes);
    let (audit, began) = (site.audit(), Timestamp::now());
    sync_folders(site, &platform.repository, &platform.folders(), true);
    let first = FirstSync::of(&argo_cd.processes, tree, || {
        site.seconds_to_last_write(&audit, began)
    });
    println!("{}", serde_json::to_string(&first).unwrap());
}

/// Returns the process's peak MiB once all is ready, and after any commits.
fn after_first_sync(mut pod: PlatformPod, options: &Options, targets: &mut Targets) -> f64 {
    pod.make_ready();
    if options.parts.contains(&Part::Commit) {
        commits(&mut pod, targets);
    }
    let peak = peak_mib(&pod.daemon.process);
    if options.parts.contains(&Part::Rest) {
        let (rest, work) = (pod.rest(options.idle), "A platform at rest");
        targets.at_most(work, rest.watches, 40.0, " watches");
        targets.at_most(work, rest.requests_per_second, 1.0, " requests a second");
    }
    peak
}

fn commits(pod: &mut PlatformPod, targets: &mut Targets) {
    let costs = [(); COMMITS].map(|()| pod.commit());
    let seconds = costs.each_ref().map(|it| it.seconds);
    let writes = costs.iter().map(|it| &it.writes).max_by_key(|it| it.len());
    let (writes, renders) = (writes.unwrap(), costs.each_ref().map(|it| it.renders));
    println!(
        "A commit to one set is written {} s after it is seen. At most, it wrote {}.\n",
        spread(seconds),
        writes.join(", ")
    );
    let work = "A commit that touches one set, at worst";
    targets.at_most(work, quantile(seconds, 1.0), 1.0, " s to its write");
    let most = renders.into_iter().max().unwrap();
    targets.add(
        work,
        format!("{most} renders"),
        "one",
        renders == [1; COMMITS],
    );
    targets.at_most(work, writes.len() as f64, 10.0, " writes, the Lease aside");
}
