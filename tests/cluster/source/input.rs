//! What is written in a manifest is what the cluster gets.

use crate::harness::*;

/// Text that JSON takes as it is, and that go-yaml alters or refuses.
const AWKWARD: [&str; 8] = [
    "a \u{2028} b",
    "a \u{2029} b",
    "a\u{85}b",
    "a\x7fb",
    "a\u{80}\u{9f}b",
    "\u{feff}a",
    "a\u{fffe}\u{ffff}",
    "\0\x1b\r\n\t😀",
];

#[test]
fn text_that_yaml_would_alter_is_stored_and_printed_as_written() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Note"));
    let note = |text: &str| {
        object(&format!("{}/v1", s.group()), "Note", "a").with("/spec", json!({text: [text]}))
    };
    let all = AWKWARD.concat();
    // The first round creates, and the second updates.
    for suffix in ["", "!"] {
        let texts = AWKWARD.map(|text| format!("{text}{suffix}"));
        for (index, text) in texts.iter().enumerate() {
            s.add(config_map(&format!("c{index}"), text).annotated("note", text));
        }
        let note = note(&format!("{all}{suffix}"));
        s.add(note.clone()).run(&["--diff"]).exits(1);
        s.sync();

        for (index, text) in texts.iter().enumerate() {
            let live = s.cluster.get(&format!("ConfigMap/c{index}"));
            assert_eq!(
                [live.text("/data/key"), live.annotation("note")],
                [text, text]
            );
        }
        assert_eq!(s.cluster.get(&note.key())["spec"], note["spec"]);
    }
    s.assert_settled();

    let hash = s.run(&["--hash"]).exits(0).stdout;
    for format in ["text", "json"] {
        let printed = s.run(&["--print-db", "-o", format]).exits(0).stdout;
        let again = run_with_input(&mut sync(&["-f", "-", "--hash"]), &printed);
        assert_eq!(again.exits(0).stdout, hash);
        assert!(
            !printed.contains(['\u{2028}', '\u{2029}', '\u{85}', '\x7f']),
            "{printed}"
        );
    }

    let translations = json!({"ConfigMap/c0": [{"path": "$.data.key", "value": "text"}]});
    s.write(
        "sync.yaml",
        json!({"values": {"text": all}, "translations": translations}).to_string(),
    );
    s.sync();
    assert_eq!(s.cluster.get("ConfigMap/c0").text("/data/key"), all);
}

#[test]
fn repeated_env_names_and_pull_secrets_are_applied() {
    let s = Scenario::shared();
    let mine = json!({"name": "A", "value": "mine"});
    let default = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    let pull_secret = json!({"name": "registry"});
    let web = deployment("web")
        .with(&format!("{CONTAINER}/env"), [&default, &mine])
        .with("/spec/template/spec/imagePullSecrets", [&pull_secret; 2]);
    let template = object("v1", "PodTemplate", "web").with("/template", &web["spec"]["template"]);

    s.add_all([web, template])
        .try_sync(&[])
        .exits(0)
        .says("repeats A");

    for (key, pod) in [
        ("Deployment.apps/web", "/spec/template/spec"),
        ("PodTemplate/web", "/template/spec"),
    ] {
        let live = s.cluster.get(key);
        let spec = live.pointer(pod).unwrap();
        assert_eq!(spec["containers"][0]["env"], json!([mine]));
        assert_eq!(spec["imagePullSecrets"], json!([pull_secret]));
    }
    s.assert_settled();
}

#[test]
fn a_nested_or_misplaced_secret_value_reaches_no_output() {
    let s = Scenario::shared();
    let mut definition = crd(&s.group(), "Template");
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"strict": {"type": "string", "enum": ["a"]}});
    s.cluster.install_crd(definition);
    let template = |password: &str| {
        object(&format!("{}/v1", s.group()), "Template", "a")
            .with("/objects", [secret("login", password)])
    };
    let assert_hidden = |run: Run| assert!(!run.mentions("sesame"), "{run}");

    assert_hidden(
        s.add(template("old-sesame"))
            .run(&["--diff"])
            .exits(1)
            .says("name: login"),
    );
    s.sync();
    assert_hidden(
        s.add(template("new-sesame"))
            .run(&["--diff"])
            .exits(1)
            .says("(after)"),
    );

    // The server quotes the value that it refuses, and the key that it does not know.
    s.add(template("new-sesame").with("/strict", "new-sesame"))
        .add(object("v1", "Secret", "flow").with("/password:sesame", "x"));
    for mode in ["--diff", "--run-once"] {
        assert_hidden(
            s.run(&[mode])
                .says("Unsupported value")
                .says("not declared"),
        );
    }
    let events = || json!(s.cluster.list("Event")).to_string();
    let assert_hidden_by = |pod: Daemon| {
        let pages = ["/", "/status", "/ready"].map(|path| pod.get(path).1);
        for text in pages.into_iter().chain([events()]) {
            assert!(!text.contains("sesame"), "{text}");
        }
        assert_hidden(pod.stop());
    };
    let refusing = s.daemon(&[]);
    refusing.wait_for_problem("Unsupported value");
    assert_hidden_by(refusing);
    let applying = s.daemon(&["--partial"]);
    applying.wait_for_state("failed", &template("").key());
    eventually("the failure is an Event", || {
        events().contains("Unsupported value")
    });
    assert_hidden_by(applying);

    s.remove(&template("").key())
        .remove("Secret/flow")
        .add(config_map("other", "1"));
    assert_hidden(s.run(&["--diff"]).exits(1).says("name: login"));
}

#[test]
fn a_decryption_that_fails_behind_a_pipe_deletes_and_changes_nothing() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1")).write("empty.txt", "");
    let with = |inputs: &str| {
        let command = s.command(&["--run-once", "-o", "json"]);
        let mut shell = process::isolated("bash");
        shell.args(["-c", &format!(r#""$0" "$@" {inputs}"#)]);
        run(shell.arg(command.get_program()).args(command.get_args()))
    };
    let decrypted = |name| format!("-f <(echo '{}')", secret(name, "1"));
    with(&format!("{} {}", decrypted("a"), decrypted("b"))).exits(0);
    let audit = s.audit();

    for failed in [
        "-f <(false)",
        "-f <(echo ---; echo '# Source: a')",
        "-f - </dev/null",
        &format!("-f /dev/stdin <{}", s.folder().join("empty.txt").display()),
    ] {
        let run = with(&format!("{} {failed}", decrypted("a"))).exits(0);
        run.report()
            .explains("held", "Secret/b", "--allow-prune empty");
    }
    with(&format!(
        "{} {} --values /dev/null",
        decrypted("a"),
        decrypted("b")
    ))
    .exits(0);
    for failed in ["--values <(false)", "--values <(echo null)"] {
        with(failed).exits(2).says("an empty pipe");
    }

    assert!(
        audit
            .written()
            .iter()
            .all(|target| target.contains(&format!("/sync-{}", s.name)))
    );
}

/// Runs commands that are written for the release `web`, for this scenario's set and chart.
fn follow(s: &Scenario, commands: &str) -> Run {
    let commands = commands
        .replace("-n web", &format!("-n {}", s.namespace))
        .replace("--name web", &format!("--name {}", s.name));
    s.shell(&commands)
}

#[test]
fn following_the_helm_page_keeps_what_a_chart_renders_only_for_this_cluster() {
    let [commands] = &manual::commands("tasks/migrate.md", "From Helm");
    assert_takes_over_and_keeps_everything(
        commands,
        "kubectl sync --name web -n web -f ./chart --values values.yaml --run-once --wait",
    );
}

#[test]
fn a_pipe_from_helm_keeps_what_a_chart_renders_only_for_this_cluster() {
    assert_takes_over_and_keeps_everything(
        "helm get manifest web -n web | kubectl sync --name web -n web -f - --take-ownership helm --run-once
        kubectl delete secret -n web -l owner=helm,name=web",
        r#"manifests=$(helm template web ./chart -n web --include-crds --dry-run=server --take-ownership) &&
        printf '%s\n' "$manifests" | kubectl sync --name web -n web -f - --run-once --wait"#,
    );
}

fn assert_takes_over_and_keeps_everything(takeover: &str, upgrade: &str) {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Monitor"));
    s.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    );
    let version = s
        .cluster
        .request("GET", "/version", &Value::Null)
        .ok()
        .unwrap();
    let conditions = [
        ("always", "true".into()),
        (
            "group",
            format!(r#".Capabilities.APIVersions.Has "{}/v1""#, s.group()),
        ),
        (
            "kind",
            format!(
                r#".Capabilities.APIVersions.Has "{}/v1/Monitor""#,
                s.group()
            ),
        ),
        (
            "version",
            format!(
                r#"eq .Capabilities.KubeVersion.Version {}"#,
                version["gitVersion"]
            ),
        ),
        (
            "lookup",
            r#"lookup "v1" "Namespace" "" .Release.Namespace"#.into(),
        ),
        ("install", ".Release.IsInstall".into()),
    ];
    for (name, condition) in &conditions {
        let text = format!(
            "{{{{ if {condition} }}}}\n{}\n{{{{ end }}}}",
            config_map(name, "1")
        );
        s.write(&format!("chart/templates/{name}.yaml"), text);
    }
    let mut helm = s.plane.admin.tool("helm");
    run(helm
        .args(["install", "web", "-n", &s.namespace])
        .arg(s.folder().join("chart")))
    .exits(0);
    let uids = || {
        let uid = |(name, _): &(&str, String)| {
            s.cluster.get(&format!("ConfigMap/{name}")).uid().to_owned()
        };
        Vec::from_iter(conditions.iter().map(uid))
    };
    let installed = uids();

    follow(&s, takeover).exits(0).says("adopted");
    // Objects that `sync` made have none of Helm's marks, which must not stop the next render.
    s.write(
        "chart/templates/new.yaml",
        config_map("new", "1").to_string(),
    );
    follow(&s, upgrade).exits(0);
    let audit = s.audit();
    follow(&s, upgrade).exits(0);

    audit.assert_no_writes();
    assert_eq!(uids(), installed);
    assert!(s.cluster.exists("ConfigMap/new"));
}

/// The path of the collection, the `apiVersion` and the kind of each built-in kind that can be created.
fn creatable_kinds(s: &Scenario) -> Vec<(String, String, String)> {
    let get = |path: &str| s.cluster.request("GET", path, &Value::Null).unwrap();
    let groups = get("/apis");
    let groups = groups["groups"].as_array().unwrap().iter();
    let versions = groups.map(|it| format!("/apis/{}", it.text("/preferredVersion/groupVersion")));
    let mut kinds = Vec::new();
    for root in versions.chain(["/api/v1".into()]) {
        let list = get(&root);
        for it in list["resources"].as_array().unwrap() {
            let verbs = it["verbs"].as_array().unwrap();
            if verbs.contains(&json!("create")) && verbs.contains(&json!("list")) {
                let scope = match it["namespaced"] == true {
                    true => format!("/namespaces/{}", s.namespace),
                    false => String::new(),
                };
                let path = format!("{root}{scope}/{}", it.text("/name"));
                kinds.push((
                    path,
                    list.text("/groupVersion").into(),
                    it.text("/kind").into(),
                ));
            }
        }
    }
    kinds
}

#[test]
fn the_server_refuses_every_name_that_the_loader_does() {
    let s = Scenario::on(&ControlPlane::bare());
    // Admission would refuse a Pod before its name is looked at.
    s.cluster.create(service_account("default"));
    let names = [
        "a".into(),
        "1.b".into(),
        "a:b".into(),
        "Ab".into(),
        "a-".into(),
        "a".repeat(53),
        "a".repeat(64),
        "a".repeat(254),
    ];
    let kinds = creatable_kinds(&s);
    let cases = kinds.iter().flat_map(|(path, api_version, kind)| {
        names
            .iter()
            .map(move |name: &String| (path, object(api_version, kind, name)))
    });
    let cases = Vec::from_iter(cases);
    for (index, (_, manifest)) in cases.iter().enumerate() {
        s.write(&format!("case-{index}.json"), manifest.to_string());
    }

    let loaded = s.run(&["--hash"]).exits(2);

    assert!(!loaded.mentions("no such kind"), "{loaded}");
    let mut refused = 0;
    let mut wrongly_refused = Vec::new();
    for (index, (path, manifest)) in cases.iter().enumerate() {
        if !loaded.mentions(&format!("case-{index}.json:")) {
            continue;
        }
        refused += 1;
        let answer = s
            .cluster
            .request("POST", &format!("{path}?dryRun=All"), manifest);
        // A Job's name is too long for the label that is made of it.
        let is_about_name =
            |it: &str| it.contains("metadata.name") || it.contains("spec.template.labels");
        if !answer.as_ref().is_err_and(|it| is_about_name(&it.message)) {
            wrongly_refused.push(format!("{}: {answer:?}", manifest.key()));
        }
    }
    assert!(
        refused > 100 && wrongly_refused.is_empty(),
        "{refused}: {wrongly_refused:#?}"
    );
}
