//! What `--uninstall` looks up: the stored delete hooks, and where a set is that it did not find. It
//! never uninstalls a set in another Namespace, which may be someone else's set of the same name.

use std::fmt::Display;

use super::{BundleSpec, Fatal, error::failure};
use crate::{
    bundle::Bundle,
    cluster::Cluster,
    history::{Chunks, LoadError},
    inventory::Owner,
    plan::DesiredBundle,
    release::read_record,
    report::Report,
};

/// An uninstall needs only the bundle's delete hooks. The embedded ones are not for another set.
pub async fn delete_hooks(
    spec: &BundleSpec,
    bundle: Bundle,
    keeps_objects: bool,
    cluster: &Cluster,
    owner: &Owner,
) -> Result<DesiredBundle, Fatal> {
    let is_other_set = spec.names_other_set(&bundle);
    let mut bundle = spec.desired(bundle);
    if is_other_set || keeps_objects {
        bundle.objects.clear();
    }
    match is_other_set && !keeps_objects && !spec.no_hooks {
        true => Ok(stored_bundle(cluster, owner).await?.unwrap_or(bundle)),
        false => Ok(bundle),
    }
}

/// The current revision's bundle, if that is stored. The pass reports a record that cannot be used.
pub async fn stored_bundle(
    cluster: &Cluster,
    owner: &Owner,
) -> Result<Option<DesiredBundle>, Fatal> {
    let record = read_record(&cluster.as_self(), owner)
        .await
        .map_err(failure)?;
    // An uninstall deletes the stored revisions before the record, and may have been killed in between.
    let progress = record.as_ref().and_then(|record| record.revision.as_ref());
    let has_no_hooks = progress.is_none();
    if progress.is_some_and(|it| it.is_uninstall() && !it.is_due(it.pre) && !it.is_due(it.post)) {
        return Ok(None);
    }
    let current = record
        .as_ref()
        .and_then(|record| record.history.on_cluster());
    let Some(current) = current.filter(|entry| entry.is_stored()) else {
        if progress.is_some_and(|it| it.has_delete_hooks) {
            return Err(unknown_hooks("the revision is not stored"));
        }
        if progress.is_some() {
            tracing::warn!("the revision is not stored, so delete hooks run only with -f");
        }
        return Ok(None);
    };
    let loaded = Chunks { cluster, owner }.load(current).await;
    if has_no_hooks && loaded.as_ref().is_err_and(LoadError::is_damage) {
        return Ok(None);
    }
    loaded.map(Some).map_err(unknown_hooks)
}

fn unknown_hooks(cause: impl Display) -> Fatal {
    failure(format!(
        "the delete hooks are unknown, because {cause}; give the bundle with -f, or --no-hooks"
    ))
}

/// Tells where else a set of this name is. That is an error, unless the user chose the Namespace: then the set
/// may just be uninstalled already.
pub async fn say_where(
    cluster: &Cluster,
    owner: &Owner,
    is_namespace_chosen: bool,
    report: &mut Report,
) {
    let namespaces = super::namesakes::find_elsewhere(cluster, owner).await;
    if namespaces.is_empty() {
        return;
    }
    let flags = Vec::from_iter(namespaces.iter().map(|namespace| format!("-n {namespace}")));
    let message = format!(
        "a set {} is in the Namespace {}; to uninstall it, give {}",
        owner.name,
        namespaces.join(" and in "),
        flags.join(" or ")
    );
    match is_namespace_chosen {
        true => report.notes.push(message),
        false => report.errors.push(message),
    }
}
