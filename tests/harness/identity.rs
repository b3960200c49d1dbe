//! Users of a control plane, and their rights.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::isolated;
use super::{Client, Manifest, Run, eventually, object, run, temp_dir, tools};

/// A user and the way by which it reaches a cluster.
#[derive(Clone)]
pub struct Identity {
    /// The name in the audit log.
    pub user: String,
    pub token: String,
    pub server: String,
    pub ca_pem: Option<String>,
    files: Arc<TempDir>,
}

impl Identity {
    pub fn new(user: String, token: String, server: String, ca_pem: Option<String>) -> Self {
        let identity = Self {
            user,
            token,
            server,
            ca_pem,
            files: Arc::new(temp_dir()),
        };
        std::fs::write(
            identity.kubeconfig(),
            identity.kubeconfig_json().to_string(),
        )
        .unwrap();
        identity
    }

    /// The same user at another address.
    pub fn via(&self, server: String, ca_pem: Option<String>) -> Self {
        Self::new(self.user.clone(), self.token.clone(), server, ca_pem)
    }

    /// The path of [`Self::kubeconfig_json`], for as long as a clone of this identity lives.
    pub fn kubeconfig(&self) -> PathBuf {
        self.files.path().join("kubeconfig")
    }

    /// A kubeconfig with everything inline.
    pub fn kubeconfig_json(&self) -> Value {
        let mut cluster = json!({"server": self.server});
        if let Some(pem) = &self.ca_pem {
            cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
        }
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        })
    }

    /// `kubectl` or `helm`, as this user.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = isolated(tools::path(name));
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Run {
        run(self.tool("kubectl").args(args)).exits(0)
    }
}

/// An RBAC rule from lists that are separated by spaces: `rule("apps", "deployments", "get list")`.
pub fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |list: &str| list.split(' ').map(Value::from).collect::<Value>();
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

/// A role that is bound to a user.
pub struct Grant {
    cluster: Client,
    binding: String,
    /// Asks for the first right of the role.
    review: Value,
}

impl Grant {
    /// Returns once the server honours it.
    pub(super) fn new(
        cluster: &Client,
        user: &str,
        namespace: Option<&str>,
        rules: &[Value],
    ) -> Self {
        let name = format!("grant-{:08x}", fastrand::u32(..));
        let role = if namespace.is_some() {
            "Role"
        } else {
            "ClusterRole"
        };
        let rbac = |kind: &str| {
            object("rbac.authorization.k8s.io/v1", kind, &name)
                .with("/metadata/namespace", namespace)
        };
        cluster.create(rbac(role).with("/rules", rules));
        let binding = cluster.create(
            rbac(&format!("{role}Binding"))
                .with("/roleRef", json!({"kind": role, "name": name}))
                .with("/subjects", json!([{"kind": "User", "name": user}])),
        );
        let first = |list: &str| &rules[0][list][0];
        let review = json!({"spec": {"user": user, "resourceAttributes": {
            "namespace": namespace, "group": first("apiGroups"), "resource": first("resources"),
            "verb": first("verbs"), "name": first("resourceNames"),
        }}});
        let grant = Self {
            cluster: cluster.clone(),
            binding: binding.key(),
            review,
        };
        eventually("the server honours the new role", || grant.is_honoured());
        grant
    }

    /// Returns once the server refuses the role's first right, which no other role may give.
    pub fn revoke(self) {
        self.cluster.delete(&self.binding);
        eventually("the server forgets the role", || !self.is_honoured());
    }

    fn is_honoured(&self) -> bool {
        let answer = self.cluster.request(
            "POST",
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            &self.review,
        );
        answer.unwrap()["status"]["allowed"] == true
    }
}
