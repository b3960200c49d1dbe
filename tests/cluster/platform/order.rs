//! The order between sets, declared and implied.

use crate::harness::{platform::*, *};

/// `app` follows `db` by way of `cache`, which no commit changes.
fn release<'a>(p: &'a Platform, version: &str, db: Value) -> &'a Platform {
    let database = deployment("db").with("/spec/template/metadata/labels/version", version);
    p.git
        .list([
            entry_after("app", "cache"),
            entry_after("cache", "db"),
            db,
            entry("other"),
        ])
        .fill("app", [config_map("app", version)])
        .fill("cache", [config_map("cache", "1")])
        .fill("db", [database])
        .fill("other", [config_map("other", version)]);
    p
}

const READY: &str = "app ready, cache ready, db ready, other ready";

#[test]
fn a_one_off_run_starts_no_set_before_what_it_follows_is_ready_with_this_commit() {
    let p = Platform::shared(Writer::OneOff);
    let held_run = |version| {
        p.treat_pods("db", Pods::Ignore);
        release(&p, version, entry("db").with("/timeout", "2s"));
        let report = p.commit_and_run(&["--run-once"]).exits(1).report();
        assert_eq!(report.set("app").0["status"], "waiting");
        p.treat_pods("db", Pods::Run);
        report
    };

    held_run("1");
    assert_eq!(p.values(["app", "cache", "other"]), ["-", "-", "1"]);
    release(&p, "1", entry("db")).deliver(READY);
    p.assert_settled();

    let report = held_run("2");
    assert_eq!(report.set("app").0["waitsFor"], json!(["db"]));
    assert_eq!(p.values(["app", "other"]), ["1", "2"]);

    // Without --wait it waits too, since `app` has yet to begin.
    release(&p, "2", entry("db"));
    p.commit_and_run(&["--run-once"]).exits(0);
    assert_eq!(p.values(["app"]), ["2"]);
}

#[test]
fn a_pod_starts_no_set_before_what_it_follows_is_ready_with_this_commit() {
    const HELD: &str = "app waiting, cache ready, db progressing, other ready";
    let p = Platform::shared(Writer::Pod);
    p.treat_pods("db", Pods::Ignore);
    release(&p, "1", entry("db"))
        .deliver("app waiting, cache waiting, db progressing, other ready");
    assert_eq!(p.values(["app", "cache", "other"]), ["-", "-", "1"]);
    p.treat_pods("db", Pods::Run);
    p.pod().wait_until_ready();
    assert_eq!(p.values(["app", "cache"]), ["1", "1"]);

    p.treat_pods("db", Pods::Ignore);
    let report = release(&p, "2", entry("db")).deliver(HELD);

    assert_eq!(report.set("app").0["waitsFor"], json!(["db"]));
    assert_eq!(p.values(["app", "other"]), ["1", "2"]);
    p.assert_repairs("app", "1", HELD);
    p.treat_pods("db", Pods::Run);
    p.pod().wait_until_ready();
    assert_eq!(p.values(["app"]), ["2"]);
}

#[test]
fn a_set_follows_those_with_its_crd_and_namespace_and_a_preview_writes_nothing() {
    let mut p = Platform::shared(Writer::OneOff);
    p.scenario.bundle = p.git.path().join(PLATFORM_FOLDER);
    let (declared, undeclared) = (p.unique("declared"), p.unique("undeclared"));
    let widget = |size| {
        let widget = object(&format!("{}/v1", p.group()), "Widget", "one");
        widget.in_namespace(&declared).with("/spec/size", size)
    };
    p.git
        .list([
            entry("app"),
            entry("kinds"),
            entry("loose").with("/namespace", &undeclared),
            entry("spaces"),
        ])
        .fill("app", [widget(1)])
        .fill("kinds", [crd(&p.group(), "Widget"), deployment("operator")])
        .fill("loose", [config_map("loose", "1")])
        .fill("spaces", [namespace(&declared)]);
    let (key, loose) = (widget(1).key(), format!("ConfigMap/{undeclared}/loose"));
    let preview = |code| {
        let audit = p.audit();
        let report = p.commit_and_run(&["--diff"]).exits(code).report();
        assert!(audit.all_writes().is_empty(), "{:#?}", audit.all_writes());
        report
    };

    let report = preview(1);
    report.set("app").shows("created", &key);
    report.set("loose").shows("created", &loose);
    assert_eq!(report.set("app").0["dependsOn"], json!(["kinds", "spaces"]));

    p.treat_pods("operator", Pods::Ignore);
    let mut command = p.command(&["--run-once", "--wait"]);
    let (audit, running) = (p.audit(), Process::spawn(&mut command));
    p.cluster.wait_for(&loose);
    eventually("the operator has a pod", || {
        !p.cluster.list("Pod").is_empty()
    });
    assert!(!p.cluster.exists(&key));
    p.treat_pods("operator", Pods::Run);
    running.wait().exits(0);

    let mut attempts = audit.writes();
    attempts.retain(|write| write.resource == "widgets");
    assert_eq!(Vec::from_iter(attempts.iter().map(|it| it.code)), [201]);
    assert_eq!(p.set_of(&namespace(&undeclared).key()), "");
    preview(0);

    p.git
        .fill("app", [widget(2)])
        .list([entry("app"), entry("kinds"), entry("spaces")]);
    let report = preview(1);
    report.set("app").shows("changed", &key);
    report.set("loose").shows("deleted", &loose);
}
