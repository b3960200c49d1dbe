//! Every field of an AppProject. Any other is refused.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProjectSpec {
    pub source_repos: Vec<String>,
    pub source_namespaces: Vec<String>,
    pub destinations: Vec<Destination>,
    pub cluster_resource_whitelist: Vec<KindRule>,
    pub cluster_resource_blacklist: Vec<KindRule>,
    /// Without it every kind is allowed, and with an empty one none is.
    pub namespace_resource_whitelist: Option<Vec<KindRule>>,
    pub namespace_resource_blacklist: Vec<KindRule>,

    // Refused unless they are empty.
    pub sync_windows: Vec<Value>,
    pub signature_keys: Vec<Value>,
    pub destination_service_accounts: Vec<Value>,
    pub permit_only_project_scoped_clusters: bool,

    // For Argo CD's users and its page.
    description: String,
    roles: Vec<UserRole>,
    orphaned_resources: OrphanWarnings,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    pub server: String,
    pub name: String,
    pub namespace: String,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct KindRule {
    pub group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct UserRole {
    name: String,
    description: String,
    groups: Vec<String>,
    policies: Vec<String>,
    jwt_tokens: Vec<BTreeMap<String, Value>>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct OrphanWarnings {
    warn: bool,
    ignore: Vec<KindRule>,
}

/// The project that Argo CD creates when it starts.
pub fn allowing_all() -> ProjectSpec {
    let star = || "*".to_owned();
    ProjectSpec {
        source_repos: vec![star()],
        destinations: vec![Destination {
            server: star(),
            namespace: star(),
            name: String::new(),
        }],
        cluster_resource_whitelist: vec![KindRule {
            group: star(),
            kind: star(),
            name: String::new(),
        }],
        ..ProjectSpec::default()
    }
}
