//! A pod that follows a registry, and a bundle of encrypted files.

use std::fs;
use std::time::{Duration, Instant};

use crate::Options;
use crate::harness::*;
use crate::site::Site;
use crate::table::{Targets, figure, median};
use crate::usage::{Usage, peak_mib};
use crate::workload::Workload;

const POLL: Duration = Duration::from_secs(1);
const PUSHES: usize = 10;
const FILES: usize = 1000;

pub fn delivery(_: &Options, targets: &mut Targets) {
    pushes(targets);
    decryption(targets);
}

fn pushes(targets: &mut Targets) {
    let (mut site, registry) = (Site::new(Workload::apps(1000)), Registry::open());
    let front = RegistryFront::of(&registry);
    registry.push(
        "bench:1",
        site.workload.folder(),
        &["--allow-plain-secrets"],
    );
    let mut command = sync(&[
        "--name",
        "bench",
        "--poll",
        "1s",
        "-f",
        &front.url("bench:1"),
        "--kubeconfig",
    ]);
    let pod = Daemon::start(command.arg(site.identity.kubeconfig()));
    eventually("the first pass is over", || {
        pod.status().0["lastPass"]["succeeded"] == true
    });

    let times = Vec::from_iter((0..PUSHES).map(|_| {
        let changed = site.workload.change_one_config_map();
        registry.push(
            "bench:1",
            site.workload.folder(),
            &["--allow-plain-secrets"],
        );
        let pushed = Instant::now();
        eventually("the push has arrived", || {
            site.plane.cluster.get(&changed.key())["data"] == changed["data"]
        });
        pushed.elapsed().as_secs_f64()
    }));
    println!(
        "With --poll 1s, a push arrives in {} s at the median.\n",
        figure(median(times.clone()))
    );
    let slowest = times.into_iter().fold(0.0, f64::max);
    targets.at_most(
        "A push reaches the cluster, at worst",
        slowest,
        POLL.as_secs_f64() + 1.0,
        " s",
    );

    let before = front.requests().len();
    std::thread::sleep(POLL * 20);
    let per_poll = (front.requests().len() - before) as f64 / 20.0;
    targets.at_most("An unchanged tag", per_poll, 1.0, " requests for each poll");
    targets.at_most(
        "A pod with 1,000 objects from a registry",
        peak_mib(&pod.process),
        30.0,
        " MiB",
    );
}

fn decryption(targets: &mut Targets) {
    let (key, folder) = (AgeKey::new(), temp_dir());
    let paths =
        Vec::from_iter((0..FILES).map(|number| folder.path().join(format!("{number}.yaml"))));
    for (number, path) in paths.iter().enumerate() {
        fs::write(
            path,
            key.encrypt_data(secret(&format!("s{number}"), "password")),
        )
        .unwrap();
    }
    let mut load = sync(&["--hash", "--age-key-file", &key.path, "-f"]);
    load.arg(folder.path());
    let ours = median([(); 3].map(|()| Usage::of(&load).seconds));
    let each = |()| {
        paths
            .iter()
            .map(|path| Usage::of(key.sops().arg("-d").arg(path)).seconds)
            .sum()
    };
    let theirs = median([(); 3].map(each));
    println!(
        "{FILES} encrypted files load in {} s; `sops -d` on each takes {} s.",
        figure(ours),
        figure(theirs)
    );
    targets.at_least(
        "1,000 encrypted files",
        theirs / ours,
        20.0,
        "x the speed of sops",
    );
}
