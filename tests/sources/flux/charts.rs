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
