//! The objects of a HelmRelease.

use super::*;
use crate::harness::charts::ChartRepository;
use crate::harness::flux::{copy_into, fixture};

const WEB: &str = "HelmRelease/flux-system/web";
const IN_GIT: &str = "chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system}";

fn with_chart() -> Repository {
    let r = Repository::new();
    copy_into(
        &r.git,
        &fixture("chart"),
        &|text| match text.ends_with(".yaml") {
            true => format!("chart/{text}"),
            false => text.into(),
        },
    );
    r
}

fn release(spec: &str) -> Value {
    declared("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", spec)
}

#[test]
fn files_of_values_take_the_place_of_the_charts_own() {
    let (r, repository) = (with_chart(), ChartRepository::open());
    r.git
        .write("chart/small.yaml", "{host: small, token: a, password: b}")
        .write("prod.yaml", "host: prod");
    repository.add(&r.git.path().join("chart"));
    let pulled =
        "chart: app, sourceRef: {kind: HelmRepository, name: charts}, valuesFiles: [small.yaml]";
    let in_git = format!(
        "chart: {{spec: {{{IN_GIT}, valuesFiles: [chart/small.yaml, ./prod.yaml, no.yaml], ignoreMissingValuesFiles: true}}}}"
    );
    let sources = [
        source(
            "HelmRepository",
            "charts",
            &format!("url: '{}'", repository.url()),
        ),
        source("HelmChart", "app", pulled),
    ];
    r.put("cluster/sources.yaml", sources);

    for (chart, expected) in [
        (&*in_git, "prod"),
        ("chartRef: {kind: HelmChart, name: app}", "small"),
    ] {
        r.put(
            "cluster/web.yaml",
            [release(&format!("{chart}, targetNamespace: apps"))],
        );
        let object = r.objects(WEB).pop_first().unwrap().1;
        assert_eq!(
            (object.name(), object.text("/data/key")),
            ("apps-web", expected)
        );
    }
}

#[test]
fn post_renderers_reach_hooks_by_the_strategy_and_never_the_crds() {
    let r = with_chart();
    r.put(
        "chart/templates/hook.yaml",
        [config_map("hook", "1").annotated("helm.sh/hook", "pre-install")],
    )
    .put("chart/crds/widgets.yaml", [crd("example.test", "Widget")]);
    let patch = "{apiVersion: v1, kind: Any, metadata: {name: any, labels: {seen: seen}}}";
    let renderers = format!(
        "postRenderers: [{{kustomize: {{patches: [{{target: {{name: .*}}, patch: '{patch}'}}]}}}}]"
    );

    for (more, expected) in [
        ("", "hook:seen web:seen widgets.example.test:"),
        (
            "postRenderStrategy: nohooks, install: {crds: Skip}",
            "hook: web:seen",
        ),
        (
            "postRenderStrategy: separate, install: {disableHooks: true}",
            "web:seen widgets.example.test:",
        ),
    ] {
        r.put(
            "cluster/web.yaml",
            [release(&format!(
                "chart: {{spec: {{{IN_GIT}}}}}, {renderers}, {more}"
            ))],
        );
        let objects = r.objects(WEB);
        let seen = objects
            .values()
            .map(|it| format!("{}:{}", it.name(), it.label("seen")));
        assert_eq!(Vec::from_iter(seen).join(" "), expected, "{more}");
    }
}

#[test]
fn an_integer_from_a_secret_reaches_the_chart_as_one_and_is_in_no_argument() {
    let r = Repository::new();
    let show = |name: &str, values: &str| {
        let typed =
            format!("{{{{ range list {values} }}}}{{{{ printf `%T=%v ` . . }}}}{{{{ end }}}}");
        format!("{:#}", config_map(name, &typed))
    };
    r.git
        .write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: app, version: 1.0.0}",
        )
        .write(
            "chart/templates/a.yaml",
            show(
                "own",
                ".Values.app.id .Values.long (index .Values.ids 0) (index .Values.ids 1)",
            ),
        )
        .write(
            "chart/charts/sub/Chart.yaml",
            "{apiVersion: v2, name: sub, version: 1.0.0}",
        )
        .write(
            "chart/charts/sub/templates/b/c.yaml",
            show("sub", ".Values.id .Values.global.id"),
        );
    let numbers = json!({"short": "7654321", "long": "1234567890123456789"});
    let numbers = object("v1", "Secret", "numbers")
        .in_namespace("flux-system")
        .with("/stringData", numbers);
    let references = [
        "short app.id",
        "long long",
        "short ids[1]",
        "short sub.id",
        "short global.id",
    ]
    .map(|it| {
        let (key, path) = it.split_once(' ').unwrap();
        json!({"kind": "Secret", "name": "numbers", "valuesKey": key, "targetPath": path})
    });
    let web = release(&format!(
        "chart: {{spec: {{{IN_GIT}}}}}, values: {{ids: [1, 2]}}"
    ));
    r.put(
        "cluster/web.yaml",
        [numbers, web.with("/spec/valuesFrom", references)],
    );

    let objects = objects_in(r.run(&["--print-db", "--only", WEB, "--show-secrets"]));

    assert_eq!(
        Vec::from_iter(objects.values().map(|it| it.text("/data/key").trim())),
        [
            "int64=7654321 int64=1234567890123456789 float64=1 int64=7654321",
            "int64=7654321 int64=7654321"
        ]
    );
    let starts = r.programs.take_starts().join("\n");
    assert!(
        starts.contains("helm template")
            && !starts.contains("7654321")
            && !starts.contains("1234567"),
        "{starts}"
    );
}
