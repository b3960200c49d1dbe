//! Adopting a workload, and what its pod template reveals.

use crate::harness::*;

const WEB: &str = "Deployment.apps/web";
const LOGIN: &str = "checksum/secret-login";

fn web() -> Value {
    let sources = json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}]);
    deployment("web").with(&format!("{CONTAINER}/envFrom"), sources)
}

fn bundle(setting: &str, password: &str) -> [Value; 3] {
    [
        config_map("settings", setting),
        secret("login", password),
        web(),
    ]
}

fn template(s: &Scenario) -> Value {
    s.cluster.get(WEB)["spec"]["template"].take()
}

fn kubectl_apply(s: &Scenario) {
    s.kubectl(&["apply", "-f", s.folder().to_str().unwrap()])
        .exits(0);
}

/// A run that gets no further than the configs.
fn sync_only_configs(s: &Scenario, proxy: &Proxy) {
    proxy.rule(|request| {
        let is_real = request.is_write() && request.query("dryRun").is_none();
        match is_real && request.path().contains("/deployments/") {
            true => Fault::Status(403),
            false => Fault::Pass,
        }
    });
    s.try_sync(&[]).exits(1);
    proxy.pass_all();
}

fn diff_shows_restart(s: &Scenario) -> bool {
    let diff = s.run(&["--diff"]).stdout;
    diff.lines()
        .any(|line| line.trim_start().starts_with(['+', '-']) && line.contains("checksum/"))
}

#[test]
fn adopting_from_kubectl_restarts_nothing_until_a_config_changes() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    kubectl_apply(s.add_all(bundle("1", "one")));
    let before = template(&s);

    assert!(!diff_shows_restart(&s));
    sync_only_configs(&s, &proxy);
    s.sync().shows("adopted", WEB);
    let audit = s.audit();
    s.assert_settled();
    assert!(
        audit
            .requests()
            .iter()
            .all(|it| it.verb != "get" || it.resource != "deployments")
    );
    s.add_all(bundle("1", "one").map(|it| it.labelled("version", "2")));
    s.write("sync.yaml", "checksumSalt: pepper\n").sync();
    for key in ["Secret/login", "ConfigMap/settings"] {
        s.cluster.delete(key);
        s.sync().shows("created", key);
    }
    assert_eq!(template(&s), before);

    s.add(secret("login", "two"));
    assert!(diff_shows_restart(&s));
    s.sync().shows("changed", WEB);
    assert_ne!(template(&s), before);
    s.assert_settled();
}

#[test]
fn adopting_a_helm_release_restarts_nothing() {
    let s = Scenario::shared();
    let chart = temp_dir();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(
        chart.path().join("Chart.yaml"),
        "{apiVersion: v2, name: web, version: 1.0.0}",
    )
    .unwrap();
    for manifest in bundle("1", "one") {
        let file = chart
            .path()
            .join(format!("templates/{}.yaml", manifest.name()));
        std::fs::write(file, format!("{manifest:#}")).unwrap();
    }
    let mut helm = s.plane.admin.tool("helm");
    run(helm
        .args(["install", "web", "-n", &s.namespace])
        .arg(chart.path()))
    .exits(0);
    let before = template(&s);

    s.add_all(bundle("1", "one"))
        .sync_with(&["--take-ownership", "helm"])
        .shows("adopted", WEB);

    assert_eq!(template(&s), before);
    s.assert_settled();
}

#[test]
fn adopting_a_config_with_other_content_restarts_its_users_even_after_a_stop_between_the_two() {
    let fewer_keys = config_map("settings", "1").without("/data/key");
    for changed in [
        config_map("settings", "2"),
        fewer_keys,
        secret("login", "two"),
    ] {
        let mut s = Scenario::shared();
        let proxy = s.proxy();
        kubectl_apply(s.add_all(bundle("1", "one")));
        let before = template(&s);

        assert!(diff_shows_restart(s.add(changed.clone())), "{changed}");
        sync_only_configs(&s, &proxy);
        s.sync();

        assert_ne!(template(&s), before, "{changed}");
        s.assert_settled();
    }
}

#[test]
fn a_workload_that_joins_its_configs_later_is_not_restarted() {
    let s = Scenario::shared();
    let first = web()
        .with("/metadata/name", "first")
        .with("/spec/replicas", 0);
    s.add_all([config_map("settings", "1"), secret("login", "one"), first])
        .sync();
    s.add(secret("login", "two")).sync();
    s.cluster.apply(web());
    let before = template(&s);

    s.add(web()).sync().shows("adopted", WEB);

    assert_eq!(template(&s), before);
    s.assert_settled();
}

#[test]
fn nothing_on_a_workload_follows_from_the_value_of_its_secret() {
    let (s, other) = (Scenario::shared(), Scenario::shared());
    let marks = |s: &Scenario| {
        s.add_all(bundle("1", "weak")).sync();
        [
            template(s).annotation(LOGIN).to_owned(),
            s.cluster
                .get(WEB)
                .annotation("syncpod.dev/digest")
                .to_owned(),
        ]
    };

    // Someone who has guessed the whole bundle gets other values from it, on a cluster or offline.
    let (ours, guessed) = (marks(&s), marks(&other));
    assert!(ours.iter().zip(&guessed).all(|(a, b)| a != b), "{ours:?}");
    let database = s.run(&["--print-db", "--show-secrets"]).exits(0).stdout;
    let line = database.lines().find(|line| line.contains(LOGIN)).unwrap();
    let checksum = line.rsplit(' ').next().unwrap().trim_matches(['"', '\'']);
    let mark: Value = yaml(
        s.cluster
            .get("Secret/login")
            .annotation("syncpod.dev/content"),
    );
    for kind in [
        "Deployment.apps",
        "ReplicaSet.apps",
        "Pod",
        "ConfigMap",
        "Event",
    ] {
        let visible = json!(s.cluster.list(kind)).to_string();
        assert!(
            !visible.contains(checksum) && !visible.contains(mark.text("/key")),
            "{kind}"
        );
    }
}

#[test]
fn a_change_restarts_once_and_a_rollback_or_a_repair_brings_back_the_template() {
    let s = Scenario::shared();
    s.add_all(bundle("1", "one")).sync();
    let first = template(&s);
    let audit = s.audit();

    s.add_all(bundle("2", "two")).sync();

    let second = template(&s);
    assert_ne!(second.annotation(LOGIN), first.annotation(LOGIN));
    assert_eq!(
        audit
            .writes()
            .iter()
            .filter(|it| it.resource == "deployments")
            .count(),
        1
    );
    s.cluster.patch(
        WEB,
        json!({"spec": {"template": {"metadata": {"annotations": {LOGIN: "edited"}}}}}),
    );
    s.sync().shows("changed", WEB);
    assert_eq!(template(&s), second);
    s.ask(&["rollback"]).exits(0);
    assert_eq!(template(&s), first);
}

#[test]
fn a_secret_that_comes_back_with_new_content_restarts_its_users() {
    let s = Scenario::shared();
    s.add_all(bundle("1", "one")).sync();
    let before = template(&s);
    s.cluster.delete("Secret/login");

    s.add(secret("login", "two")).sync();

    assert_ne!(template(&s), before);
    s.assert_settled();
}
