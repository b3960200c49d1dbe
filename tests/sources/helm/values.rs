//! What a chart is given, and what is shown of its output.

use base64::prelude::*;

use super::*;

#[track_caller]
fn values(printed: Run) -> Value {
    let all = objects(printed);
    let shown = all.iter().find(|it| it.name() == "web-app").unwrap();
    serde_json::from_str(shown.text("/data/values")).unwrap()
}

#[test]
fn later_values_win_and_translations_apply_to_the_output() {
    let f = Folder::new();
    f.chart("set/app", "1.0.0");
    let settings = r#"
chart: {from: app}
valuesFiles: [one.yaml, more/two.yaml]
values: {d: own, e: own, f: own}
translations:
  ConfigMap/web-app: [{path: $.data.added, template: "{{ b }} {{ f }}"}]
"#;
    f.write("set/sync.yaml", settings)
        .write("set/app/values.yaml", "{a: chart, b: chart, gone: chart}")
        .write("set/one.yaml", "{b: one, c: one, gone: null}")
        .write("set/more/two.yaml", "c: two\n---\nd: two\n---\n")
        .write("set/beside.json", config_map("beside", "1").to_string())
        .write(
            "given.yaml",
            r#"{e: given, f: given, odd: "\x7f\x85 \u2028"}"#,
        );
    let print = || f.print("set", &["--values", "given.yaml", "--set", "f=set"]);

    let expected = json!({
        "a": "chart", "b": "one", "c": "two", "d": "own", "e": "given", "f": "set", "odd": "\x7f\u{85} \u{2028}",
    });
    assert_eq!(values(print()), expected);
    let [beside, shown] = &objects(print())[..] else {
        panic!("{}", print())
    };
    assert_eq!(
        (beside.name(), shown.text("/data/added")),
        ("beside", "one set")
    );
}

#[test]
fn a_plain_bundle_takes_values_files() {
    let f = Folder::new();
    let settings = "valuesFiles: [values.yaml, blank.yaml]\n\
        translations: {ConfigMap/a: [{path: $.data.key, template: '{{ size }}'}]}";
    f.write("sync.yaml", settings)
        .write("values.yaml", "size: large")
        .write("blank.yaml", "")
        .write("a.json", config_map("a", "small").to_string());

    let printed = run(f.command(&["--print-db", "-f", "."]).env("PATH", ""));

    let printed = printed.says("blank.yaml is empty");
    assert_eq!(objects(printed)[0].text("/data/key"), "large");
}

#[test]
fn numbers_and_the_stand_ins_for_a_cluster_reach_the_chart_as_under_helm() {
    let f = Folder::new();
    f.chart("app", "1.0.0");
    let template = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {key:
        "{{ .Values.file }} {{ .Values.set }} {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "a.test/v1" }}"}}"#;
    f.write("app/templates/show.yaml", template)
        .write("given.yaml", "file: 10000000");
    let flags = [
        "--values=given.yaml",
        "--set=set=10000000",
        "--kube-version=1.29.4",
        "--api-versions=b.test/v1,a.test/v1",
    ];
    let mut real = charts::helm(&["template", "app"]);

    let ours = objects(f.print("app", &flags));

    assert_eq!(
        ours,
        [yaml(
            &run(real.args(flags).current_dir(&f.0)).exits(0).stdout
        )]
    );
    assert!(
        ours[0]
            .text("/data/key")
            .ends_with(" 10000000 v1.29.4 true")
    );
    let joined = f.print("app", &["--set", "a=1,b=2"]).exits(0);
    joined.says("--set number 1 is one text here");
}

#[test]
fn integers_reach_subcharts_as_under_helm() {
    let f = Folder::new();
    let show = config_map(
        "{{ .Chart.Name }}",
        "{{ .Values.global }} {{ .Values.own }}",
    );
    for folder in ["app", "app/charts/sub", "app/charts/sub/charts/leaf"] {
        f.chart(folder, "1.0.0");
        f.write(
            &format!("{folder}/templates/show.yaml"),
            format!("{show:#}"),
        );
    }
    f.write("app/values.yaml", "global: {tag: stable}");

    for sets in [
        "global.a=1234567 sub.leaf.own=9007199254740993",
        "sub.global.a=1234567 sub.global.tag=123",
        "global.a=1234567 sub.global.a.b=x",
        "global.n.a=1234567 sub.global.n=x",
    ] {
        let flags = Vec::from_iter(sets.split(' ').flat_map(|it| ["--set", it]));
        let mut real = charts::helm(&["template", "app"]);
        let mut theirs = objects(run(real.args(&flags).current_dir(&f.0)));
        theirs.sort_by_key(Value::key);
        assert_eq!(objects(f.print("app", &flags)), theirs, "{sets}");
    }

    f.write("app/.helmignore", "templates/*/");
    f.print("app", &["--set=a=1"]).exits(2).says(".helmignore");
}

#[test]
fn a_render_that_cannot_be_repeated_has_no_hash() {
    let f = Folder::new();
    f.chart("app", "1.0.0");
    let hash = || f.run(&["--hash", "-f", "app"]);
    assert_eq!(hash().exits(0).stdout, hash().stdout);

    f.write("app/templates/more.yaml", RANDOM);
    hash()
        .exits(2)
        .says("login: new on every render: data.password, data.token");

    for time in ["now | unixEpoch", "now | date `2006-01-02`"] {
        let manifest = config_map("stamp", &format!("{{{{ {time} }}}}"));
        f.write("app/templates/more.yaml", format!("{manifest:#}"));
        hash().exits(2).says("stamp: new on every render: data.key");
    }
}

#[test]
fn decrypted_values_stay_masked_in_the_output_and_in_helms_errors() {
    const PLAIN: &str = "correct-horse-battery";
    let (f, key, programs) = (Folder::new(), AgeKey::new(), Programs::new());
    f.chart("set/app", "1.0.0");
    let encrypted = key.encrypt("a.yaml", format!("db: {{password: {PLAIN}}}"), &[]);
    f.write("set/secrets.sops.yaml", encrypted).write(
        "set/sync.yaml",
        "{chart: {from: app}, valuesFiles: [secrets.sops.yaml]}",
    );
    let in_map = |name: &str, text: &str| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{key: {text}}}}}"
        )
    };
    let print = |flags: &[&str]| {
        let mut command = f.command(&["--print-db", "-f", "set", "--age-key-file", &key.path]);
        run(programs.give(command.args(flags)))
    };
    let spellings = [
        PLAIN.into(),
        BASE64_STANDARD.encode(PLAIN),
        BASE64_STANDARD.encode(format!("a:{PLAIN}")),
    ];

    for (template, code) in [
        (in_map("a", "{{ .Values.db.password | b64enc }}"), 0),
        (
            in_map("a", "{{ print `a:` .Values.db.password | b64enc }}"),
            0,
        ),
        (in_map("a", "'db://a:{{ .Values.db.password }}@host'"), 0),
        (in_map("a", "*{{ .Values.db.password }}"), 2),
        (in_map("'{{ .Values.db.password }}/'", "a"), 2),
        ("{{ fail .Values.db.password }}".into(), 2),
        (
            "{{ fail (print `a:` .Values.db.password | b64enc) }}".into(),
            2,
        ),
    ] {
        f.write("set/app/templates/more.yaml", &template);
        let printed = print(&[]).exits(code);
        assert!(
            !spellings.iter().any(|it| printed.mentions(it)),
            "{template}\n{printed}"
        );
    }
    f.write("set/app/templates/more.yaml", "");
    assert_eq!(values(print(&["--show-secrets"]))["db"]["password"], PLAIN);
    assert!(!programs.take_starts().concat().contains(PLAIN));
    assert_eq!(fs::read_dir(programs.scratch()).unwrap().count(), 0);
}
