//! An Application's folders, charts and repositories.

use super::*;
use crate::harness::argo_cd::PART_OF;
use crate::harness::charts::{ChartRepository, helm, package};
use crate::harness::registry::PASSWORD;

const VALUES: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}'}, data: {key: {{ toJson .Values | quote }} } }";

fn add_chart(r: &Repository, folder: &str) -> std::path::PathBuf {
    r.write(
        &format!("{folder}/Chart.yaml"),
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    )
    .write(&format!("{folder}/templates/a.yaml"), VALUES);
    r.files.path().join(folder)
}

#[test]
fn an_app_of_apps_is_listed_and_argo_cd_itself_is_left_out() {
    let own_chart =
        json!({"repoURL": "https://charts.invalid", "chart": "argo-cd", "targetRevision": "9.0.0"});
    let r = Repository::with([
        app("top"),
        app("apps"),
        app("cd").with("/spec/source", own_chart),
    ]);
    let own = deployment("argocd-server").labelled(PART_OF, "argocd");
    r.fill("apps", [app("web"), own, config_map("kept", "1")])
        .fill("web", [config_map("web", "1")]);

    assert_eq!(
        r.sets(),
        "Application/apps Application/cd Application/top Application/web"
    );
    assert_eq!(names(&r.objects("apps")), "kept");
    assert_eq!(names(&r.objects("cd")), "");
    assert_eq!(r.objects("web")[0].key(), "ConfigMap/web/web");
}

#[test]
fn a_folder_gives_the_files_that_argo_cd_reads() {
    for (options, expected) in [
        (json!({}), "a b"),
        (json!({"recurse": true}), "a b c d"),
        (
            json!({"recurse": true, "include": "*.yaml", "exclude": "sub/deep/*"}),
            "a c",
        ),
    ] {
        let r = Repository::with([app("web").with("/spec/source/directory", options)]);
        for (path, name) in [
            ("a.yaml", "a"),
            ("b.json", "b"),
            ("sub/c.yaml", "c"),
            ("sub/deep/d.yaml", "d"),
            ("e.txt", "e"),
        ] {
            r.write(&format!("web/{path}"), &config_map(name, "1").to_string());
        }
        r.write("web/values.yaml", "replicas: 2")
            .write("web/f.yaml", "# +argocd:skip-file-rendering\nkind: [");
        r.files.link("web/loop", "..");

        assert_eq!(names(&r.objects("web")), expected);
    }
}

#[test]
fn what_cannot_be_rendered_as_argo_cd_would_fails_only_its_set() {
    let chart = |helm: Value| source("chart").with("/helm", helm);
    for (sources, expected) in [
        (
            vec![source("jsonnet")],
            "a.jsonnet: a file of jsonnet is not supported",
        ),
        (vec![source("gone")], "spec.sources[0].path"),
        (
            vec![source("web").with("/plugin", json!({}))],
            "spec.sources[0].plugin is not supported",
        ),
        (vec![source("chart"), source("chart")], "a second chart"),
        (vec![source("overridden")], "source.plugin is not supported"),
        (
            vec![chart(json!({"valueFiles": ["gone.yaml"]}))],
            "gone.yaml does not exist",
        ),
        (
            vec![chart(json!({"valueFiles": ["$values/a.yaml"]}))],
            "no source has that ref",
        ),
        (
            vec![chart(json!({"valueFiles": ["../../a.yaml"]}))],
            "leads outside the source",
        ),
        (
            vec![chart(
                json!({"parameters": [{"name": "a", "value": "$ARGOCD_APP_REVISION"}]}),
            )],
            "$ARGOCD_APP_REVISION",
        ),
    ] {
        let r = Repository::with([app("web"), app("bad").with("/spec/sources", sources)]);
        r.fill("web", [config_map("web", "1")])
            .write("jsonnet/a.jsonnet", "{}")
            .write("overridden/.argocd-source.yaml", "plugin: {name: a}");
        add_chart(&r, "chart");

        r.print("bad", &[]).exits(2).says(expected);
        assert_eq!(names(&r.objects("web")), "web");
    }
}

#[test]
fn a_later_source_wins_and_ignored_fields_are_marked() {
    let ignored = json!([{"kind": "ConfigMap", "name": "web", "jsonPointers": ["/data/key"]}]);
    let sources = ["first", "chart", "last"].map(source);
    let r = Repository::with([app("web")
        .with("/spec/sources", sources)
        .with("/spec/ignoreDifferences", ignored)]);
    r.fill(
        "first",
        [config_map("both", "first"), config_map("first", "first")],
    )
    .fill(
        "last",
        [
            config_map("both", "last").in_namespace("web"),
            config_map("web", "last"),
        ],
    );
    add_chart(&r, "chart");

    let objects = r.objects("web");

    let facts = objects.iter().map(|it| {
        [
            it.name(),
            it.text("/data/key"),
            it.annotation("syncpod.dev/ignore"),
        ]
    });
    assert_eq!(
        Vec::from_iter(facts),
        [
            ["both", "last", ""],
            ["first", "first", ""],
            ["web", "last", "$['data']['key']"]
        ]
    );
}

#[test]
fn a_chart_is_pulled_with_the_login_of_its_secret_and_gets_values_from_git() {
    let charts = ChartRepository::secured();
    let options = json!({"releaseName": "named", "valueFiles": ["$values/values.yaml"], "parameters": [{"name": "b", "value": "2"}]});
    let chart = json!({"repoURL": charts.url(), "chart": "shop", "targetRevision": "1.0.0", "helm": options});
    let web = app("web").with(
        "/spec/sources",
        [chart, json!({"repoURL": URL, "ref": "values"})],
    );
    let login = secret("charts", "")
        .in_namespace("argocd")
        .labelled("argocd.argoproj.io/secret-type", "repository");
    let login = login.with(
        "/stringData",
        json!({"url": charts.url(), "username": "ci", "password": PASSWORD}),
    );
    let r = Repository::with([web.clone(), login]);
    charts.add(&add_chart(r.write("values.yaml", "{a: 1, b: 1}"), "chart"));
    let ca = charts.server.ca_file();
    let flags = ["--registry-ca", ca.to_str().unwrap()];

    assert_eq!(r.sets(), "Application/web");
    assert_eq!(charts.server.requests().len(), 0);
    let objects = items(r.print("web", &flags));
    assert_eq!(
        [objects[0].name(), objects[0].text("/data/key")],
        ["named", r#"{"a":1,"b":2}"#]
    );
    r.fill("top", [web])
        .print("web", &flags)
        .exits(2)
        .says("401");
}

#[test]
fn a_chart_in_a_registry_may_be_named_in_each_of_argo_cds_ways() {
    let (registry, r) = (Registry::open(), Repository::with([]));
    r.files.write("shop.tgz", package(&add_chart(&r, "chart")));
    let (folder, whole) = (registry.url("charts"), registry.url("charts/shop"));
    run(helm(&["push", "--plain-http", "shop.tgz", &folder]).current_dir(r.files.path())).exits(0);

    for source in [
        json!({"repoURL": folder.trim_start_matches("oci://"), "chart": "shop"}),
        json!({"repoURL": whole, "path": ".", "helm": {"releaseName": "web"}}),
        json!({"repoURL": whole, "path": "."}),
    ] {
        r.fill(
            "top",
            [app("web").with("/spec/source", source.with("/targetRevision", "1.0.0"))],
        );
        assert_eq!(names(&items(r.print("web", &["--plain-http"]))), "web");
    }
}
