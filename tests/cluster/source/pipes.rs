//! Input from the real Helm and Kustomize, and objects that Helm installed.

use crate::harness::*;

fn render(s: &Scenario, tool: &str, args: &[&str]) -> String {
    run(s.plane.admin.tool(tool).args(args).arg(s.folder()))
        .exits(0)
        .stdout
}

fn pipe(s: &Scenario, manifests: &str, args: &[&str]) -> Run {
    let mut command = sync(&[
        "--name",
        &s.name,
        "-n",
        &s.namespace,
        "-f",
        "-",
        "--run-once",
        "-o",
        "json",
    ]);
    run_with_input(
        command
            .args(args)
            .arg("--kubeconfig")
            .arg(s.identity.kubeconfig()),
        manifests,
    )
}

fn write_chart(s: &Scenario) {
    s.write("Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
        .write("values.yaml", "extra: true");
    s.write(
        "templates/settings.yaml",
        config_map("settings", "{{ .Release.Name }}").to_string(),
    );
    s.write(
        "templates/extra.yaml",
        format!(
            "{{{{ if .Values.extra }}}}\n{}\n{{{{ end }}}}",
            service("extra")
        ),
    );
}

#[test]
fn a_rendered_chart_syncs_and_prunes_without_its_test_hooks() {
    let s = Scenario::shared();
    write_chart(&s);
    s.write(
        "templates/hook.yaml",
        secret("seed", "1")
            .annotated("helm.sh/hook", "pre-install")
            .to_string(),
    );
    s.write(
        "templates/test.yaml",
        pod("smoke").annotated("helm.sh/hook", "test").to_string(),
    );

    let pass = pipe(&s, &render(&s, "helm", &["template", "web"]), &[]).exits(0);

    assert_eq!(
        pass.report().keys("created"),
        ["ConfigMap/settings", "Secret/seed", "Service/extra"]
    );
    pass.says("test hooks are left out: Pod/smoke");
    assert_eq!(s.cluster.get("ConfigMap/settings").text("/data/key"), "web");
    assert!(!s.cluster.exists("Pod/smoke"));

    let smaller = render(&s, "helm", &["template", "web", "--set", "extra=false"]);
    assert_eq!(
        pipe(&s, &smaller, &[]).exits(0).report().keys("deleted"),
        ["Service/extra"]
    );
    let audit = s.audit();
    pipe(&s, &smaller, &[]).exits(0);
    audit.assert_no_writes();
}

#[test]
fn a_helm_release_moves_over_without_losing_its_objects() {
    let s = Scenario::shared();
    write_chart(&s);
    render(&s, "helm", &["install", "web", "-n", &s.namespace]);
    let before = s.cluster.get("ConfigMap/settings");
    let manifests =
        run(s
            .plane
            .admin
            .tool("helm")
            .args(["get", "manifest", "web", "-n", &s.namespace]))
        .exits(0)
        .stdout;
    pipe(&s, &manifests, &[])
        .exits(1)
        .says("--take-ownership helm");

    pipe(&s, &manifests, &["--take-ownership", "helm"]).exits(0);
    s.kubectl(&["delete", "secret", "-l", "owner=helm,name=web"]);

    assert_eq!(s.cluster.get("ConfigMap/settings").uid(), before.uid());
    let audit = s.audit();
    pipe(&s, &manifests, &[]).exits(0);
    audit.assert_no_writes();
}

#[test]
fn a_built_kustomization_syncs_and_its_old_generated_config_goes() {
    let s = Scenario::shared();
    s.write("web.yaml", deployment_using("web", "settings").to_string());
    let build = |colour: &str| {
        let generator = json!({"name": "settings", "literals": [format!("colour={colour}")]});
        s.write(
            "kustomization.yaml",
            json!({"resources": ["web.yaml"], "configMapGenerator": [generator]}).to_string(),
        );
        render(&s, "kustomize", &["build"])
    };
    let used = || {
        s.cluster
            .get("Deployment.apps/web")
            .text(&format!("{CONTAINER}/envFrom/0/configMapRef/name"))
            .to_owned()
    };
    pipe(&s, &build("red"), &["--wait"]).exits(0);
    let old = format!("ConfigMap/{}", used());

    pipe(&s, &build("blue"), &["--wait"])
        .exits(0)
        .report()
        .shows("changed", "Deployment.apps/web")
        .shows("deleted", &old);

    assert!(!s.cluster.exists(&old));
    assert_eq!(
        s.cluster
            .get(&format!("ConfigMap/{}", used()))
            .text("/data/colour"),
        "blue"
    );
}

#[test]
fn a_renderer_that_fails_deletes_nothing() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1")).sync();

    pipe(&s, "", &[]).exits(2).says("the bundle is empty");

    s.assert_settled();
}

#[test]
fn delete_and_rollback_hooks_are_in_the_database_but_are_not_applied() {
    let s = Scenario::shared();
    s.add_all([
        config_map("settings", "1"),
        job("uninstall").annotated("helm.sh/hook", "pre-delete"),
        job("undo").annotated("helm.sh/hook", "post-rollback,test"),
        job("clean").annotated("argocd.argoproj.io/hook", "PostDelete"),
    ]);

    let report = s.sync_with(&["--wait"]);

    report.explains("skipped", "Job.batch/uninstall", "pre-delete");
    assert_eq!(report.keys("created"), ["ConfigMap/settings"]);
    assert!(s.cluster.list("Job.batch").is_empty());
    s.run(&["--print-db"]).exits(0).says("name: uninstall");
    s.assert_settled();
}

#[test]
fn an_empty_pipe_among_the_inputs_holds_every_orphan() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1"));
    let with_pipe = |flags: &[&str], input: &str| {
        let flags = [&["--run-once", "-o", "json"], flags].concat();
        let command = s.command(&flags);
        // Through `cat`, so that /dev/stdin is a pipe as it is with `<(...)`.
        let mut shell = process::isolated("sh");
        shell.args(["-c", r#"cat | "$0" "$@""#]);
        shell.arg(command.get_program()).args(command.get_args());
        run_with_input(&mut shell, input).exits(0).report()
    };
    with_pipe(&["-f", "-"], &secret("password", "1").to_string());

    for (flags, input) in [
        (["-f", "-"], ""),
        (["-f", "/dev/stdin"], "\n"),
        (["-f", "-"], "{apiVersion: v1, kind: List, items: []}"),
    ] {
        with_pipe(&flags, input).explains("held", "Secret/password", "--allow-prune empty");
        assert!(s.cluster.exists("Secret/password"));
    }

    with_pipe(&["-f", "-", "--allow-prune", "empty"], "").shows("deleted", "Secret/password");
}

#[test]
fn a_blank_file_holds_orphaned_secrets_and_restarts_nothing() {
    let s = Scenario::shared();
    let decrypted = format!(
        "{}\n---\n{}",
        secret("password", "1"),
        config_map("old", "1")
    );
    let web = deployment("web").with("/spec/replicas", 0).with(
        &format!("{CONTAINER}/envFrom"),
        [json!({"secretRef": {"name": "password"}})],
    );
    s.add(web).write("decrypted.yaml", &decrypted).sync();

    for blank in ["", "\n"] {
        let report = s.write("decrypted.yaml", blank).sync();

        report.explains("held", "Secret/password", "decrypted.yaml is empty");
        assert!(s.cluster.exists("Secret/password"));
        assert!(!s.cluster.exists("ConfigMap/old"));
    }
    s.write("decrypted.yaml", &decrypted).sync();
    assert_eq!(
        s.cluster.get("Deployment.apps/web")["metadata"]["generation"],
        1
    );

    s.write("decrypted.yaml", "")
        .add(deployment("web").with("/spec/replicas", 0));
    s.sync_with(&["--allow-prune", "empty"])
        .shows("deleted", "Secret/password");
}

#[test]
fn a_blank_values_file_is_refused_only_if_values_go_into_a_secret() {
    let (s, folder) = (Scenario::shared(), temp_dir());
    let values = folder.path().join("values.yaml");
    std::fs::write(&values, "").unwrap();
    let flags = ["--values", values.to_str().unwrap()];
    s.add(secret("login", "real")).sync_with(&flags);
    let translations =
        json!({"Secret/login": [{"path": "$.stringData.key", "template": "{{ password }}"}]});
    let settings = json!({"values": {"password": "default"}, "translations": translations});
    let audit = s.audit();

    let run = s.write("sync.yaml", settings.to_string()).try_sync(&flags);

    run.exits(2).says("values.yaml are an empty pipe or file");
    audit.assert_no_writes();
}

#[test]
fn local_config_alone_is_an_empty_bundle() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1")).sync();
    let local = config_map("setters", "1")
        .with("/data/replicas", 3)
        .annotated("config.kubernetes.io/local-config", "true");
    let unnamed = local.clone().without("/metadata/name");

    let run = pipe(&s, &format!("{local}\n---\n{unnamed}"), &[]);

    run.exits(2).says("the bundle is empty");
    s.assert_settled();
}

#[test]
fn an_empty_pipe_of_values_writes_nothing() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1"));
    let audit = s.audit();

    let run = run_with_input(&mut s.command(&["--run-once", "--values", "-"]), "\n");

    run.exits(2).says("<stdin> are an empty pipe");
    audit.assert_no_writes();
}
