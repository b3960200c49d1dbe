//! The names that Argo CD gives its kinds, labels and annotations.

use serde_json::Value;

pub const APPLICATION: &str = "Application.argoproj.io";
pub const APPLICATION_SET: &str = "ApplicationSet.argoproj.io";
pub const PROJECT: &str = "AppProject.argoproj.io";

/// Where Argo CD is installed, unless someone has chosen otherwise.
pub const USUAL_NAMESPACE: &str = "argocd";
pub const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
pub const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
pub const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

pub fn annotation<'a>(manifest: &'a Value, name: &str) -> Option<&'a str> {
    manifest["metadata"]["annotations"][name].as_str()
}

/// Whether Argo CD leaves this object alone when its manifest goes.
pub fn is_kept(manifest: &Value) -> bool {
    let options = annotation(manifest, SYNC_OPTIONS).unwrap_or_default();
    let keeps = [
        "Prune=false",
        "Delete=false",
        "Prune=confirm",
        "Delete=confirm",
    ];
    options.split(',').any(|it| keeps.contains(&it.trim()))
}

/// Whether Argo CD deletes an Application's objects with it.
pub fn has_finalizer(manifest: &Value) -> bool {
    let finalizers = manifest["metadata"]["finalizers"].as_array().into_iter();
    let mut endings = finalizers
        .flatten()
        .filter_map(|it| it.as_str()?.strip_prefix(FINALIZER));
    endings.any(|it| ["", "/foreground", "/background"].contains(&it))
}

pub fn wave(manifest: &Value) -> Result<i32, String> {
    let wave = annotation(manifest, SYNC_WAVE).map_or(Ok(0), |it| it.trim().parse());
    wave.map_err(|_| format!("{SYNC_WAVE} is not a whole number; correct it"))
}
