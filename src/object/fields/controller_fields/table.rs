//! Which controller writes which field. A field that is not here has the manifest's value.

use serde_json::Value;

use crate::object::{fields::entries::AtomicEntry, secret};

/// What a controller does to a field, and so when its value stays.
#[derive(Clone, Copy, Debug)]
pub enum FieldRule {
    /// The controller computes the field, so the manifest's value is never sent.
    Computed,
    /// The controller sets the field where the manifest has none.
    Injected,
    /// The controller fills the field where the manifest's value is empty. With `by_hand`, so may kubectl.
    FillsEmpty { by_hand: bool },
    /// The controller replaces the value that we applied. Given the manifest and its value, the function says whether
    /// that value is certainly a placeholder, which anyone may replace.
    Replaces(fn(&Value, &Value) -> bool),
    /// The controller adds entries to an atomic field. The function recognises the entries that known controllers add.
    Extends(fn(&AtomicEntry) -> bool),
    /// The controller raises a quantity that the server does not let fall.
    Grows,
}

use FieldRule::*;

#[derive(Debug)]
pub struct FieldRow {
    kinds: &'static [&'static str],
    /// Keys, of which one may be [`ANY_KEY`] or [`ANY_ITEM`].
    pub path: &'static [&'static str],
    pub applies: fn(&Value) -> bool,
    pub rule: FieldRule,
    /// Whether the value may exist nowhere else, so that deleting the object would lose it.
    pub is_data: bool,
}

pub const ANY_KEY: &str = "*";
/// Each item of a list that is keyed by `name`.
pub const ANY_ITEM: &str = "[]";

const VALIDATING: &str = "ValidatingWebhookConfiguration.admissionregistration.k8s.io";
const MUTATING: &str = "MutatingWebhookConfiguration.admissionregistration.k8s.io";
const WEBHOOKS: &[&str] = &[VALIDATING, MUTATING];
pub const CRD: &str = "CustomResourceDefinition.apiextensions.k8s.io";
pub const API_SERVICE: &str = "APIService.apiregistration.k8s.io";
const CA_BUNDLE: FieldRule = Replaces(is_ca_placeholder);

static TABLE: &[FieldRow] = &[
    // cert-manager's cainjector, OpenShift's service-ca, and operators that make their own CA.
    // MetalLB's placeholder is a real certificate.
    row(
        WEBHOOKS,
        &["webhooks", ANY_ITEM, "clientConfig", "caBundle"],
        CA_BUNDLE,
    ),
    row(
        &[CRD],
        &["spec", "conversion", "webhook", "clientConfig", "caBundle"],
        CA_BUNDLE,
    ),
    row(&[API_SERVICE], &["spec", "caBundle"], CA_BUNDLE),
    // OpenShift's service-ca and its network operator.
    row(
        &["ConfigMap"],
        &["data", "service-ca.crt"],
        Replaces(|_, _| true),
    )
    .when(asks_for_ca),
    row(
        &["ConfigMap"],
        &["data", "ca-bundle.crt"],
        Replaces(|_, _| true),
    )
    .when(|object| {
        object["metadata"]["labels"]["config.openshift.io/inject-trusted-cabundle"] == "true"
    }),
    // AKS's admissions enforcer, Gardener's webhook remediation, and Knative.
    row(
        WEBHOOKS,
        &["webhooks", ANY_ITEM, "namespaceSelector"],
        Extends(is_platform_exclusion),
    ),
    row(
        WEBHOOKS,
        &["webhooks", ANY_ITEM, "objectSelector"],
        Extends(is_platform_exclusion),
    ),
    // Webhooks built on Knative's library, such as Tekton's, register themselves.
    row(WEBHOOKS, &["webhooks", ANY_ITEM, "rules"], Injected),
    row(
        WEBHOOKS,
        &["webhooks", ANY_ITEM, "clientConfig", "service", "path"],
        Injected,
    ),
    // istiod makes its webhook fail closed once it answers.
    row(
        &[VALIDATING],
        &["webhooks", ANY_ITEM, "failurePolicy"],
        Replaces(|_, value| value == "Ignore"),
    )
    .when(|object| object["metadata"]["labels"]["istio.io/rev"].is_string()),
    // Argo Rollouts points a Service at one ReplicaSet.
    row(
        &["Service"],
        &["spec", "selector"],
        Extends(|entry| entry.name() == "rollouts-pod-template-hash"),
    ),
    // OpenShift gives each account a Secret for its registry.
    row(
        &["ServiceAccount"],
        &["imagePullSecrets"],
        Extends(|entry| entry.name().contains("-dockercfg-")),
    ),
    row(&["ServiceAccount"], &["secrets"], Injected),
    // OpenShift's image triggers follow an ImageStream.
    row(
        &["Deployment.apps", "StatefulSet.apps", "DaemonSet.apps"],
        &["spec", "template", "spec", "containers", ANY_ITEM, "image"],
        Replaces(|_, image| image.as_str().is_some_and(|it| it.trim().is_empty())),
    )
    .when(|object| object["metadata"]["annotations"]["image.openshift.io/triggers"].is_string()),
    // Kubernetes' own controllers.
    row(
        &["ClusterRole.rbac.authorization.k8s.io"],
        &["rules"],
        Computed,
    )
    .when(|object| !object["aggregationRule"].is_null()),
    row(&["Secret"], &["data", ANY_KEY], Injected)
        .when(|object| object["type"] == "kubernetes.io/service-account-token"),
    row(
        &["Node"],
        &["spec", "taints"],
        Extends(|entry| entry.name().starts_with("node.kubernetes.io/")),
    ),
    row(
        &["PersistentVolumeClaim"],
        &["spec", "volumeName"],
        FillsEmpty { by_hand: true },
    ),
    row(
        &["PersistentVolumeClaim"],
        &["spec", "resources", "requests", "storage"],
        Grows,
    ),
    row(
        &["PersistentVolume"],
        &["spec", "capacity", "storage"],
        Grows,
    ),
    // Charts ship empty keys for whatever makes the certificate or password. In a ConfigMap an
    // empty value is often meant, so a person's edit is drift.
    row(
        &["Secret"],
        &["data", ANY_KEY],
        FillsEmpty { by_hand: true },
    )
    .data(),
    row(
        &["ConfigMap"],
        &["data", ANY_KEY],
        FillsEmpty { by_hand: false },
    )
    .data(),
    row(
        &["ConfigMap"],
        &["binaryData", ANY_KEY],
        FillsEmpty { by_hand: false },
    )
    .data(),
];

const fn row(
    kinds: &'static [&'static str],
    path: &'static [&'static str],
    rule: FieldRule,
) -> FieldRow {
    FieldRow {
        kinds,
        path,
        applies: |_| true,
        rule,
        is_data: false,
    }
}

impl FieldRow {
    const fn when(self, applies: fn(&Value) -> bool) -> Self {
        Self { applies, ..self }
    }

    const fn data(self) -> Self {
        Self {
            is_data: true,
            ..self
        }
    }
}

pub fn rows(kind: &str) -> impl Iterator<Item = &'static FieldRow> {
    TABLE.iter().filter(move |row| row.kinds.contains(&kind))
}

fn is_ca_placeholder(manifest: &Value, value: &Value) -> bool {
    let bytes = value.as_str().and_then(secret::decode).unwrap_or_default();
    let is_certificate = String::from_utf8_lossy(&bytes).contains("-----BEGIN CERTIFICATE-----");
    !is_certificate || asks_for_ca(manifest)
}

fn asks_for_ca(object: &Value) -> bool {
    const REQUESTS: [&str; 5] = [
        "cert-manager.io/inject-ca-from",
        "cert-manager.io/inject-ca-from-secret",
        "cert-manager.io/inject-apiserver-ca",
        "service.beta.openshift.io/inject-cabundle",
        "service.alpha.openshift.io/inject-cabundle",
    ];
    let annotations = &object["metadata"]["annotations"];
    let mut values = REQUESTS.iter().filter_map(|name| annotations.get(name));
    values.any(|value| value != "false")
}

fn is_platform_exclusion(entry: &AtomicEntry) -> bool {
    let excludes = entry.value["operator"] == "NotIn" || entry.value["operator"] == "DoesNotExist";
    let name = entry.name();
    let is_of_aks = ["control-plane", "kubernetes.azure.com/managedby"].contains(&name);
    excludes
        && (is_of_aks || name.contains("gardener.cloud/") || name == "webhooks.knative.dev/exclude")
}
