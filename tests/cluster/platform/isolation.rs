//! What happens to one set does not happen to the others.

use crate::harness::{platform::*, *};
use crate::release::hooks::{hook, started};

by_each_writer!(a_commit_to_one_set_runs_no_other_hook_and_writes_no_other_record);
fn a_commit_to_one_set_runs_no_other_hook_and_writes_no_other_record(writer: Writer) {
    let p = Platform::shared(writer);
    let fill = |set: &str, version, events| {
        let migration = hook(&format!("migrate-{set}"), events);
        p.git.fill(set, [config_map(set, version), migration])
    };
    fill("blog", "1", "pre-install,pre-upgrade");
    fill("shop", "1", "pre-install,pre-upgrade").list([entry("blog"), entry_after("shop", "blog")]);
    p.deliver("blog ready, shop ready");
    p.ask(&["status", "--wait"]).exits(0);
    let audit = p.audit();

    fill("blog", "2", "pre-install,pre-upgrade");
    p.deliver("blog ready, shop ready");

    assert_eq!(started(&audit), ["migrate-blog"]);
    let mut of_shop = audit.writes();
    of_shop.retain(|write| write.name.contains("shop") && write.resource != "events");
    assert!(of_shop.is_empty(), "{of_shop:#?}");

    let audit = p.audit();
    fill("late", "1", "pre-install").list(["blog", "late", "shop"].map(entry));
    let report = p.deliver("blog ready, late ready, shop ready");

    assert_eq!(started(&audit), ["migrate-late"]);
    let revisions = ["blog", "late", "shop"].map(|set| report.set(set).0["revision"].take());
    assert_eq!(revisions, [2, 1, 1]);
}

const SETS: [&str; 3] = ["app", "base", "other"];
const READY: &str = "app ready, base ready, other ready";

/// `app` follows `base`. Each set has a ConfigMap of its name.
fn release<'a>(p: &'a Platform, version: &str) -> &'a Platform {
    for set in SETS {
        p.git.fill(set, [config_map(set, version)]);
    }
    list_with(p, entry("base"))
}

fn list_with(p: &Platform, base: Value) -> &Platform {
    p.git
        .list([entry_after("app", "base"), base, entry("other")]);
    p
}

by_each_writer!(a_set_that_fails_to_load_keeps_its_revision_and_holds_only_its_dependants);
fn a_set_that_fails_to_load_keeps_its_revision_and_holds_only_its_dependants(writer: Writer) {
    const BROKEN: &str = "app waiting, base failed, other ready";
    let p = Platform::shared(writer);
    release(&p, "1").deliver(READY);

    release(&p, "2").git.spoil("base");
    let base = p.deliver(BROKEN).set("base").0;

    assert!(base.text("/message").contains("all.json"), "{base:#}");
    assert_eq!(p.values(SETS), ["1", "1", "2"]);
    p.assert_repairs("base", "1", BROKEN);
    p.wait_for_cause(&["base", "all.json"]);

    release(&p, "2").deliver(READY);
    assert_eq!(p.values(SETS), ["2", "2", "2"]);
}

by_each_writer!(a_set_that_fails_to_release_is_rolled_back_alone);
fn a_set_that_fails_to_release_is_rolled_back_alone(writer: Writer) {
    const ROLLED_BACK: &str = "app waiting, base rolled-back, other ready";
    let p = Platform::shared(writer);
    release(&p, "1").deliver(READY);
    p.treat_pods("bad", Pods::waiting("ImagePullBackOff", "no such image"));
    let careful = entry("base")
        .with("/rollbackOnFailure", true)
        .with("/timeout", "3s");

    list_with(release(&p, "2"), careful)
        .git
        .fill("base", [config_map("base", "2"), deployment("bad")]);
    p.deliver(ROLLED_BACK);

    p.cluster.wait_until_gone("Deployment.apps/bad");
    assert_eq!(p.values(SETS), ["1", "1", "2"]);
    if writer == Writer::Pod {
        p.assert_repairs("base", "1", ROLLED_BACK);
    }

    release(&p, "3").deliver(READY);
    assert_eq!(p.values(SETS), ["3", "3", "3"]);
}

#[test]
fn a_pod_holds_the_dependants_of_a_failed_hook_until_a_retry() {
    let p = Platform::shared(Writer::Pod);
    release(&p, "1").deliver(READY);
    p.treat_pods("migrate", Pods::failed());
    let base = [config_map("base", "2"), hook("migrate", "pre-upgrade")];

    release(&p, "2").git.fill("base", base);
    p.deliver("app waiting, base failed, other ready");
    assert_eq!(p.values(SETS), ["1", "1", "2"]);

    p.treat_pods("migrate", Pods::Run);
    p.ask(&["retry", "--only", "base", "--wait"]).exits(0);
    p.pod().wait_for_sets(&p.git.head(), READY);
    assert_eq!(p.values(SETS), ["2", "2", "2"]);
}

#[test]
fn a_pod_rejects_a_commit_with_an_input_error_and_keeps_the_last_good_one() {
    let p = Platform::shared(Writer::Pod);
    release(&p, "1").deliver(READY);

    list_with(release(&p, "2"), entry_after("base", "app"));
    p.git.commit();

    p.pod().wait_for_log("cycle");
    p.assert_repairs("other", "1", READY);
    p.run(&["--run-once"]).exits(2).says("sync.yaml:");
    assert_eq!(p.values(SETS), ["1", "1", "1"]);

    release(&p, "2").deliver(READY);
    assert_eq!(p.values(SETS), ["2", "2", "2"]);
}
