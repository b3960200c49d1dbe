//! Creates a Namespace on the member for each selected hub Namespace, and sets its Pod Security level.

use std::sync::Arc;

use crate::{
    cluster::ApiError,
    hub::{
        link::{context::LinkContext, replicator::Replicator},
        requests::{MANAGER, namespace_key},
        rules::{
            copy,
            namespace_map::MemberNamespace,
            pod_security::{self, Level},
        },
    },
    object::{Key, apis},
};

pub fn desire(replicator: &Replicator, key: &Key) {
    let context = &replicator.context;
    if !context.is_mapped() {
        return;
    }
    let hub_name = key.name();
    let place = context.namespace_map.lock().member_namespace(hub_name);
    let is_used = || {
        let mut resources = replicator.resources();
        resources.any(|resource| !resource.watch.within(Some(hub_name)).is_empty())
    };
    let namespace = match place {
        // With `sync bind`, the provider gets a Namespace only once the hub Namespace has an object to send.
        Some(MemberNamespace::Pending(_)) if context.target.is_binding() && !is_used() => None,
        Some(MemberNamespace::Owned(name) | MemberNamespace::Pending(name)) => {
            copy::namespace(&context.id, hub_name, &name, context.level(hub_name))
        }
        Some(MemberNamespace::Lent(_) | MemberNamespace::Foreign(_)) | None => None,
    };
    replicator.set_replica(key, None, namespace.map(Arc::new));
}

/// Raises the level of a Namespace that the link owns. The write carries the cached resourceVersion, so it
/// cannot undo a stricter level.
pub async fn tighten_pod_security(context: &LinkContext, hub_name: &str) -> Result<(), ApiError> {
    let Some(MemberNamespace::Owned(name)) =
        context.namespace_map.lock().member_namespace(hub_name)
    else {
        return Ok(());
    };
    let (key, wanted) = (namespace_key(&name), context.level(hub_name));
    let live = context.member_namespaces.get(&key).map(|live| live.value());
    let Some(before) = live.filter(|live| Level::of(live) < wanted) else {
        return Ok(());
    };
    let mut after = before.clone();
    after["metadata"]["labels"][pod_security::LABEL] = wanted.to_string().into();
    let member = context.on_member.managed_by(MANAGER);
    member
        .edit(&apis::namespaces(), &key, "", &before, &after)
        .await
        .map(drop)
}

pub fn problems(context: &LinkContext) -> Vec<String> {
    let mut problems = Vec::new();
    let map = context.namespace_map.lock();
    for hub_name in map.selected() {
        match map.member_namespace(hub_name) {
            Some(MemberNamespace::Foreign(name)) => problems.push(map.conflict(hub_name, &name)),
            Some(MemberNamespace::Lent(name)) => {
                let (level, label) = (context.level(hub_name), pod_security::LABEL);
                if map.level(&name) < Some(level) {
                    problems.push(format!(
                        "the lent Namespace {name} lets tenants run more than Pod Security {level} would; its administrator labels it {label}={level}"
                    ));
                }
            }
            _ => {}
        }
    }
    problems
}
