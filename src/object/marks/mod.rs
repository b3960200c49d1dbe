//! The labels and annotations that we write and read.

pub(super) mod checksums;
pub mod keep;
pub mod share;
pub(super) mod tool;
pub mod tool_marks;
pub mod unit;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub const OWNED: &str = "azure.openshift.io/owned-by-sync-pod";
pub const PART_OF: &str = "applyset.kubernetes.io/part-of";
pub const OWNER: &str = "syncpod.dev/owner";
pub const DIGEST: &str = "syncpod.dev/digest";
/// Set on an object that existed before we first wrote it.
pub const ADOPTED: &str = "syncpod.dev/adopted";
/// Set on an object that another set had first.
pub const MOVED: &str = "syncpod.dev/moved";
/// Digests of what the manifest has in fields that controllers replace or extend.
pub const DECLARED: &str = "syncpod.dev/declared";
/// The fields whose values were decrypted, as JSON.
pub const DECRYPTED: &str = "syncpod.dev/decrypted";
/// Set on a ConfigMap or Secret that a workload uses: a `ContentMark` as JSON.
pub const CONTENT: &str = "syncpod.dev/content";
/// Set on a workload: its `TemplateChecksums` as JSON.
pub const CHECKSUMS: &str = "syncpod.dev/checksums";
/// Set on a hook's Job or Pod: a `RunMark` as JSON.
pub const HOOK_RUN: &str = "syncpod.dev/hook-run";
/// The label of a Secret that holds a part of a stored revision: the set's id.
pub const HISTORY_OF: &str = "syncpod.dev/history-of";

pub const LABELS: [&str; 2] = [OWNED, PART_OF];
pub const ANNOTATIONS: [&str; 8] = [
    OWNER, DIGEST, ADOPTED, MOVED, DECLARED, DECRYPTED, CONTENT, CHECKSUMS,
];

/// kubectl's copy of a whole manifest, Secret values included.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// With the value `keep`, a chart's way to say `syncpod.dev/prune: "false"`.
pub const HELM_POLICY: &str = "helm.sh/resource-policy";

/// The annotation of kustomize and kpt for a manifest that is not meant for a cluster.
pub const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";

/// A key that people set, as an annotation or a label: its name, then other accepted names.
#[derive(Clone, Copy)]
pub struct Setting(pub &'static [&'static str]);

pub const APPLY: Setting = Setting(&[
    "syncpod.dev/apply",
    "azure.openshift.io/sync-pod-optionally-apply",
]);
pub const IF_SERVED: Setting = Setting(&["syncpod.dev/if-served"]);
pub const WAIT: Setting = Setting(&[
    "syncpod.dev/wait",
    "azure.openshift.io/sync-pod-wait-for-readiness",
]);
pub const READINESS_PATH: Setting = Setting(&[
    "syncpod.dev/readiness-path",
    "azure.openshift.io/sync-pod-readiness-path",
]);
pub const PROTECT: Setting = Setting(&["syncpod.dev/protect", "openshift.io/reconcile-protect"]);
pub const PROTECTABLE: Setting = Setting(&["syncpod.dev/protectable"]);
pub const PRUNE: Setting = Setting(&["syncpod.dev/prune"]);
pub const ALLOW_DELETE: Setting = Setting(&["syncpod.dev/allow-delete"]);
pub const RECREATE: Setting = Setting(&["syncpod.dev/recreate"]);
pub const WAVE: Setting = Setting(&["syncpod.dev/wave", "argocd.argoproj.io/sync-wave"]);
pub const DEPENDS_ON: Setting = Setting(&["syncpod.dev/depends-on"]);
/// The same in the syntax of kpt and cli-utils.
pub const KPT_DEPENDS_ON: Setting = Setting(&["config.kubernetes.io/depends-on"]);
pub const IGNORE: Setting = Setting(&["syncpod.dev/ignore"]);

impl Setting {
    pub fn name(self) -> &'static str {
        self.0[0]
    }

    /// The values under all of the names, annotations before labels.
    fn values(self, metadata: &Value) -> impl Iterator<Item = &str> {
        let places = move |name| [&metadata["annotations"][name], &metadata["labels"][name]];
        self.0.iter().flat_map(places).filter_map(Value::as_str)
    }

    pub fn find(self, metadata: &Value) -> Option<&str> {
        self.values(metadata).next()
    }

    /// Whether any of its spellings has this value. For protect and prune, one spelling is enough even if another disagrees.
    pub fn any_is(self, metadata: &Value, wanted: bool) -> bool {
        self.values(metadata).any(|it| boolean(it) == Some(wanted))
    }
}

/// An annotation that holds JSON. One that cannot be read counts as absent.
pub fn read_json<T: DeserializeOwned>(metadata: &Value, name: &str) -> Option<T> {
    serde_json::from_str(metadata["annotations"][name].as_str()?).ok()
}

/// The items of a list with commas, trimmed and without empty ones.
pub fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}

/// `true` or `false`, in any letter case.
pub fn boolean(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}
