//! `sync hub`: objects go down to two members, targets are added, and a member's changes come back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::constellation::{Constellation, Editor, count, latencies, seconds_between};
use crate::harness::*;
use crate::table::{Targets, figure, header, median, row, spread};
use crate::usage::{cpu_seconds, peak_mib, resident_mib};
use crate::workload::Workload;
use crate::{Options, bare};

const FIRST_SYNC: Duration = Duration::from_secs(900);
const CHANGES: usize = 200;
const BATCHES: usize = 5;
/// What the last targets may cost beside the early ones for the cost to count as flat.
const FLAT: f64 = 1.5;
/// Each kind of [`Workload::apps`] that may be sent to a member.
const RESOURCES: [&str; 7] = [
    "configmaps",
    "deployments.apps",
    "networkpolicies.networking.k8s.io",
    "poddisruptionbudgets.policy",
    "secrets",
    "serviceaccounts",
    "services",
];

pub fn small(options: &Options, targets: &mut Targets) {
    down(options.scaled(1000), options, targets);
}

pub fn large(options: &Options, targets: &mut Targets) {
    let peak = down(options.scaled(10_000), options, targets);
    targets.at_most(
        &format!("Peak memory, hub, {} objects", options.scaled(10_000)),
        peak,
        150.0,
        " MiB",
    );
}

/// Returns the hub's peak memory.
fn down(size: usize, options: &Options, targets: &mut Targets) -> f64 {
    let (title, objects) = (format!("{size} objects to two members"), sources(size));
    let (mut times, mut bare_times, mut cpu) = (vec![], vec![], vec![]);
    let (mut requests, mut peak, mut restarted_peak) = (0, 0.0, 0.0);
    for run in 1..=options.runs {
        let site = Constellation::new(&["east", "west"]);
        bare::apply(&site.fleet.plane, &site.fleet.plane.admin, &objects);
        let (hub, audits) = (site.start_hub(), site.member_audits());

        times.push(first_sync(&site, &objects, &site.members));

        cpu.push(cpu_seconds(&hub.process));
        requests = requests.max(audits.iter().map(|audit| audit.requests().len()).sum());
        let copies = copies(&site.members[0], &objects);
        if run == options.runs {
            judge_changes(&site, &objects, &title, options, targets);
        }
        peak = peak_mib(&hub.process).max(peak);
        if run == options.runs {
            restarted_peak = peak_mib(&site.judge_rest(hub, &title, options, targets).process);
        } else {
            hub.stop();
        }
        drop(site);
        bare_times.push(apply_to_two(&copies));
    }

    header(&[
        &title,
        "First, s",
        "Requests to members",
        "CPU, s",
        "Peak MiB",
        "Restarted, peak MiB",
    ]);
    row(&[
        &"bare applies",
        &spread(bare_times.clone()),
        &(2 * size),
        &"",
        &"",
        &"",
    ]);
    row(&[
        &"`sync hub`",
        &spread(times.clone()),
        &requests,
        &spread(cpu),
        &figure(peak),
        &figure(restarted_peak),
    ]);
    let ratio = median(times) / median(bare_times);
    targets.at_most(
        &format!("First sync, {title}"),
        ratio,
        1.3,
        "x the time of bare applies",
    );
    peak.max(restarted_peak)
}

fn judge_changes(
    site: &Constellation,
    objects: &[Value],
    title: &str,
    options: &Options,
    targets: &mut Targets,
) {
    let editor = Editor::on(&site.fleet.plane);
    let config_maps = objects
        .iter()
        .filter(|object| object["kind"] == "ConfigMap")
        .cycle();
    let times = config_maps
        .take(options.scaled(CHANGES))
        .enumerate()
        .map(|(round, object)| {
            let patch = json!({"data": {"round": round.to_string()}});
            editor.time(site.member_audits(), |hub| {
                drop(hub.patch(&object.key(), patch))
            })
        });
    let (median, p99) = latencies("One change to both members", times.collect());
    targets.at_most(
        &format!("One change, {title}, median"),
        median,
        200.0,
        " ms",
    );
    targets.at_most(&format!("One change, {title}, p99"), p99, 1000.0, " ms");
}

/// Small apps without their RBAC, in Namespaces that are labelled for the targets.
fn sources(size: usize) -> Vec<Value> {
    let apps = Workload::apps(size * 3 / 2 + 100).objects.into_iter();
    let select = |object: Value| {
        if object["kind"] == "Namespace" {
            object.labelled("bench", "true")
        } else {
            object
        }
    };
    apps.filter(|object| !object.kind().contains(".rbac."))
        .map(select)
        .take(size)
        .collect()
}

/// Creates the targets. Returns the seconds from the first's arrival on the hub to the answer to the last copy.
fn first_sync(site: &Constellation, objects: &[Value], members: &[Member]) -> f64 {
    let mut expected = BTreeMap::new();
    for member in members {
        member.store_kubeconfig(&member.identity.kubeconfig_json().to_string());
        for object in objects
            .iter()
            .filter(|object| object["kind"] != "Namespace")
        {
            let place = expected.entry((&member.plane.admin.server, object.kind()));
            place
                .or_insert_with(|| (&member.plane, object, count(&member.plane, object)))
                .2 += 1;
        }
    }
    // For 5 s after a CRD is established, the server sleeps 2 s before it stores each new object of that kind.
    std::thread::sleep(Duration::from_secs(6));
    let user = site.fleet.plane.new_user();
    let (client, creations) = (Client::new(&user), site.fleet.plane.audit(&user));
    let audits: Vec<_> = members
        .iter()
        .map(|member| member.plane.audit(&member.identity))
        .collect();
    for member in members {
        let spec = json!({
            "kubeconfigSecretRef": {"name": member.name}, "namespaceSelector": {"matchLabels": {"bench": "true"}},
            "resources": RESOURCES.map(|resource| json!({"resource": resource})),
            "deletionPolicy": "Background",
        });
        client
            .create(object("syncpod.dev/v1alpha1", "SyncTarget", &member.name).with("/spec", spec));
    }
    for (plane, like, total) in expected.into_values() {
        within(FIRST_SYNC, "the copies arrive", || {
            count(plane, like) >= total
        });
    }
    members
        .iter()
        .for_each(|member| _ = member.wait_until_ready());

    let writes = audits
        .iter()
        .flat_map(|audit| audit.writes())
        .filter(|write| write.namespace != fleet::HOME);
    seconds_between(
        &creations.writes()[0].received,
        &writes.map(|write| write.answered).max().unwrap(),
    )
}

/// The member's copies as they were sent: marks and all, less what its server added.
fn copies(member: &Member, sources: &[Value]) -> Vec<Value> {
    let kinds = BTreeSet::from_iter(sources.iter().map(Manifest::kind));
    let all = kinds
        .iter()
        .flat_map(|kind| member.plane.cluster.list_everywhere(kind));
    let as_sent = |mut copy: Value| {
        let mut remove = |pointer: &str, names: &[&str]| {
            if let Some(map) = copy.pointer_mut(pointer).and_then(Value::as_object_mut) {
                map.retain(|name, _| !names.contains(&name.as_str()));
            }
        };
        remove("", &["status"]);
        remove(
            "/metadata",
            &[
                "uid",
                "resourceVersion",
                "generation",
                "creationTimestamp",
                "managedFields",
            ],
        );
        remove("/spec", &["clusterIP", "clusterIPs", "ipFamilies"]);
        copy
    };
    let copies: Vec<_> = all
        .filter(|copy| !copy.annotation("syncpod.dev/owner").is_empty())
        .map(as_sent)
        .collect();
    assert_eq!(copies.len(), sources.len(), "each source has one copy");
    copies
}

/// Bare applies to two new members at once.
fn apply_to_two(copies: &[Value]) -> f64 {
    let planes = [ControlPlane::bare(), ControlPlane::bare()];
    std::thread::scope(|scope| {
        let runs = planes
            .each_ref()
            .map(|plane| scope.spawn(move || bare::apply(plane, &plane.new_user(), copies)));
        runs.into_iter()
            .map(|run| run.join().unwrap())
            .fold(0.0, f64::max)
    })
}

/// Targets on two servers are added in batches to one running hub. Each gets the same 100 objects.
pub fn targets(options: &Options, targets: &mut Targets) {
    let (site, batch) = (Constellation::new(&["east", "west"]), options.scaled(10));
    let objects = sources(100);
    bare::apply(&site.fleet.plane, &site.fleet.plane.admin, &objects);
    let (hub, mut members, mut costs) = (site.start_hub(), Vec::new(), Vec::new());

    header(&[
        "Each new target, up to",
        "Time, s",
        "CPU, s",
        "Resident MiB",
        "Requests to the hub",
        "To its member",
    ]);
    for _ in 0..BATCHES {
        let first = members.len();
        let member = |number: usize| {
            site.fleet
                .member(&format!("m{number}"), &site.members[number % 2].plane)
        };
        members.extend((first..first + batch).map(member));
        let audits: Vec<_> = members[first..]
            .iter()
            .map(|member| member.plane.audit(&member.identity))
            .collect();
        let (on_hub, cpu, mib) = (
            site.hub_audit(),
            cpu_seconds(&hub.process),
            resident_mib(&hub.process),
        );

        let seconds = first_sync(&site, &objects, &members[first..]);

        let (cpu, mib) = (
            cpu_seconds(&hub.process) - cpu,
            resident_mib(&hub.process) - mib,
        );
        let on_members = audits
            .iter()
            .map(|audit| audit.requests().len())
            .sum::<usize>();
        let cost = [
            seconds,
            cpu,
            mib,
            on_hub.requests().len() as f64,
            on_members as f64,
        ]
        .map(|all| all / batch as f64);
        let [seconds, cpu, mib, to_hub, to_member] = cost.map(figure);
        row(&[&members.len(), &seconds, &cpu, &mib, &to_hub, &to_member]);
        costs.push(cost);
    }
    println!(
        "\nPeak with {} targets: {} MiB.",
        members.len(),
        figure(peak_mib(&hub.process))
    );

    // The first batch also pays for what all targets share, and memory grows in steps, so two late batches are compared
    // with two early ones.
    let growth =
        |index: usize| (costs[3][index] + costs[4][index]) / (costs[1][index] + costs[2][index]);
    let unit = format!("x that of targets {} to {}", batch + 1, 3 * batch);
    for (index, name) in [
        (1, "CPU"),
        (2, "Memory"),
        (3, "Requests to the hub"),
        (4, "Requests to its member"),
    ] {
        let work = format!(
            "{name}, each of targets {} to {}",
            3 * batch + 1,
            members.len()
        );
        targets.at_most(&work, growth(index), FLAT, &unit);
    }
}

/// A binding with as many Databases as connection Secrets, all changed on the provider.
pub fn up(options: &Options, targets: &mut Targets) {
    let (site, size) = (Constellation::new(&["provider"]), options.scaled(500));
    let (f, provider, group) = (&site.fleet, &site.members[0], site.fleet.group());
    let (hub, operator) = (
        site.start_hub(),
        Operator::start(&provider.plane.cluster, &group),
    );
    let mut bind = f.command(&[
        "bind",
        "--target",
        &provider.name,
        &format!("databases.{group}"),
    ]);
    run(bind
        .arg("--provider-kubeconfig")
        .arg(provider.identity.kubeconfig()))
    .exits(0);
    let database =
        |number| Operator::database(&group, &format!("db-{number}"), 1).in_namespace(&f.name);
    bare::apply(
        &f.plane,
        &f.plane.admin,
        &Vec::from_iter((0..size).map(database)),
    );
    within(FIRST_SYNC, "the Secrets come back", || {
        count(&f.plane, &secret("any", "")) > size
    });
    let kind = format!("Database.{group}");
    eventually("each status comes back", || {
        f.hub
            .list(&kind)
            .iter()
            .all(|found| found["status"]["phase"] == "Ready")
    });
    drop(operator);

    let (editor, home) = (Editor::on(&provider.plane), provider.namespace_for(&f.name));
    let secret = |there: &Client, round: usize| {
        there.patch(
            &format!("Secret/{home}/db-{round}-connection"),
            json!({"stringData": {"url": "moved"}}),
        )
    };
    let status = |there: &Client, round| {
        there.patch_status(&format!("{kind}/{home}/db-{round}"), json!({"size": 2}))
    };
    let changes: [(&str, Change); 2] = [("Secret", &secret), ("status", &status)];
    for (what, change) in changes {
        let time = |round| editor.time(vec![site.hub_audit()], |there| drop(change(there, round)));
        let work = format!("A member's {what} to the hub");
        let (median, _) = latencies(&work, (0..options.scaled(CHANGES)).map(time).collect());
        targets.at_most(&format!("{work}, median"), median, 200.0, " ms");
    }
    site.judge_rest(
        hub,
        &format!("{size} bound objects and their Secrets"),
        options,
        targets,
    );
}

type Change<'a> = &'a dyn Fn(&Client, usize) -> Value;
