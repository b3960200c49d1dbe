//! A repository for Argo CD: a root that keeps itself, a chart of Applications, and the examples of ApplicationSets.

use crate::examples;
use crate::harness::argo_cd::{application, argo_object, project_allowing_all};
use crate::harness::charts::ChartRepository;
use crate::harness::platform::list_of;
use crate::harness::*;

const SHOP: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  values: {{ toJson .Values | quote }}
  facts: "{{ .Release.Namespace }} {{ .Release.IsInstall }} {{ .Values.big }} {{ .Values.count }} {{ .Capabilities.KubeVersion.Minor }}"
  found: {{ lookup "v1" "Namespace" "" "default" | len | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: overridden}
data: {by: chart}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-installed
  annotations: {helm.sh/hook: pre-install}
"#;

const APPS: &str = r#"
{{- range .Values.applications }}
---
{{ toJson . }}
{{- end }}
"#;

const FUNCTIONS: &str = r#"
spec:
  source:
    kustomize:
      commonAnnotations:
        normalized: {{ printf "_%s/A.b_" .repoUrl | normalize | quote }}
        slugs: {{ slugify .repoUrl }}_{{ .repoUrl | slugify 20 }}_{{ slugify 20 false .repoUrl }}
        missing: {{ .no.such | default "none" }} {{ .nothing }}
        {{- range $index, $segment := .path.segments }}
        segment-{{ $index }}: {{ $segment | upper }}
        {{- end }}
"#;

pub fn url(repository: &GitRepository) -> String {
    repository.url().trim_start_matches("git+").into()
}

/// Returns the first Application, and how many there will be.
pub fn fill(repository: &GitRepository, charts: &ChartRepository) -> (Value, usize) {
    let url = &url(repository);
    let at = |path: &str| json!({"repoURL": url, "path": path, "targetRevision": "HEAD"});
    let children = [
        folder(repository, at("plain")).annotated("argocd.argoproj.io/sync-wave", "-1"),
        overlay(repository, at("web")),
        chart(
            repository,
            charts,
            at("shop/manifests").with("/ref", "values"),
        ),
    ];
    repository
        .write(
            "apps/Chart.yaml",
            "{apiVersion: v2, name: apps, version: 1.0.0}",
        )
        .write(
            "apps/values.yaml",
            json!({"applications": children}).to_string(),
        )
        .write("apps/templates/all.yaml", APPS);
    let (mut top, generated) = examples::copy_into(repository, url);
    let root = application("root", at("clusters/prod"));
    top.extend([
        root.clone(),
        application("apps", at("apps")),
        functions(url, at("web")),
    ]);
    let projects = ["my-project", "dev", "prod"].map(project_allowing_all);
    top.extend(projects.map(|it| it.annotated("argocd.argoproj.io/sync-wave", "-1")));
    repository
        .write("clusters/prod/all.json", list_of(top))
        .commit();
    (root, 2 + children.len() + generated + 1)
}

/// It has a Namespace of its own name, and takes its objects with it.
fn child(name: &str, source: Value) -> Value {
    application(name, source)
        .with(
            "/metadata/finalizers",
            ["resources-finalizer.argocd.argoproj.io"],
        )
        .with(
            "/spec/destination",
            json!({"name": "in-cluster", "namespace": name}),
        )
        .with("/spec/syncPolicy/syncOptions", ["CreateNamespace=true"])
}

fn folder(repository: &GitRepository, source: Value) -> Value {
    for (path, before) in [
        ("a.yaml", ""),
        ("b.json", ""),
        ("c.txt", ""),
        (".hidden/d.yml", ""),
        ("deep/er/e.yaml", ""),
        ("drafts/er/f.yaml", ""),
        ("skipped.yaml", "# +argocd:skip-file-rendering\n"),
    ] {
        let name = path.replace(['.', '/'], "x");
        repository.write(
            &format!("plain/{path}"),
            format!("{before}{}", config_map(&name, path)),
        );
    }
    repository
        .write("plain/values.yaml", "replicas: 2\n")
        .write("plain/secret.yaml", secret("login", "1").to_string());
    let source = source.with(
        "/directory",
        json!({"recurse": true, "exclude": "{drafts/*,none}"}),
    );
    child("plain", source).with(
        "/spec/syncPolicy/managedNamespaceMetadata",
        json!({"labels": {"team": "a"}}),
    )
}

fn overlay(repository: &GitRepository, source: Value) -> Value {
    let workload = deployment("web").with(&format!("{CONTAINER}/image"), "web");
    repository
        .write("web/all.yaml", list_of([workload, service("web")]))
        .write("web/kustomization.yaml", "{resources: [all.yaml], namePrefix: old-, images: [{name: web, newName: mirror/web, newTag: '1'}]}")
        .write("web/.argocd-source-web.yaml", "kustomize: {nameSuffix: -overridden}")
        .write("web/extra/kustomization.yaml", "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, configMapGenerator: [{name: extra, literals: [a=b]}]}");
    let patch = json!([{"op": "add", "path": "/spec/minReadySeconds", "value": 1}]);
    let options = json!({
        "namePrefix": "new-",
        "images": ["web=*:2"],
        "replicas": [{"name": "web", "count": "2"}],
        "commonLabels": {"instance": "$ARGOCD_APP_NAME"},
        "labelWithoutSelector": true,
        "labelIncludeTemplates": true,
        "commonAnnotations": {"plain": "$ARGOCD_APP_NAME"},
        "patches": [{"target": {"kind": "Deployment"}, "patch": patch.to_string()}],
        "components": ["extra", "gone"],
        "ignoreMissingComponents": true,
    });
    let ignored =
        json!([{"group": "apps", "kind": "Deployment", "jsonPointers": ["/spec/replicas"]}]);
    child("web", source.with("/kustomize", options)).with("/spec/ignoreDifferences", ignored)
}

fn chart(repository: &GitRepository, charts: &ChartRepository, values: Value) -> Value {
    repository
        .write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: shop, version: 1.0.0}",
        )
        .write(
            "chart/values.yaml",
            "{from: chart, dropped: 1, map: {a: 1}}",
        )
        .write("chart/small.yaml", "{from: small, size: small}")
        .write("chart/crds/a.yaml", crd("shop.test", "Order").to_string())
        .write("chart/templates/all.yaml", SHOP)
        .write(
            "shop/values/a.yaml",
            "{from: a, big: 10000000, map: {b: 2}}",
        )
        .write("shop/values/b.yaml", "{from: b, dropped: null, last: b}")
        .write("shop/values/z.yaml", "{last: z}")
        .write("shop/motd.txt", "{a, b} \\ c\n")
        .write(
            "shop/manifests/a.yaml",
            config_map("overridden", "by a later source").to_string(),
        );
    charts.add(&repository.path().join("chart"));
    let helm = json!({
        "valueFiles": ["small.yaml", "$values/shop/values/z.yaml", "$values/shop/values/*.yaml", "$values/gone.yaml"],
        "ignoreMissingValueFiles": true,
        "values": "unused: true",
        "valuesObject": {"map": {"c": 3}},
        "parameters": [
            {"name": "count", "value": "20000000"},
            {"name": "text", "value": "007,$ARGOCD_APP_NAMESPACE$NONE", "forceString": true},
            {"name": "list", "value": "{a,true}"},
        ],
        "fileParameters": [{"name": "motd", "path": "$values/shop/motd.txt"}],
        "skipCrds": true,
    });
    let chart =
        json!({"repoURL": charts.url(), "chart": "shop", "targetRevision": "1.x", "helm": helm});
    child("shop", Value::Null)
        .without("/spec/source")
        .with("/spec/sources", [chart, values])
}

/// A matrix with `elementsYaml` and a selector, whose patch calls the functions that Argo CD adds to Go's templates.
fn functions(url: &str, source: Value) -> Value {
    let file = format!(
        "{}/list-generator/list-elementsYaml-example.yaml",
        examples::FOLDER
    );
    let generators = json!([
        {"git": {"repoURL": url, "revision": "HEAD", "files": [{"path": file}]}},
        {"list": {"elements": [], "elementsYaml": "{{ .key.components | toJson }}"}},
    ]);
    let spec = json!({
        "goTemplate": true,
        "generators": [{"matrix": {"generators": generators}, "selector": {"matchLabels": {"version": "6.3.2"}}}],
        "template": {"metadata": {"name": "{{ .name }}"}, "spec": child("{{ .namespace }}", source)["spec"]},
        "templatePatch": FUNCTIONS,
    });
    argo_object("ApplicationSet", "functions", spec)
}
