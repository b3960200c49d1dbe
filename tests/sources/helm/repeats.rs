//! A chart is rendered again only when its own input changes.

use super::*;

const USER: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: state}
data: {install: "{{ .Release.IsInstall }}"}
"#;

fn login(cluster: &Client) -> (String, String) {
    let secret = cluster.get("Secret/login");
    (
        secret.text("/data/password").into(),
        secret.text("/data/token").into(),
    )
}

#[test]
fn only_a_change_of_the_charts_input_renders_it_again() {
    let c = ChartSet::shared(&[SHOW, RANDOM, USER]);
    c.s.add(config_map("beside", "1"));
    c.sync(&[]);
    let first = login(&c.s.cluster);
    c.assert_kept(&[]);

    c.s.add_all([config_map("beside", "2"), config_map("added", "1")]);
    let report = c.sync(&[]);
    assert_eq!(report.keys("changed"), ["ConfigMap/beside"]);
    assert_eq!(report.keys("created"), ["ConfigMap/added"]);
    c.s.remove("ConfigMap/added");
    assert_eq!(c.sync(&[]).keys("deleted"), ["ConfigMap/added"]);
    assert_eq!((c.helm_starts(), login(&c.s.cluster)), (0, first.clone()));

    let preview = c.run(&["--diff", "--set", "a=b"]).exits(1);
    let preview = preview.says("login: new on every render: data.token\n");
    assert!(!preview.mentions(&first.0), "{preview}");
    c.sync(&["--set", "a=b"])
        .shows("changed", "ConfigMap/state");
    let second = login(&c.s.cluster);
    assert!(second.0 == first.0 && second.1 != first.1);
    c.assert_kept(&["--set", "a=b"]);

    let mut rollback = c.s.subcommand(&["rollback", "--wait"]);
    run(c.programs.give(&mut rollback)).exits(0);
    assert_eq!((c.helm_starts(), login(&c.s.cluster)), (0, first));
}

#[test]
fn a_secret_in_another_namespace_is_kept() {
    let (c, other) = (ChartSet::shared(&[SHOW, RANDOM]), Scenario::shared());
    let flags = ["--set", &format!("secretNamespace={}", other.namespace)];
    c.sync(&flags);
    c.assert_kept(&flags);

    other.cluster.delete("Secret/login");
    let args = [&["--run-once", "--wait"], &flags[..]].concat();
    c.run(&args).exits(0).says("the chart is rendered again");

    assert!(other.cluster.exists("Secret/login"));
    c.assert_kept(&flags);
}

#[test]
fn without_a_history_the_random_values_are_read_from_the_cluster() {
    let reader = deployment("web").with(
        "/spec/template/metadata/annotations/roll",
        "{{ randAlpha 9 }}",
    );
    let first_only = format!(
        "{{{{ if .Release.IsInstall }}}}\n{}\n{{{{ end }}}}",
        config_map("first", "1")
    );
    let c = ChartSet::shared(&[SHOW, RANDOM, USER, &format!("{reader:#}"), &first_only]);

    for flags in [&["--history=0"][..], &["--history=0", "--set=a=b"]] {
        c.sync(flags);
        c.assert_settled(flags);
    }

    c.s.cluster
        .patch("Secret/login", json!({"data": {"token": "YQ=="}}));
    let run = c.run(&["--run-once", "--history=0", "--set=a=b"]).exits(0);
    run.says("the chart is rendered again");
    assert_ne!(login(&c.s.cluster).1, "YQ==");
}

#[test]
fn a_new_leader_takes_the_render_that_was_recorded() {
    let c = ChartSet::shared(&[SHOW, RANDOM]);
    let leader = c.pod(&["--leader-elect"]);
    leader.wait_until_idle();
    c.helm_starts();
    let standby = c.pod(&["--leader-elect"]);
    assert_eq!(c.helm_starts(), 0);
    c.s.write("sync.yaml", "{chart: {from: chart}, values: {a: b}}");
    eventually_eq("it is released", || c.s.revisions(), "1 ready, 2 ready*");
    standby.wait_for_log("reloaded the bundle");
    let second = login(&c.s.cluster);

    leader.stop();

    let shown = format!("ConfigMap/{}-app", c.s.name);
    c.s.cluster.delete(&shown);
    c.s.cluster.wait_for(&shown);
    standby.wait_until_idle();
    assert_eq!(c.s.revisions(), "1 ready, 2 ready*");
    assert_eq!(login(&c.s.cluster), second);
}

#[test]
fn a_pinned_chart_is_not_fetched_again_and_a_pod_follows_a_range() {
    let (c, f) = (ChartSet::shared(&[]), Folder::new());
    fs::remove_dir_all(c.s.folder().join("chart")).unwrap();
    let repository = charts::ChartRepository::open();
    f.write("app/templates/random.yaml", RANDOM);
    repository.add(&f.chart("app", "1.0.0"));
    let name = |version: &str| {
        let chart = json!({"from": repository.url(), "name": "app", "version": version});
        c.s.write("sync.yaml", json!({"chart": chart}).to_string());
    };
    name("1.0.0");
    c.sync(&[]);
    c.assert_kept(&[]);

    name("^1");
    c.sync(&[]);
    c.assert_settled(&[]);

    let _pod = c.pod(&[]);
    repository.add(&f.chart("app", "1.1.0"));
    let shown = || c.s.cluster.get(&format!("ConfigMap/{}-app", c.s.name));
    eventually("the new version is applied", || {
        shown()["data"]["version"] == "v1.1.0"
    });
}
