//! What a running platform shows, and what it costs.

use crate::harness::{platform::*, *};

#[test]
fn the_endpoints_and_sync_status_tell_the_sets_apart() {
    let p = Platform::shared(Writer::Pod);
    p.treat_pods("db", Pods::waiting("ImagePullBackOff", "no such image"));
    p.git
        .fill("app", [config_map("app-settings", "1")])
        .fill("db", [deployment("db")])
        .fill("other", [config_map("other-settings", "1")])
        .list([entry_after("app", "db"), entry("db"), entry("other")]);

    let status = p.deliver("app waiting, db progressing, other ready").0;

    let pod = p.pod();
    assert_eq!(status["platform"], p.name);
    assert_eq!(status["ready"], false);
    let is_of = |line: &String, set| line.split(": ").next() == Some(set);
    let problems = pod.problems();
    let named = ["app", "db", "other"].map(|set| problems.iter().any(|line| is_of(line, set)));
    assert_eq!(named, [true, true, false], "{problems:?}");
    let ready = |set| pod.metric(&format!("sync_ready{{set=\"{set}\""));
    assert_eq!([ready("db"), ready("other")], [Some(0.0), Some(1.0)]);
    assert_eq!(pod.metric("sync_platform_ready"), Some(0.0));
    assert!(pod.get("/").1.contains("sets/other"));
    let (code, page) = pod.get("/sets/other");
    assert!(code == 200 && page.contains("other-settings"), "{page}");
    assert_eq!(pod.get("/sets/absent").0, 404);
    p.wait_for_cause(&["app", "waiting", "no such image"]);
    p.ask(&["status", "--only", "other"]).exits(0);

    p.treat_pods("db", Pods::Run);
    let commit = p.git.head();
    let asked = p.ask(&["status", "--wait", "--expect-source", &commit, "-o", "json"]);

    let asked = asked.exits(0).report();
    assert_eq!(asked.0["ready"], true);
    assert_eq!(asked.set("app").0["revision"], 1);
    pod.wait_until_ready();
    assert_eq!(pod.metric("sync_platform_ready"), Some(1.0));
    assert_eq!(pod.metric("sync_revision{set=\"app\""), Some(1.0));
    assert_eq!(pod.status().0["hash"], p.hash());
}

#[test]
fn watches_are_by_kind_and_a_commit_renders_and_writes_only_its_set() {
    const SETS: usize = 8;
    let p = Platform::shared(Writer::Pod);
    let fill = |number, version| {
        let set = format!("s{number}");
        let objects = [config_map(&set, version), service_account(&set), role(&set)];
        let kustomization = format!("sets/{set}/kustomization.yaml");
        p.git
            .fill(&set, objects)
            .write(&kustomization, "resources: [all.json]");
        format!("{set} ready")
    };
    let ready = Vec::from_iter((0..SETS).map(|number| fill(number, "1"))).join(", ");
    p.git.list([json!({"each": "../sets/*"})]);
    let audit = p.audit();

    p.deliver(&ready);
    p.assert_repairs("s5", "1", &ready);

    for (resource, most) in [("serviceaccounts", 1), ("roles", 1), ("configmaps", 3)] {
        let mut watches = audit.requests();
        watches.retain(|it| it.verb == "watch" && it.resource == resource);
        assert!((1..=most).contains(&watches.len()), "{watches:#?}");
    }
    assert_eq!(p.cluster.list("Lease.coordination.k8s.io").len(), 1);

    p.ask(&["status", "--wait"]).exits(0);
    p.programs.take_starts();
    let audit = p.audit();
    fill(3, "2");
    p.deliver(&ready);

    assert_eq!(p.values(["s3"]), ["2"]);
    let mut renders = p.programs.take_starts();
    renders.retain(|start| start.starts_with("kustomize build"));
    assert_eq!(renders.len(), 1, "{renders:#?}");
    assert!(audit.writes().len() <= 10, "{:#?}", audit.writes());
}
