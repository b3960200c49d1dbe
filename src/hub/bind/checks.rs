//! What `sync bind` checks before it writes anything.

use std::{collections::BTreeSet, sync::Arc};

use super::{BindError, Binding, binding::MANAGER};
use crate::{
    cluster::{ApiError, Cluster, Detail},
    hub::{
        api::SyncTarget,
        read_targets,
        requests::{cluster_id, definition_key, missing_verbs},
        rules::{
            rights::{APPLY, READ, READ_AND_APPLY},
            schema::{Import, ImportError},
        },
    },
    object::{Api, apis, fields::Manager},
    plan::rbac::MANAGE,
};

#[derive(Debug, thiserror::Error)]
enum NotImportable {
    #[error("its CRD cannot be read: {0}")]
    Unreadable(#[from] ApiError),
    #[error("it has no CRD on the provider, so it cannot be imported")]
    NoDefinition,
    #[error(transparent)]
    Refused(#[from] ImportError),
}

/// Returns the resources for the target's spec: those asked for, and those that it has already.
pub async fn run(
    binding: &Binding,
    hub: &Cluster,
    provider: &Cluster,
) -> Result<Vec<String>, BindError> {
    let targets = read_targets(hub).await.map_err(BindError::Hub)?;
    let (existing, others): (Vec<_>, Vec<_>) = targets
        .into_iter()
        .partition(|target| target.name() == binding.target);
    let catalog = provider.catalog().await.map_err(BindError::on_provider)?;
    let mut problems = Vec::new();
    let mut bound = Vec::new();
    for name in &binding.resources {
        let Some(api) = catalog.search(name) else {
            problems.push(format!(
                "the provider does not serve {name}; list what it has with kubectl api-resources"
            ));
            continue;
        };
        if let Err(why) = check_import(binding, hub, provider, &api.resource(), &others).await {
            problems.push(format!("{name}: {why}"));
        }
        bound.push(api.clone());
    }
    let missing_rights = check_rights(binding, provider, &bound).await;
    problems.extend(missing_rights.map_err(BindError::on_provider)?);
    if problems.is_empty() {
        problems.extend(match existing.first() {
            Some(existing) => {
                let provider_id = cluster_id(provider).await.map_err(BindError::Provider)?;
                check_target(binding, existing, &provider_id)
            }
            None => check_secret(binding, hub)
                .await
                .map_err(BindError::on_hub)?,
        });
    }
    if !problems.is_empty() {
        return Err(BindError::Refused(problems.join("\n")));
    }
    // Dropping a resource would orphan its copies, so binding again only adds.
    let kept = existing
        .iter()
        .flat_map(|target| &target.spec.resources)
        .map(|rule| rule.resource.clone());
    let resources: BTreeSet<_> = bound.iter().map(|api| api.resource()).chain(kept).collect();
    Ok(resources.into_iter().collect())
}

async fn check_import(
    binding: &Binding,
    hub: &Cluster,
    provider: &Cluster,
    resource: &str,
    others: &[Arc<SyncTarget>],
) -> Result<(), NotImportable> {
    let api = apis::custom_resource_definitions();
    let key = definition_key(resource);
    let definition = provider
        .get(&api, &key)
        .await?
        .ok_or(NotImportable::NoDefinition)?;
    let import = Import::new(&binding.target, &definition)?;
    // A failed read of the hub's CRD is ignored: the user may lack the right, and the link checks again.
    let on_hub = hub.get(&api, &key).await.ok().flatten();
    let on_hub = on_hub.map(|found| Detail::Whole.summarize(&api, found));
    let peers: Vec<_> = others
        .iter()
        .filter(|other| other.imports(resource))
        .cloned()
        .collect();
    import.decide(on_hub.as_ref(), &peers)?;
    Ok(())
}

async fn check_rights(
    binding: &Binding,
    provider: &Cluster,
    bound: &[Arc<Api>],
) -> Result<Vec<String>, ApiError> {
    let mut problems = Vec::new();
    let mut require = async |namespace: Option<&str>, api: &Api, name: Option<&str>, verbs| {
        let missing = missing_verbs(provider, namespace, api, name, verbs).await?;
        if !missing.is_empty() {
            let (verbs, resource) = (missing.join(", "), api.resource());
            let place = namespace.map(|it| format!(" in {it}")).unwrap_or_default();
            problems.push(format!(
                "this kubeconfig may not {verbs} {resource}{place} on the provider; ask for those rights"
            ));
        }
        Ok::<_, ApiError>(())
    };
    let home = Some(binding.namespace.as_str());
    require(None, &apis::namespaces(), None, MANAGE).await?;
    require(home, &apis::leases(), None, APPLY).await?;
    require(home, &apis::config_maps(), None, READ_AND_APPLY).await?;
    if binding.secret_selector.is_some() {
        require(None, &apis::secrets(), None, READ).await?;
    }
    for api in bound {
        require(None, api, None, MANAGE).await?;
    }
    let definitions = apis::custom_resource_definitions();
    for api in bound {
        require(None, &definitions, Some(&api.resource()), READ).await?;
    }
    Ok(problems)
}

fn check_target(binding: &Binding, existing: &SyncTarget, provider_id: &str) -> Option<String> {
    let name = &binding.target;
    let spec = &existing.spec;
    let is_this_binding = spec.kubeconfig_secret_ref == Some(binding.secret_ref())
        && existing.is_binding()
        && existing
            .status
            .member_id
            .as_ref()
            .is_none_or(|stored| stored == provider_id);
    if !is_this_binding {
        return Some(format!(
            "the SyncTarget {name} exists, and is no binding to this provider; choose another --target"
        ));
    }
    // Changing a selector deletes what it no longer selects. A forgotten flag must not cause that.
    let secret_rule = existing.upsync_rule("secrets");
    let flag = if spec.namespace_selector.as_ref() != Some(&binding.namespace_selector) {
        "--namespace-selector"
    } else if secret_rule.is_some_and(|rule| rule.selector != binding.secret_selector) {
        "--secret-selector"
    } else {
        return None;
    };
    Some(format!(
        "the SyncTarget {name} has another {flag}; repeat that one, or edit the target first"
    ))
}

async fn check_secret(binding: &Binding, hub: &Cluster) -> Result<Option<String>, ApiError> {
    let key = binding.secret_key();
    let secret = hub.get(&apis::secrets(), &key).await?;
    let is_foreign = secret
        .is_some_and(|secret| !Manager::all(&secret).any(|manager| manager.name() == MANAGER));
    Ok(is_foreign
        .then(|| format!("{key} exists, and sync bind did not write it; choose another --target")))
}
