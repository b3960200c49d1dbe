//! A file that is lost or blank, a forgotten flag and two runs at once lose no password and no object.

use super::*;

fn login(c: &ChartSet) -> Value {
    c.s.cluster.get("Secret/login")["data"].clone()
}

#[test]
fn a_blank_template_holds_its_secret_and_blank_values_are_refused() {
    let c = ChartSet::shared(&[SHOW, RANDOM]);
    c.s.write("sync.yaml", "chart: {from: chart}\nvaluesFiles: [v.yaml]\n")
        .write("v.yaml", "a: b\n");
    c.sync(&[]);
    let first = login(&c);

    c.s.write("v.yaml", "");
    c.run(&["--run-once"]).exits(2).says("v.yaml");
    c.s.write("v.yaml", "a: b\n")
        .write("chart/templates/1.yaml", "");
    c.run(&["--run-once"]).exits(0).says("held Secret");

    assert_eq!(login(&c), first);
}

#[test]
fn a_blank_generator_file_and_a_lost_kustomization_change_nothing() {
    let c = ChartSet {
        s: Scenario::shared(),
        programs: Programs::new(),
    };
    let generator = "{name: login, envs: [a.env], options: {disableNameSuffixHash: true}}";
    let kustomization = format!("resources: [a.yaml]\nsecretGenerator: [{generator}]\n");
    c.s.write("kustomization.yaml", kustomization)
        .write("a.env", "key=value\n");
    c.s.write("a.yaml", config_map("a", "1").to_string());
    c.sync(&[]);
    let first = login(&c);

    c.s.write("a.env", "");
    c.run(&["--run-once"]).exits(2).says("a.env");
    fs::remove_file(c.s.folder().join("kustomization.yaml")).unwrap();
    c.run(&["--run-once"])
        .exits(2)
        .says("has lost its kustomization.yaml");
    assert_eq!(login(&c), first);

    c.sync(&["--allow-prune", "empty"])
        .shows("deleted", "Secret/login");
    c.s.assert_settled();
}

#[test]
fn a_run_that_another_overtook_during_its_render_writes_nothing() {
    let (c, gate) = (ChartSet::shared(&[SHOW, RANDOM]), temp_dir());
    let (slow, helm) = (Programs::new(), tools::path("helm"));
    let [rendered, go] = ["rendered", "go"].map(|name| gate.path().join(name));
    let (helm, mark, signal) = (helm.display(), rendered.display(), go.display());
    slow.replace(
        "helm",
        &format!(
            "'{helm}' \"$@\" && touch '{mark}' && until test -e '{signal}'; do sleep 0.05; done"
        ),
    );
    let late = Process::spawn(slow.give(&mut c.s.command(&["--run-once", "--wait"])));
    eventually("it has rendered", || rendered.exists());
    c.sync(&[]);
    let first = login(&c);

    fs::write(go, "").unwrap();

    late.wait().exits(1).says("run this again");
    assert_eq!(login(&c), first);
}

#[test]
fn a_takeover_without_its_flag_does_not_spoil_the_next() {
    let c = ChartSet::shared(&[SHOW, RANDOM]);
    let mut install = charts::helm(&["install", &c.s.name, "-n", &c.s.namespace, "--set", "a=b"]);
    install.arg(c.s.folder().join("chart")).arg("--kubeconfig");
    run(install.arg(c.s.identity.kubeconfig())).exits(0);
    let first = login(&c);

    c.run(&["--run-once"]).exits(1).says("conflict");
    c.sync(&["--take-ownership", "helm", "--set", "a=b"]);

    assert_eq!(login(&c), first);
}

#[test]
fn an_object_that_was_refused_for_a_lookup_is_rendered_again() {
    let template = r#"
{{- $found := lookup "v1" "ConfigMap" .Release.Namespace "port" }}
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: {{ dig "data" "key" "0" $found }} }]}
"#;
    let c = ChartSet::shared(&[SHOW, template]);
    c.run(&["--run-once"]).exits(1);

    c.s.cluster.apply(config_map("port", "80"));

    c.sync(&[]).shows("created", "Service/web");
}

#[test]
fn what_an_uninstall_has_left_does_not_stop_an_install() {
    let upgrade = r#"
{{- if and .Release.IsUpgrade (not (lookup "v1" "Secret" .Release.Namespace "login")) }}
{{- fail "an upgrade needs the password" }}
{{- end }}
"#;
    let left = config_map("left", "1");
    let c = ChartSet::shared(&[RANDOM, upgrade, &format!("{left:#}")]);
    c.s.cluster.create(left);

    c.sync(&[]).shows("created", "Secret/login");

    c.assert_kept(&[]);
}

#[test]
fn a_pod_follows_a_remote_base() {
    let base = |value| config_map("a", value).to_string();
    let repository = GitRepository::with(&[
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", &base("1")),
    ]);
    let server = GitServer::start();
    let url = server.serve("fleet", &repository).replace("git+", "");
    let c = ChartSet {
        s: Scenario::shared(),
        programs: Programs::new(),
    };
    c.s.write("kustomization.yaml", format!("resources: ['{url}//base']"));
    let pod = c.pod(&["--git-ca", &server.ca_file()]);
    pod.wait_until_idle();

    repository.write("base/a.yaml", base("2")).commit();

    eventually("the base's commit has arrived", || {
        c.s.cluster.get("ConfigMap/a")["data"]["key"] == "2"
    });
}
