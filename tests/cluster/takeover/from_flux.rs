//! The commands of `docs/tasks/flux-and-argo-cd.md`, on a cluster with what Flux's source shows it to leave.

use std::collections::BTreeMap;

use super::fixtures::*;
use crate::harness::{charts::helm, *};

const FINALIZER: &str = "finalizers.fluxcd.io";
const PART_OF: &str = "app.kubernetes.io/part-of";
/// Helm's default name for a release with a target Namespace.
const RELEASE: &str = "data-db";
const OF_KUSTOMIZE: [&str; 4] = [
    "Namespace/web",
    "Namespace/data",
    "ConfigMap/web/web",
    "Deployment.apps/web/web",
];
const OF_HELM: [&str; 2] = ["Secret/data/db", "Deployment.apps/data/db"];

const TEMPLATES: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: db}
data: {password: {{ randAlphaNum 20 | b64enc }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: db
  labels: {{ toJson .Values.labels }}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db, chart: "db-{{ .Chart.Version | replace "+" "_" }}"}
    spec:
      containers:
        - {name: app, image: {{ .Values.image }}, args: [serve], envFrom: [secretRef: {name: db}]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: installed
  annotations: {helm.sh/hook: "pre-install,post-install"}
"#;

/// It would show if it were applied twice.
fn patches() -> Value {
    let patch = json!([{"op": "add", "path": format!("{CONTAINER}/args/-"), "value": "--patched"}]);
    json!([{"target": {"kind": "Deployment"}, "patch": patch.to_string()}])
}

fn values(labels: Value) -> Value {
    json!({"image": APP_IMAGE, "labels": labels})
}

/// The manifests of the folder `apps`. Without `has_extras`, a key and a label have left them.
fn apps(chart: &str, has_extras: bool) -> Vec<Value> {
    let (mut settings, mut labels) = (config_map("web", "1"), json!({"team": "a"}));
    if has_extras {
        settings["data"]["extra"] = "1".into();
        labels["extra"] = "1".into();
    }
    let source = json!({"interval": "1h", "url": chart, "insecure": true, "ref": {"tag": "1.0.0"}});
    let release = json!({
        "interval": "1h", "targetNamespace": "data", "values": values(labels),
        "chartRef": {"kind": "OCIRepository", "name": "db"},
        "postRenderers": [{"kustomize": {"patches": patches()}}],
    });
    let of_flux = |version: String, kind, spec| {
        let object = object(&version, kind, "db").in_namespace("flux-system");
        object.with("/spec", spec)
    };
    vec![
        namespace("web"),
        namespace("data"),
        settings.in_namespace("web"),
        deployment_using("web", "web").in_namespace("web"),
        of_flux(format!("{SOURCE}/v1"), "OCIRepository", source),
        of_flux(format!("{HELM}/v2"), "HelmRelease", release),
    ]
}

/// As kustomize-controller does, and as the controller of each of Flux's own objects then does.
fn reconcile(s: &Scenario, unit: &str, manifests: &[Value]) {
    for manifest in manifests {
        let applied = claimed(manifest.clone(), KUSTOMIZE, "flux-system", unit);
        s.cluster.apply_as("kustomize-controller", applied);
        if manifest.text("/apiVersion").contains("toolkit.fluxcd.io") {
            let held = json!({"metadata": {"finalizers": [FINALIZER]}});
            s.cluster.patch(&manifest.key(), held);
        }
    }
}

/// Returns the chart's address, and the version that helm-controller gives it there.
fn publish_chart(s: &Scenario, registry: &Registry) -> (String, String) {
    s.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: db, version: 1.0.0}",
    )
    .write("chart/templates/all.yaml", TEMPLATES);
    s.write("db.tgz", charts::package(&s.folder().join("chart")));
    let mut push = helm(&["push", "--plain-http", "db.tgz", &registry.url("charts")]);
    let pushed = run(push.current_dir(s.folder())).exits(0).to_string();
    let digest = pushed.split_once("sha256:").unwrap().1;
    (
        registry.url("charts/db"),
        format!("1.0.0+{}", &digest[..12]),
    )
}

/// As helm-controller does: with its post-renderers and labels, under its name, and with the release
/// stored in the Namespace of the HelmRelease.
fn install_release(s: &Scenario, version: &str) {
    let labels = claimed(json!({}), HELM, "flux-system", "db")["metadata"]["labels"].take();
    let edits =
        json!({"resources": ["all.yaml"], "patches": patches(), "labels": [{"pairs": labels}]});
    let script = r#"cd "$1" && cat >all.yaml && exec "$2" build ."#;
    let folder = s.folder().join("plugins/flux");
    let args = json!([folder.join("run.sh"), folder, tools::path("kustomize")]);
    let plugin = json!({
        "apiVersion": "v1", "type": "postrenderer/v1", "name": "flux", "version": "1.0.0",
        "runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": "sh", "args": args}]},
    });
    let chart = json!({"apiVersion": "v2", "name": "db", "version": version});
    let values = values(json!({"team": "a", "extra": "1"}));
    s.write("plugins/flux/plugin.yaml", plugin.to_string())
        .write("plugins/flux/run.sh", script)
        .write("plugins/flux/kustomization.yaml", edits.to_string())
        .write("chart/Chart.yaml", chart.to_string())
        .write("values.json", values.to_string());
    let install = "./chart -n data -f values.json --post-renderer flux --server-side=false";
    s.shell(&format!(
        "HELM_PLUGINS=plugins helm install {RELEASE} {install}"
    ))
    .exits(0);

    for key in OF_HELM {
        let managers = s.cluster.get(key)["metadata"]["managedFields"].to_string();
        let managers =
            yaml(&managers.replace(r#""manager":"helm""#, r#""manager":"helm-controller""#));
        s.cluster
            .patch(key, json!({"metadata": {"managedFields": managers}}));
    }
    let stored = format!("Secret/data/sh.helm.release.v1.{RELEASE}.v1");
    let moved = s.cluster.get(&stored).in_namespace("flux-system");
    s.cluster.create(moved.without("/metadata/resourceVersion"));
    s.cluster.delete(&stored);
    let history = json!([{"name": RELEASE, "namespace": "data", "version": 1}]);
    let status = json!({"status": {"storageNamespace": "flux-system", "history": history}});
    s.cluster
        .patch(&format!("HelmRelease.{HELM}/flux-system/db"), status);
}

/// All that a restart, a new password or a hook that ran again would change.
fn running(s: &Scenario) -> BTreeMap<String, Value> {
    let keys = OF_KUSTOMIZE.into_iter().chain(OF_HELM);
    let objects = keys.chain(["ConfigMap/data/installed"]);
    let objects = objects.map(|key| s.cluster.get(key));
    let objects = objects.chain(s.cluster.list_everywhere("Pod"));
    let essence = |it: &Value| json!([it.uid(), it["data"], it["spec"]["template"]]);
    let objects = objects.filter(|it| it["metadata"]["namespace"] != "flux-system");
    objects.map(|it| (it.key(), essence(&it))).collect()
}

#[test]
fn following_the_flux_page_restarts_nothing_and_leaves_nothing_of_flux() {
    let s = Scenario::on(&ControlPlane::with_controllers());
    let (origin, registry) = (Mock::http(), Registry::open());
    let (chart, version) = publish_chart(&s, &registry);
    let controller = deployment("kustomize-controller").in_namespace("flux-system");
    let install = [namespace("flux-system"), controller].into_iter();
    let install = install.chain(flux_definitions());
    let mut root = Vec::from_iter(install.map(|it| it.labelled(PART_OF, "flux")));
    for definition in flux_definitions() {
        s.cluster.install_crd(definition.labelled(PART_OF, "flux"));
    }
    root.extend(bootstrap(&origin));
    root.push(kustomization("apps", "./apps"));
    fill(&s, "clusters/prod", root.clone());
    fill(&s, "apps", apps(&chart, true));
    reconcile(&s, "flux-system", &root);
    reconcile(&s, "apps", &apps(&chart, true));
    install_release(&s, &version);
    s.cluster
        .create(secret("sops-age", "1").in_namespace("flux-system"));
    eventually_eq("all pods run", || s.cluster.list_everywhere("Pod").len(), 3);
    let before = running(&s);
    let [trial, stop, take_over, remove] = &manual::commands("tasks/flux-and-argo-cd.md", "Flux");
    let follow = |step: &str| s.shell(&format!("set -eo pipefail\n{step}"));

    let audit = s.audit();
    let diff = follow(trial).exits(1);
    assert_eq!(
        diff.stdout.matches("Flux still reconciles").count(),
        1,
        "{diff}"
    );
    let of_flux = [
        "toolkit.fluxcd.io/",
        "meta.helm.sh/",
        "app.kubernetes.io/managed-by: Helm",
    ];
    manual::assert_only_marks(&diff, &of_flux);
    audit.assert_no_writes();

    let claimed = || {
        Vec::from_iter(
            OF_KUSTOMIZE
                .iter()
                .chain(&OF_HELM)
                .map(|it| s.cluster.get(it)),
        )
    };
    follow(take_over).exits(1).says("Flux still reconciles");
    assert!(
        claimed()
            .iter()
            .all(|it| it.annotation("syncpod.dev/owner").is_empty())
    );

    follow(stop).exits(0);
    follow(take_over).exits(0);
    assert_eq!(running(&s), before);
    follow(remove).exits(0);
    follow(take_over).exits(0);
    follow(trial).exits(0);
    assert_eq!(running(&s), before);

    for object in claimed() {
        let metadata = object["metadata"].to_string();
        for trace in ["fluxcd", "helm", "Helm", "kustomize-controller"] {
            assert!(!metadata.contains(trace), "{trace} is left in {object:#}");
        }
    }
    let crds = s
        .cluster
        .list_everywhere("CustomResourceDefinition.apiextensions.k8s.io");
    assert_eq!(crds, [] as [Value; 0]);
    let of_flux = s.cluster.in_namespace("flux-system");
    assert_eq!(of_flux.list("Deployment.apps"), [] as [Value; 0]);
    let secrets = of_flux.list("Secret");
    assert_eq!(
        Vec::from_iter(secrets.iter().map(Value::name)),
        ["sops-age"]
    );

    fill(&s, "apps", apps(&chart, false));
    follow(take_over).exits(0);
    assert_eq!(
        s.cluster.get("ConfigMap/web/web")["data"],
        json!({"key": "1"})
    );
    let db = s.cluster.get("Deployment.apps/data/db");
    assert_eq!((db.label("team"), db.label("extra")), ("a", ""));
    assert_eq!(origin.requests().len(), 0);
}
