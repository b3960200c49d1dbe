//! An object that changes its set changes its owner in place.

use crate::harness::audit::Audit;
use crate::harness::{platform::*, *};
use crate::release::hooks::{hook, started};

const CARGO: &str = "ConfigMap/cargo";
const READY: &str = "first ready, second ready";

/// Those of records and histories aside.
fn deleted(audit: &Audit) -> Vec<String> {
    let deletes = audit.writes().into_iter();
    let deletes = deletes.filter(|it| it.verb == "delete" && !it.name.starts_with("sync-"));
    deletes.map(|it| it.target()).collect()
}

/// Gives the set a ConfigMap of its name, and these.
fn fill<'a>(p: &'a Platform, set: &str, more: &[Value]) -> &'a GitRepository {
    p.git.fill(set, [&[config_map(set, "1")], more].concat())
}

by_each_writer!(moves_with_and_against_the_order_and_a_rename_delete_nothing);
fn moves_with_and_against_the_order_and_a_rename_delete_nothing(writer: Writer) {
    let p = Platform::shared(writer);
    let (down, up) = ([secret("down", "1"), claim("data")], [service("up")]);
    let keys = ["Secret/down", "PersistentVolumeClaim/data", "Service/up"];
    fill(&p, "first", &down);
    fill(&p, "second", &up).list([entry("first"), entry_after("second", "first")]);
    p.deliver(READY);
    let (uids, audit) = (keys.map(|it| p.uid(it)), p.audit());

    fill(&p, "first", &up);
    fill(&p, "second", &down);
    p.deliver(READY);

    assert_eq!(keys.map(|it| p.set_of(it)), ["second", "second", "first"]);

    let renamed = entry("first").with("/name", "renamed");
    p.git.list([renamed, entry_after("second", "renamed")]);
    p.deliver("renamed ready, second ready");

    assert_eq!(p.set_of("Service/up"), "renamed");
    assert!(!p.cluster.exists(&p.record_of("first")));
    assert_eq!(keys.map(|it| p.uid(it)), uids);
    assert_eq!(deleted(&audit), [""; 0]);
    if writer == Writer::OneOff {
        p.assert_settled();
    }
}

/// `first` has the cargo. The work tree moves it to `second`.
fn about_to_move(writer: Writer) -> (Platform, String) {
    let p = Platform::shared(writer);
    fill(&p, "first", &[config_map("cargo", "1")]);
    fill(&p, "second", &[]).list(["first", "second"].map(entry));
    p.deliver(READY);
    fill(&p, "first", &[]);
    fill(&p, "second", &[config_map("cargo", "1")]);
    let uid = p.uid(CARGO);
    (p, uid)
}

by_each_writer!(a_move_into_a_set_that_fails_to_load_deletes_nothing);
fn a_move_into_a_set_that_fails_to_load_deletes_nothing(writer: Writer) {
    let (p, uid) = about_to_move(writer);

    p.git.spoil("second");
    let mut report = p.deliver("first ready, second failed");

    if writer == Writer::Pod {
        report = eventually("the pod has judged the orphan", || {
            Some(p.pod().status()).filter(|it| it.set("first").state(CARGO) == "held")
        });
    }
    report.set("first").explains("held", CARGO, "may be moving");

    p.git.list([entry("second")]);
    p.deliver("first held, second failed");

    fill(&p, "second", &[config_map("cargo", "1")]);
    p.deliver("second ready");
    assert_eq!((p.uid(CARGO), p.set_of(CARGO)), (uid, "second".into()));
    assert_eq!(p.values(["first"]), ["-"]);
}

by_each_writer!(a_rollback_of_either_set_leaves_a_moved_object_alone);
fn a_rollback_of_either_set_leaves_a_moved_object_alone(writer: Writer) {
    let (p, uid) = about_to_move(writer);
    fill(
        &p,
        "second",
        &[config_map("cargo", "1"), config_map("new", "1")],
    );
    p.deliver(READY);
    p.ask(&["status", "--wait"]).exits(0);

    p.ask(&["rollback"]).exits(2).says("--only");
    p.ask(&["rollback", "--only", "second", "--wait"]).exits(0);
    p.cluster.wait_until_gone("ConfigMap/new");
    p.ask(&["rollback", "--only", "first", "--wait"]).exits(0);

    assert_eq!(p.uid(CARGO), uid);
}

by_each_writer!(a_single_set_becomes_a_platform_in_place_and_cannot_go_back);
fn a_single_set_becomes_a_platform_in_place_and_cannot_go_back(writer: Writer) {
    const WEB: &str = "Deployment.apps/web";
    let p = Platform::shared(writer);
    let web = [
        config_map("settings", "1"),
        deployment_using("web", "settings"),
        hook("install", "pre-install"),
    ];
    let single = [&web[..], &[secret("login", "1"), service("dropped")]].concat();
    let file = format!("{PLATFORM_FOLDER}/all.json");
    p.git.write(&file, list_of(single.clone())).commit();
    match writer {
        Writer::OneOff => drop(p.sync_with(&["--wait"])),
        Writer::Pod => p.pod().wait_until_idle(),
    }
    let keys = ["ConfigMap/settings", WEB, "Secret/login"];
    let template = || p.cluster.get(WEB)["spec"]["template"].take();
    let (before, audit) = ((keys.map(|it| p.uid(it)), template()), p.audit());

    p.git
        .remove(&file)
        .fill("keys", [secret("login", "1")])
        .fill("web", web)
        .list([entry("keys"), entry_after("web", "keys")]);
    p.deliver("keys ready, web ready");

    p.cluster.wait_until_gone("Service/dropped");
    assert_eq!(keys.map(|it| p.set_of(it)), ["web", "web", "keys"]);
    assert_eq!((keys.map(|it| p.uid(it)), template()), before);
    assert_eq!(started(&audit), [""; 0]);

    let plain = p.rival();
    let audit = plain.add_all(single).audit();
    plain.run(&["--diff"]).exits(2).says("is a platform");
    let refused = plain.run(&["--run-once"]);
    match writer {
        Writer::OneOff => refused.exits(2).says("is a platform"),
        Writer::Pod => refused.exits(1).says("holds this set's Lease"),
    };
    audit.assert_no_writes();
}

#[test]
fn an_uninstall_of_one_set_leaves_what_moves_to_another() {
    let (p, uid) = about_to_move(Writer::OneOff);

    p.commit_and_run(&["--uninstall", "--only", "first"]);

    assert_eq!(p.values(["first"]), ["-"]);
    assert_eq!(p.uid(CARGO), uid);
}
