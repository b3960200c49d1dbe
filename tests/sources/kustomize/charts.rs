//! `helmCharts`, and the generator behind it.

use std::fs;

use super::project::{Project, UNRESTRICTED};
use crate::harness::{AgeKey, Mock, process::isolated, run, tools};

const APP: &str = "app/kustomization.yaml";
const WITH_HELM: &[&str] = &["--enable-helm", UNRESTRICTED];
const TEMPLATE: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data: {text: {{ .Values.text | quote }}, encoded: {{ .Values.text | b64enc }}, size: {{ .Values.size | quote }}}
";

fn project() -> Project {
    let project = Project::of(&[
        (
            "charts/web/Chart.yaml",
            "apiVersion: v2\nname: web\nversion: 1.2.3",
        ),
        ("charts/web/values.yaml", "{text: default, size: 1}"),
        ("charts/web/large.yaml", "size: 9"),
        ("charts/web/templates/a.yaml", TEMPLATE),
        ("values.yaml", "text: shared"),
        ("app/labels/kustomization.yaml", "resources: [a.yaml]"),
        (
            "app/labels/a.yaml",
            "{apiVersion: builtin, kind: LabelTransformer, metadata: {name: a}, labels: {a: b}, fieldSpecs: [{path: metadata/labels, create: true}]}",
        ),
    ]);
    project.make_work_tree(".");
    project
}

#[test]
fn a_chart_in_the_source() {
    let project = project();
    for text in [
        "helmGlobals: {chartHome: ../charts}\ntransformers: [labels]
helmCharts: [{name: web, releaseName: a, namespace: b, valuesFile: ../values.yaml, valuesInline: {size: 1000000}}]",
        "helmChartInflationGenerator: [{chartName: web, chartHome: ../charts, releaseName: a, values: ../values.yaml}]",
        "generators: ['{apiVersion: builtin, kind: HelmChartInflationGenerator, metadata: {name: a}, name: web, chartHome: ../charts}']",
    ] {
        project.write(APP, text).assert_as_piped("app", WITH_HELM);
    }
    project.programs.remove("helm");
    project.refused("app", &[]).says("helm is needed");
}

#[test]
fn a_chart_from_a_repository() {
    let (project, server) = (project(), Mock::http());
    let mut helm = isolated(tools::path("helm"));
    run(helm
        .args(["package", "charts/web"])
        .current_dir(project.path("")))
    .exits(0);
    let package = fs::read(project.path("web-1.2.3.tgz")).unwrap();
    let index = "apiVersion: v1\nentries:\n  web:\n  - {apiVersion: v2, name: web, version: 1.2.3, urls: [web-1.2.3.tgz]}\n";
    server.answer(move |request| match request.path() {
        "/index.yaml" => (200, index.into()),
        _ => (200, package.clone()),
    });
    let entry = format!("name: web, repo: '{}', version: 1.2.3", server.url());
    let large = "additionalValuesFiles: [charts/web-1.2.3/web/large.yaml]";
    project.write(APP, format!("helmCharts: [{{{entry}, {large}}}]"));
    assert!(
        project
            .print("app", &["--plain-http"])
            .contains("size: \"9\"")
    );

    project.write(APP, format!("helmCharts: [{{{entry}}}]"));
    let printed = project.print("app", &["--plain-http"]);
    assert!(!project.path("app/charts").exists());
    assert_eq!(printed, project.piped("app", WITH_HELM));
}

#[test]
fn encrypted_values_reach_the_chart_and_stay_masked() {
    let (project, key) = (project(), AgeKey::new());
    project.write(
        "app/secret.yaml",
        key.encrypt("a.yaml", "text: hunter-two", &[]),
    );
    for field in [
        "valuesFile: secret.yaml",
        "additionalValuesFiles: [secret.yaml]",
    ] {
        let text =
            format!("helmGlobals: {{chartHome: ../charts}}\nhelmCharts: [{{name: web, {field}}}]");
        let flags = ["--age-key-file", &key.path];
        assert!(
            project
                .write(APP, text)
                .print("app", &flags)
                .contains("hunter-two")
        );
        let masked = run(&mut project.command("app", &flags)).exits(0);
        assert!(
            !masked.mentions("hunter-two") && !masked.mentions("aHVudGVy"),
            "{masked}"
        );
    }
}

#[test]
fn helm_is_given_nothing_that_was_not_checked() {
    let project = project();
    let local = "helmGlobals: {chartHome: ../charts}\nhelmCharts";
    project
        .write(
            "app/edited/kustomization.yaml",
            "resources: [../labels]\nnamePrefix: a-",
        )
        .write("app/a:b.yaml", "");
    for (text, message) in [
        ("[{name: web, releaseName: --help}]", "starts with a dash"),
        ("[{name: ../web}]", "is a path"),
        ("[{name: gone}]", "does not exist"),
        (
            "[{name: web}]\ntransformers: [edited]",
            "edits generators or transformers",
        ),
        ("[{name: web}]\ntransformers: ['a:b.yaml']", "has a colon"),
    ] {
        project.write(APP, format!("{local}: {text}"));
        project.refused("app", &[]).says(message);
    }
}
