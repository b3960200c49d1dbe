//! A set with a `serviceAccount` has that account's rights and no more.

use crate::harness::{platform::*, *};

const READY: &str = "core ready, team ready";
const REFUSED: &str = "core ready, team failed";
const PRIVATE: &str = "hunter-private";

/// `core` has the tenant's Namespace, its account and the ConfigMap `quota` there. The ConfigMap `private`
/// is in the platform's Namespace, and in no set. Returns the tenant's Namespace too.
fn with_tenant(writer: Writer) -> (Platform, String) {
    let p = Platform::shared(writer);
    let home = p.unique("team");
    p.cluster.create(config_map("private", PRIVATE));
    p.git
        .fill("core", tenancy(&home))
        .list([entry("core"), tenant("team", &home)]);
    (p, home)
}

#[track_caller]
fn assert_private(p: &Platform, report: &Report) {
    assert!(!report.0.to_string().contains(PRIVATE), "{:#}", report.0);
    assert_eq!(p.values(["private", "planted"]), [PRIVATE, "-"]);
}

by_each_writer!(a_tenant_reaches_nothing_outside_its_rights_and_fails_alone);
fn a_tenant_reaches_nothing_outside_its_rights_and_fails_alone(writer: Writer) {
    let (p, home) = with_tenant(writer);
    let (own, quota) = (format!("{home}/own"), format!("{home}/quota"));
    let fill = |more: &[Value]| {
        p.git
            .fill("team", [&[config_map("own", "1")], more].concat())
    };
    let outside = |name| config_map(name, "theirs").in_namespace(&p.namespace);
    fill(&[]);
    let report = p.deliver(READY);
    assert_eq!(report.set("team").0["dependsOn"], json!(["core"]));
    assert_eq!(p.values([&own]), ["1"]);
    assert!(p.cluster.exists(&p.record_of("team")));

    let cluster_wide = storage_class(&p.unique("planted"));
    fill(&[outside("planted"), outside("private"), cluster_wide.clone()]);
    let report = p.deliver(REFUSED);
    assert_private(&p, &report);
    assert!(report.set("team").0.to_string().contains("forbidden"));
    assert!(!p.cluster.exists(&cluster_wide.key()));
    let preview = p.run(&["--diff"]).says("forbidden");
    assert!(!preview.mentions(PRIVATE), "{preview}");

    // Its account may write this one, but it is another set's.
    fill(&[config_map("quota", "unlimited")]);
    p.deliver(REFUSED);
    assert_eq!(p.values([&quota]), ["small"]);
    assert_eq!(p.set_of(&format!("ConfigMap/{quota}")), "core");

    fill(&[outside("planted")]);
    for settings in [
        "serviceAccount: kube-system/default".to_owned(),
        "sets: [{name: inner, path: .}]".to_owned(),
        format!("{{name: core, namespace: {}}}", p.namespace),
    ] {
        p.git.write("sets/team/sync.yaml", settings);
        assert_private(&p, &p.deliver(REFUSED));
    }

    fill(&[]).remove("sets/team/sync.yaml");
    p.deliver(READY);
    p.git.list([entry("core")]);
    p.deliver("core ready");
    assert_eq!(p.values([&own, &quota]), ["-", "small"]);
}

by_each_writer!(a_tenants_chart_looks_up_only_what_its_account_may_read);
fn a_tenants_chart_looks_up_only_what_its_account_may_read(writer: Writer) {
    let (p, home) = with_tenant(writer);
    let copy = format!("{home}/copy");
    p.git.chart("team", &copying(&home, "quota"));
    p.deliver(READY);
    assert_eq!(p.values([&copy]), ["small"]);

    p.git.chart("team", &copying(&p.namespace, "private"));
    let report = p.deliver(REFUSED);

    assert_private(&p, &report);
    assert!(report.set("team").0.to_string().contains("forbidden"));
    assert_eq!(p.values([&copy]), ["small"]);
}

#[test]
fn a_tenant_whose_account_is_gone_is_held_and_can_be_let_go() {
    let (p, home) = with_tenant(Writer::OneOff);
    p.git.fill("team", [config_map("own", "1")]);
    p.deliver(READY);
    let mut without_binding = tenancy(&home);
    without_binding.retain(|it| it["kind"] != "RoleBinding");
    p.git.fill("core", without_binding);
    p.commit_and_run(&["--run-once", "--only", "core"]).exits(0);

    p.git.list([entry("core")]);
    p.git.commit();
    let preview = || p.run(&["--diff", "-o", "json"]).report().set_states();
    eventually_eq(
        "the account has lost its rights",
        preview,
        "core done, team failed",
    );
    p.commit_and_run(&["--run-once"])
        .exits(1)
        .says("--keep-objects");
    p.ask(&["status"]).says("held");

    p.ask(&["--uninstall", "--only", "team", "--keep-objects"])
        .exits(0);
    p.deliver("core ready");
}

#[test]
fn a_tenants_watch_is_compared_with_a_list_as_its_account() {
    let (mut p, home) = with_tenant(Writer::Pod);
    let proxy = p.scenario.proxy();
    p.git.fill("team", [config_map("own", "1")]);
    let commit = p.git.commit();
    let pod = p.daemon(&["--interval=1s"]);
    pod.wait_for_sets(&commit, READY);

    let account = format!("system:serviceaccount:{home}:");
    let lists = || {
        let mut requests = proxy.requests();
        requests.retain(|it| it.path().ends_with("/configmaps") && !it.is_watch());
        requests.retain(|it| {
            it.header("impersonate-user")
                .is_some_and(|it| it.starts_with(&account))
        });
        requests.len()
    };
    let at_start = lists();
    eventually("the tenant lists again", || lists() > at_start + 1);
}
