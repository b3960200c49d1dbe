//! A hub that is killed at any point.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use crate::harness::*;

/// Each round changes the sources, lets a random number of writes through, and kills the hub before or after the
/// server acts on the next. `SYNC_TEST_SEED` picks another series.
#[test]
fn a_kill_at_any_write_leaks_nothing_and_deletes_nothing_wrongly_and_a_restart_writes_nothing() {
    let seed = std::env::var("SYNC_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    let (mut random, mut f) = (fastrand::Rng::with_seed(seed), Fleet::private());
    let (mut east, mut west) = (f.east(), f.west());
    let proxies = [f.proxy(), east.proxy(), west.proxy()];
    let start = || f.start_hub(&["--heartbeat-timeout", "3s"]);
    let mut hub = start();
    let audits = [&east, &west].map(|member| member.plane.audit(&member.identity));
    f.hub.create(config_map("constant", "0"));
    east.push(sending(&["configmaps"]).with("/allowPrune", ["many"]));
    west.push(
        sending(&["configmaps"])
            .with("/allowPrune", ["many"])
            .with("/deletionPolicy", "Background"),
    );
    let (mut wanted, mut deleted) = (
        BTreeMap::from([("constant".to_owned(), "0".to_owned())]),
        Vec::new(),
    );

    for round in 1..=6 {
        let budget = Arc::new(AtomicIsize::new(random.isize(0..12)));
        let last = if random.bool() {
            Fault::DropRequest
        } else {
            Fault::DropResponse
        };
        for proxy in &proxies {
            let (budget, last) = (budget.clone(), last.clone());
            proxy.rule(move |request| {
                let counts = request.is_write()
                    && !request.path().contains("/leases/")
                    && !request.path().ends_with("reviews");
                match counts.then(|| budget.fetch_sub(1, Ordering::SeqCst)) {
                    None | Some(1..) => Fault::Pass,
                    Some(0) => last.clone(),
                    Some(_) => Fault::Hang,
                }
            });
        }
        for name in
            random.choose_multiple(wanted.keys().filter(|name| *name != "constant").cloned(), 2)
        {
            f.hub.delete(&format!("ConfigMap/{name}"));
            wanted.remove(&name);
            deleted.push(name);
        }
        for name in random
            .choose_multiple(wanted.keys().cloned(), 1)
            .into_iter()
            .chain((0..3).map(|n| format!("map-{round}-{n}")))
        {
            f.hub.apply(config_map(&name, &round.to_string()));
            wanted.insert(name, round.to_string());
        }
        eventually("the hub reaches that write", || {
            budget.load(Ordering::SeqCst) < 0
        });
        hub.kill();
        proxies.iter().for_each(Proxy::pass_all);
        hub = start();
    }

    for cluster in [east.copies(), west.copies(), f.hub.clone()] {
        let contents = || {
            let maps = cluster
                .list("ConfigMap")
                .into_iter()
                .filter(|map| map.name() != "kube-root-ca.crt");
            maps.map(|map| (map.name().to_owned(), map.text("/data/key").to_owned()))
                .collect::<BTreeMap<_, _>>()
        };
        eventually_eq(&format!("seed {seed} converges"), contents, wanted.clone());
    }
    let summaries = || {
        f.hub
            .list("SyncStatus.syncpod.dev")
            .iter()
            .map(|status| status["summary"]["ready"].clone())
            .collect::<Vec<_>>()
    };
    eventually_eq(
        "each source has a summary, and nothing else has",
        summaries,
        vec![json!(2); wanted.len()],
    );
    for write in audits.iter().flat_map(|audit| audit.writes()) {
        assert!(
            write.verb != "delete" || deleted.contains(&write.name),
            "seed {seed}: {write:?}"
        );
    }

    // A timeout that a busy machine cannot miss, because a missed heartbeat is written down.
    let start = || f.start_hub(&["--heartbeat-timeout", "60s"]);
    hub.stop();
    hub = start();
    f.assert_at_rest(&[east.wait_until_ready(), west.wait_until_ready()]);
    hub.stop();
    let audits = [
        f.plane.audit(&f.identity),
        east.plane.audit(&east.identity),
        west.plane.audit(&west.identity),
    ];
    let _hub = start();
    f.assert_at_rest(&[&east, &west]);
    for write in audits.iter().flat_map(|audit| audit.writes()) {
        assert_eq!(write.resource, "leases", "{write:?}");
    }
}

/// Each round adds a source and an object of the member's own, meets one disaster, and kills the hub at some point of
/// its answer to it. Nobody deletes anything, so every object must still be on one side or the other.
#[test]
fn no_disaster_costs_an_object_that_nobody_deleted() {
    let seed = std::env::var("SYNC_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    let (mut random, f) = (fastrand::Rng::with_seed(seed), Fleet::private());
    let start = || f.start_hub(&["--heartbeat-timeout", "3s", "--namespace-clean-delay", "1h"]);
    let spec = || {
        let spec = sending(&["configmaps"]).with("/allowPrune", ["many", "data"]);
        spec.with("/upsync", json!([{"resource": "secrets"}]))
            .with("/deletionPolicy", "Background")
    };
    let (mut hub, mut east) = (start(), f.member("east", &ControlPlane::bare()));
    east.push(spec()).wait_until_ready();
    let mut audits = vec![f.plane.audit(&f.identity), east.plane.audit(&east.identity)];
    let mut disasters = ["label", "hub", "member", "rebuild"];
    random.shuffle(&mut disasters);

    for disaster in disasters {
        let backups = [&f.plane, &east.plane].map(ControlPlane::snapshot_etcd);
        let (map, login) = (config_map(disaster, "1"), secret(disaster, "1"));
        f.hub.create(map.clone());
        east.copies().create(login.clone());
        east.wait_for_value(disaster, "1");
        f.hub.wait_for(&login.key());

        match disaster {
            "label" => f.relabel("typo"),
            "hub" => f.plane.restore(&backups[0]),
            "member" => east.plane.restore(&backups[1]),
            _ => {
                let key = east.key();
                drop(east);
                f.hub.wait_until_gone(&key);
                east = f.member("east", &ControlPlane::bare());
                audits.push(east.plane.audit(&east.identity));
                east.push(spec());
            }
        }
        let (requests, kill_after) = (f.plane.audit(&f.identity), random.usize(1..25));
        eventually("the hub has got that far", || {
            requests.requests().len() >= kill_after
        });
        hub.kill();
        hub = start();

        match disaster {
            "label" => {
                east.wait_for_problem("no longer selected");
                f.relabel(&f.name);
            }
            "hub" => {
                east.wait_for_problem("/hub: the hub has gone back");
                f.hub.create(map);
                east.confirm_restore();
            }
            _ => eventually("the mirror is released", || {
                f.hub
                    .get(&login.key())
                    .annotation("syncpod.dev/owner")
                    .is_empty()
            }),
        }
        eventually(&format!("seed {seed} gets over {disaster}"), || {
            let problems = east.wait_until_ready().target()["status"]["problems"].take();
            problems.is_null().then_some(()).ok_or(problems)
        });
        east.wait_for_sequence();
    }

    for disaster in disasters {
        east.wait_for_value(disaster, "1");
        f.hub.wait_for(&format!("Secret/{disaster}"));
    }
    for write in audits.iter().flat_map(|audit| audit.writes()) {
        assert!(
            write.verb != "delete" || write.resource == "syncstatuses",
            "seed {seed}: {write:?}"
        );
    }
}
