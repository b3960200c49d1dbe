//! What the hub holds for an agent: its account, its token and its roles. Also the agent's kubeconfig for the hub.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};

use super::{
    Options, RequestError,
    api::SyncTarget,
    bind::{ProviderKubeconfigError, read_credential},
    rules::{credential, namespace_map::may_be_sent, rights},
};
use crate::{
    cluster::{Cluster, Detail, Query},
    object::{Api, apis},
};

pub fn account(target: &str) -> String {
    format!("sync-agent-{target}")
}

pub struct AgentSetup {
    pub objects: Vec<Value>,
    pub warnings: BTreeSet<String>,
}

impl AgentSetup {
    /// Without `given_account` the agent gets an account of its own, and a token.
    pub async fn read(
        hub: &Cluster,
        options: &Options,
        target: &SyncTarget,
        given_account: Option<&str>,
    ) -> Result<Self, RequestError> {
        let home = &options.namespace;
        let hub_id = options.read_hub_id(hub).await?;
        let mut namespaces = hub
            .list(&Query::all(&apis::namespaces(), None, Detail::Whole))
            .await?;
        namespaces.retain(|live| !live.terminating);
        let is_selected =
            |namespace: &Value| may_be_sent(&hub_id, home, namespace) && target.receives(namespace);
        let selected = namespaces.iter().filter(|live| is_selected(&live.value()));
        let selected = Vec::from_iter(selected.map(|live| live.key.name().to_owned()));

        let (role, own_account) = (
            format!("syncpod:agent:{}", target.name()),
            account(target.name()),
        );
        let grants = rights::agent(target, home, &selected);
        let mut objects = grants.to_objects(&role, home, given_account.unwrap_or(&own_account));
        // Drop the tenants' Namespaces: applying one without its labels could deselect it.
        objects
            .retain(|object| object["kind"] != "Namespace" || object["metadata"]["name"] == *home);
        if given_account.is_none() {
            objects.extend(account_objects(home, &own_account));
        }

        // kubectl apply deletes nothing, so a Role that is no longer needed is printed without rules.
        let api = Api::v1("Role.rbac.authorization.k8s.io", "roles", true);
        let named = Query::one(&api, &api.key(None, &role));
        let mut warnings = grants.warnings;
        let existing = hub.list(&named).await.unwrap_or_else(|error| {
            warnings.insert(format!("earlier Roles are not emptied: {error}"));
            Vec::new()
        });
        let places = existing.iter().filter_map(|live| live.key.namespace());
        let is_stale = |name: &&str| {
            let exists = namespaces.iter().any(|it| it.key.name() == *name);
            exists && name != home && !selected.iter().any(|it| it == name)
        };
        for name in places.filter(is_stale) {
            let metadata = json!({"name": role, "namespace": name});
            objects.push(json!({"apiVersion": api.api_version(), "kind": "Role", "metadata": metadata, "rules": []}));
        }
        Ok(Self { objects, warnings })
    }
}

/// A ServiceAccount, and the Secret into which the cluster puts its token.
pub fn account_objects(namespace: &str, name: &str) -> [Value; 2] {
    let annotations = json!({"kubernetes.io/service-account.name": name});
    [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}),
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
            "type": "kubernetes.io/service-account-token",
        }),
    ]
}

/// The agent's kubeconfig: the cluster of an administrator's kubeconfig, with a token file in place of their credentials.
pub fn kubeconfig(
    file: &Path,
    server: Option<&str>,
    token_file: &str,
) -> Result<Value, ProviderKubeconfigError> {
    let mut cluster = read_credential(file, None)?.cluster;
    cluster.retain(|name, _| credential::CLUSTER_FIELDS.contains(&name.as_str()));
    cluster.extend(server.map(|server| ("server".into(), server.into())));
    let user = json!({"tokenFile": token_file});
    Ok(credential::kubeconfig(
        "hub",
        &cluster.into(),
        "agent",
        &user,
    ))
}
