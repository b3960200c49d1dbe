//! Recognises the objects that the running pod itself depends on.

use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use super::{
    Key, Kind,
    pod::{self, items},
};

const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const POD_NAME: &str = "authentication.kubernetes.io/pod-name";

/// The ServiceAccount that we run as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub namespace: String,
    pub service_account: String,
    pub pod: Option<String>,
}

impl Identity {
    /// From the `userInfo` of a SelfSubjectReview; `None` for anyone but a ServiceAccount.
    pub fn read(user: &UserInfo) -> Option<Self> {
        let account = user.username.as_ref()?.strip_prefix(ACCOUNT_PREFIX)?;
        let (namespace, name) = account.split_once(':')?;
        let pod = user.extra.as_ref().and_then(|it| it.get(POD_NAME)?.first());
        Some(Self {
            namespace: namespace.into(),
            service_account: name.into(),
            pod: pod.cloned(),
        })
    }

    /// Whether `object` is our pod, or the workload that made it.
    ///
    /// A pod's name starts with its workload's, cut to leave room for a random suffix. Judging by
    /// that and the ServiceAccount needs no right to read pods.
    pub fn runs_in(&self, key: &Key, object: &Value) -> bool {
        let spec = pod::spec(object);
        let stem: String = format!("{}-", key.name()).chars().take(58).collect();
        key.namespace() == Some(&self.namespace)
            && spec.is_object()
            && pod::service_account(spec) == self.service_account
            && self
                .pod
                .as_ref()
                .is_none_or(|pod| pod == key.name() || pod.starts_with(&stem))
    }

    /// The role that this binding gives us, if it gives us one.
    pub fn role_from(&self, key: &Key, binding: &Value) -> Option<Key> {
        let is_us = |subject: &Value| match (subject["kind"].as_str(), subject["name"].as_str()) {
            (Some("ServiceAccount"), Some(name)) => {
                name == self.service_account
                    && subject["namespace"].as_str().or(key.namespace()) == Some(&self.namespace)
            }
            (Some("User" | "SystemUser"), Some(name)) => {
                name == format!(
                    "{ACCOUNT_PREFIX}{}:{}",
                    self.namespace, self.service_account
                )
            }
            (Some("Group" | "SystemGroup"), Some(name)) => {
                name.strip_prefix("system:serviceaccounts:") == Some(&self.namespace)
            }
            _ => false,
        };
        // OpenShift's bindings name no kind: a role without a Namespace is a ClusterRole.
        let implied = match binding["roleRef"]["namespace"].as_str() {
            None | Some("") => "ClusterRole",
            Some(_) => "Role",
        };
        let kind = binding["roleRef"]["kind"].as_str().unwrap_or(implied);
        let name = binding["roleRef"]["name"].as_str()?;
        let namespace = key.namespace().filter(|_| kind == "Role");
        let kind = Kind::new("rbac.authorization.k8s.io", kind);
        let role = Key::new(&kind, namespace, name);
        items(&binding["subjects"]).any(is_us).then_some(role)
    }

    /// Whether this is our Namespace, ServiceAccount, workload or one of our bindings.
    pub fn depends_on(&self, key: &Key, object: &Value) -> bool {
        match key.kind_str() {
            "Namespace" => key.name() == self.namespace,
            "ServiceAccount" => {
                key.namespace() == Some(&self.namespace) && key.name() == self.service_account
            }
            _ => self.runs_in(key, object) || self.role_from(key, object).is_some(),
        }
    }
}
