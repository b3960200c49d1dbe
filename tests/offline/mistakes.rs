use crate::folder::{Folder, THING, named};
use crate::harness::{AgeKey, crd};

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";

#[test]
fn all_problems_are_reported_together_each_with_its_place() {
    let folder = Folder::of(format!(
        "x: \"\\q\"\n---\nkind: Thing\n---\n{}",
        named("b, labels: {version: 1.2}")
    ))
    .with(
        "b.yaml",
        "kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: p}}\n- 7\n",
    )
    .with("sync.yaml", "name: x\nvalue: {}\n");
    let run = folder
        .refused()
        .says("a.yaml:1: not valid YAML")
        .says("a.yaml:3: `apiVersion` is missing");
    let run =
        run.says("a.yaml:5: Thing.example.test/b: metadata.labels.version is a number, not text; put it in quotes");
    run.says("b.yaml:4: this is a number, not a manifest")
        .says("sync.yaml:2: unknown field `value`");
}

#[test]
fn two_manifests_with_one_key_are_both_named() {
    let folder = Folder::of(THING).with(
        "b.yaml",
        format!("# other version\n{}", THING.replace("/v1", "/v2")),
    );
    folder
        .refused()
        .says("b.yaml:2: Thing.example.test/a: is also defined at ./a.yaml:1");
}

#[test]
fn a_repeated_key_gets_a_warning_but_an_overridden_merge_does_not() {
    let run = Folder::of(format!(
        "{THING}a: &a {{k: 1}}\nb: {{<<: *a, k: 2}}\nc: 1\nc: 2\n"
    ))
    .print(&[])
    .exits(0);
    assert_eq!(
        run.says("a.yaml:7: the key \"c\" is repeated")
            .stderr
            .lines()
            .count(),
        1
    );
}

#[test]
fn a_repeated_port_or_an_overridden_env_entry_that_is_still_needed_is_refused() {
    let pod = |container: &str| {
        let head = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: d}";
        Folder::of(format!(
            "{head}\nspec: {{template: {{spec: {{containers: [{container}]}}}}}}"
        ))
    };
    let place = "a.yaml:1: Deployment.apps/d: spec.template.spec.containers[0]";
    pod("{env: [{name: A, value: a}, {name: A, value: $(A)b}]}")
        .refused()
        .says(&format!("{place}.env repeats A"));
    let ports = |protocol| {
        pod(&format!(
            "{{ports: [{{containerPort: 53}}, {{containerPort: 53, protocol: {protocol}}}]}}"
        ))
    };
    ports("TCP")
        .refused()
        .says(&format!("{place}.ports repeats 53/TCP"));
    ports("UDP").print(&[]).exits(0);
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: s}\nspec: {ports: [{port: 80}, {port: 80}]}";
    Folder::of(service)
        .refused()
        .says("Service/s: spec.ports repeats 80/TCP");
}

#[test]
fn a_malformed_secret_is_explained_without_its_value() {
    for (body, cause) in [
        (
            "stringData: {pin: 8675309}",
            "Secret/s: stringData.pin is a number",
        ),
        ("stringData: {pin: [x8675309]}", "stringData.pin is a list"),
        (
            "stringData:\n  pin:8675309",
            "stringData is text, not a map",
        ),
        (
            "stringData: {pin:8675309}",
            "a.yaml:4: a key between { and } has no value",
        ),
        ("stringData: {pin: x,8675309}", "a.yaml:4: a key between"),
        ("data: {pin: eA==,8675309: }", "a.yaml:4: a key between"),
        (
            "x: &x {pin: x,8675309}\nstringData: *x",
            "a.yaml:4: a key between",
        ),
        (
            "stringData:\n  pin=8675309:",
            "a key of stringData that starts with \"pin\"",
        ),
        (
            "stringData: {my pin: x8675309}",
            "the key \"my pin\" of stringData",
        ),
        (
            "stringData: {..pin: x8675309}",
            "the key \"..pin\" of stringData",
        ),
        ("data: {pin: x8675309x}", "data.pin is not valid base64"),
        ("stringData:\n  pin: *8675309", "a.yaml:5: not valid YAML"),
        ("stringData:\n  pin: \"8675309", "a.yaml:5: not valid YAML"),
        (
            "kind: secret\nstringData: {pin: x8675309}",
            "write kind: Secret",
        ),
        ("stringData:\n  pin: !!bool 8675309", "does not fit its tag"),
    ] {
        let run = Folder::of(format!("{SECRET}{body}")).refused().says(cause);
        assert!(!run.mentions("8675309"), "{run}");
    }
}

#[test]
fn a_faulty_translation_or_set_is_explained_without_its_value() {
    let rule =
        |rule| format!("values: {{pin: x8675309}}\ntranslations:\n  Secret/s:\n  - {rule}\n");
    for (settings, set, cause) in [
        (
            rule("{path: $.stringData.a, template: '{{ pin | int }}'}"),
            "a=1",
            "sync.yaml:4: Secret/s: invalid operation",
        ),
        (
            rule("{path: $.stringData.a, template: '8675309{{ nope }}'}"),
            "a=1",
            "undefined",
        ),
        (
            rule("{path: $.stringData.a, template: '{{ \"8675309 }}'}"),
            "a=1",
            "syntax error",
        ),
        (
            rule("{path: $.stringData.a, nestedPath: $.a, value: pin}"),
            "a=1",
            "line 1 of the nested document",
        ),
        (rule("x8675309"), "a=1", "expected a map with `path`"),
        (
            rule("{path: $.stringData.a, value: pin}"),
            "pin=8675309",
            "stringData.a is a number",
        ),
        (
            String::new(),
            "pin:8675309",
            "--set number 1: there is no `=`",
        ),
    ] {
        let folder = Folder::of(format!("{SECRET}stringData: {{a: '[8675309'}}"))
            .with("sync.yaml", settings);
        let run = folder.print(&["--set", set]).exits(2).says(cause);
        assert!(!run.mentions("8675309"), "{run}");
    }
}

#[test]
fn a_directive_that_would_do_nothing_is_refused() {
    Folder::of(named("a, labels: {syncpod.dev/apply: maybe}"))
        .refused()
        .says("write \"true\" or \"false\"");
    Folder::of(named("a, annotations: {syncpod.dev/ignore: spec.x}"))
        .refused()
        .says("starts with $");
    let secret = SECRET.replace(
        "name: s",
        "name: s, annotations: {syncpod.dev/ignore: $.stringData.a}",
    );
    Folder::of(secret).refused().says("write $.data instead");
}

#[test]
fn an_empty_file_gets_a_warning() {
    for name in ["b.yaml", "sync.yaml", "values.yaml"] {
        Folder::of(THING)
            .with("values.yaml", "# none")
            .with(name, "")
            .print(&["--values", "values.yaml"])
            .exits(0)
            .says(&format!("{name} is empty"));
    }
}

#[test]
fn a_value_that_a_comma_has_cut_is_refused_in_values_too() {
    for (name, text) in [
        ("v.txt", "{pin: x,8675309}"),
        ("sync.yaml", "values: {pin: x,8675309}"),
    ] {
        let folder = Folder::of(THING).with("v.txt", "{}").with(name, text);
        let run = folder.print(&["--values", "v.txt"]).exits(2);
        let run = run.says(&format!("{name}:1: a key between"));
        assert!(!run.mentions("8675309"), "{run}");
    }
    let meant =
        format!("{SECRET}stringData: {{a: null, b: ''}}\ndata:\n  c:\n---\n{THING}data: {{a, b}}");
    Folder::of(meant)
        .with("v.txt", "{a: ~}")
        .print(&["--values", "v.txt"])
        .exits(0);
}

fn manifest(api_version: &str, kind: &str, metadata: &str) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{{metadata}}}\n")
}

#[test]
fn a_name_that_no_server_takes_and_a_near_miss_of_a_kind_are_refused() {
    let long = |length| format!("name: {}", "a".repeat(length));
    let hook = "annotations: {helm.sh/hook: pre-install}";
    for (api_version, kind, metadata, cause) in [
        (
            "v1",
            "ConfigMap",
            "name: a, namespace: '${NAMESPACE}'",
            "ConfigMap: metadata.namespace may not be \"${NAMESPACE}\"; render",
        ),
        (
            "example.test/v1",
            "Thing",
            "name: a, namespace: a.b",
            "metadata.namespace may not be",
        ),
        (
            "apps/v1",
            "Deployment",
            "name: '{{ .Release.Name }}'",
            "render the template",
        ),
        (
            "example.test/v1",
            "Thing",
            "name: $(NAME)",
            "render the template",
        ),
        ("v1", "Secret", "name: My_Secret", "lower-case"),
        ("v1", "Service", "name: a.b", "up to 63"),
        ("batch/v1", "Job", &long(64), "up to 63"),
        ("batch/v1", "CronJob", &long(53), "up to 52"),
        (
            "batch/v1",
            "Job",
            &format!("generateName: Seed-, {hook}"),
            "metadata.generateName may not be",
        ),
        (
            "v1",
            "Pod",
            "name: a, labels: {Example.test/a: b}",
            "the key \"Example.test/a\" of metadata.labels",
        ),
        (
            "v1",
            "Pod",
            "name: a, annotations: {a/b/c: d}",
            "the key \"a/b/c\" of metadata.annotations",
        ),
        (
            "apps/v1",
            "STATEFULSET",
            "name: a",
            "write kind: StatefulSet",
        ),
        ("v1", "Deployment", "name: a", "of the group apps"),
    ] {
        let run = Folder::of(manifest(api_version, kind, metadata)).refused();
        run.says("a.yaml:1: ").says(cause);
    }
    let definition = crd("example.test", "Thing").to_string();
    let folder = Folder::of(named("a:b")).with("crd.json", definition);
    folder
        .refused()
        .says("a.yaml:1: Thing.example.test: metadata.name may not be \"a:b\"");
}

#[test]
fn an_odd_name_that_a_server_takes_is_loaded() {
    let rbac = "rbac.authorization.k8s.io/v1";
    for (api_version, kind, metadata) in [
        (
            rbac,
            "ClusterRole",
            "name: 'system:Foo_bar', namespace: '${IGNORED}'",
        ),
        ("image.openshift.io/v1", "ImageStreamTag", "name: 'app:1.2'"),
        ("user.openshift.io/v1", "Group", "name: Night Shift"),
        ("apiregistration.k8s.io/v1", "APIService", "name: v1."),
        ("v1", "Pod", "name: a.b, annotations: {Example.test/A_b: c}"),
        (
            "batch/v1",
            "Job",
            "generateName: seed-, annotations: {helm.sh/hook: pre-install}",
        ),
        ("scheduling.k8s.io/v1", "KindOfTheFuture", "name: a"),
    ] {
        let run = Folder::of(manifest(api_version, kind, metadata)).print(&[]);
        assert_eq!(run.exits(0).stderr, "");
    }
    let role = Folder::of(manifest(rbac, "Role", "name: '${APP}'"));
    role.print(&[]).exits(0).says("its name holds a variable");
}

#[test]
fn no_message_quotes_a_decrypted_value() {
    let key = AgeKey::new();
    let annotated = |annotation: &str| named(&format!("a, annotations: {{{annotation}}}"));
    let translated = |path: &str| {
        format!(
            "translations:\n  Thing.example.test/a:\n  - {{path: \"{path}\", template: 'a/{{{{ pin }}}}'}}\n"
        )
    };
    let depends_on = "$.metadata.annotations['syncpod.dev/depends-on']";
    for (encrypted, text, settings, cause) in [
        (
            "a.yaml",
            annotated("syncpod.dev/depends-on: Secret/sesame"),
            String::new(),
            "it depends on",
        ),
        (
            "a.yaml",
            annotated("syncpod.dev/depends-on: 'Secret/a,sesame'"),
            String::new(),
            "which is no key",
        ),
        (
            "a.yaml",
            annotated("config.kubernetes.io/depends-on: apps/Deployment/sesame"),
            String::new(),
            "it depends on",
        ),
        ("a.yaml", named("sesame/a"), String::new(), "metadata.name"),
        (
            "a.yaml",
            named("a, namespace: sesame_a"),
            String::new(),
            "metadata.namespace",
        ),
        (
            "v.yaml",
            "pin: sesame".into(),
            translated("$.metadata.name"),
            "metadata.name",
        ),
        (
            "v.yaml",
            "pin: sesame".into(),
            translated(depends_on),
            "it depends on",
        ),
        (
            "sync.yaml",
            "name: sesame_a".into(),
            String::new(),
            "the set's name",
        ),
    ] {
        let folder = Folder::new()
            .with("b/a.yaml", annotated("a: b"))
            .with("b/sync.yaml", format!("name: a\n{settings}"))
            .with("v.yaml", "{}");
        let path = format!(
            "{}{encrypted}",
            if encrypted == "v.yaml" { "" } else { "b/" }
        );
        let folder = folder.with(&path, key.encrypt("a.yaml", text, &[]));
        let flags = [
            "-f",
            "b",
            "--values",
            "v.yaml",
            "--print-rbac",
            "--age-key-file",
            &key.path,
        ];
        let run = folder.sync(&flags).exits(2).says(cause);
        assert!(!run.mentions("sesame"), "{run}");
    }
}
