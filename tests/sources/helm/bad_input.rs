//! Charts and settings that are refused.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_mistake_in_the_settings_is_named() {
    let f = Folder::new();
    f.chart("source/app", "1.0.0");
    f.chart("outside", "1.0.0");
    f.write("outside.yaml", "a: 1").write(
        "source/cut.tgz",
        &charts::package(&f.path("outside"))[..200],
    );
    let repository = |rest: &str| format!("chart: {{from: 'https://127.0.0.1:1', {rest}}}");

    for (settings, expected) in [
        ("chart:\n\tfrom: app".into(), "sync.yaml:2"),
        ("chart:".into(), "sync.yaml:1"),
        ("chart: {form: app}".into(), "form"),
        ("chart: {from: gone}".into(), "does not exist"),
        ("chart: {from: cut.tgz}".into(), "is cut off"),
        ("chart: {from: ../outside}".into(), "outside"),
        (
            "chart: {from: app, version: 1.0.0}".into(),
            "give only `from`",
        ),
        (
            "{chart: {from: app}, valuesFiles: [gone.yaml]}".into(),
            "gone.yaml",
        ),
        (
            "{chart: {from: app}, valuesFiles: [../outside.yaml]}".into(),
            "outside",
        ),
        (repository("version: 1.0.0"), "give `name` too"),
        (repository("name: --help"), "starts with a dash"),
        ("name: web".into(), "this is a Helm chart"),
    ] {
        f.write("source/sync.yaml", &settings);
        f.print("source//.", &[]).exits(2).says(expected);
    }
}

#[test]
fn a_chart_that_helm_refuses_gives_its_reason() {
    let schema = r#"{"properties": {"size": {"type": "integer"}}}"#;
    let needs = metadata("app", "1.0.0") + "dependencies: [{name: db, version: 1.0.0}]";
    for (file, content, expected) in [
        ("values.schema.json", schema, "size"),
        (
            "values.schema.json",
            r#"{"$ref": "other.json"}"#,
            "outside the chart",
        ),
        (
            "templates/a.yaml",
            "{{ required `give a host` .Values.host }}",
            "give a host",
        ),
        ("templates/a.yaml", "{{ end }}", "templates/a.yaml:1"),
        ("Chart.yaml", &needs, "missing in charts/"),
    ] {
        let f = Folder::new();
        f.chart("app", "1.0.0");
        f.write(&format!("app/{file}"), content);
        f.print("app", &["--set", "size=large"])
            .exits(2)
            .says("app")
            .says(expected);
    }
}

#[test]
fn a_link_may_not_leave_the_source() {
    const PRIVATE: &str = "not-for-the-chart";
    let f = Folder::new();
    f.chart("source/app", "1.0.0");
    let reader = config_map("a", "{{ .Files.Get `link` }}{{ .Files.Get `link/file` }}");
    f.write("source/app/templates/show.yaml", format!("{reader:#}"))
        .write("source/file", "inside")
        .write("outside/file", PRIVATE);
    let print_through = |target: &Path| {
        let link = f.path("source/app/link");
        let _ = fs::remove_file(&link);
        symlink(target, link).unwrap();
        f.print("source//app", &[])
    };

    assert_eq!(
        objects(print_through("../file".as_ref()))[0].text("/data/key"),
        "inside"
    );
    for target in [
        "../../outside/file".into(),
        "../../outside".into(),
        f.path("outside/file"),
    ] {
        let refused = print_through(&target).exits(2).says("link");
        assert!(!refused.mentions(PRIVATE), "{refused}");
    }
    print_through(".".as_ref()).exits(2);
}

#[test]
fn a_missing_or_broken_helm_changes_nothing() {
    let c = ChartSet::shared(&[SHOW]);
    c.sync(&[]);
    let (audit, change) = (c.s.audit(), ["--run-once", "--set", "a=b"]);

    c.programs
        .replace("helm", "echo 'kind: ConfigMap'; kill -9 $$");
    c.run(&change).exits(2).says("helm was killed");
    c.programs.remove("helm");
    c.run(&change).exits(2).says("helm is needed");

    audit.assert_no_writes();
    c.assert_kept(&[]);
}
