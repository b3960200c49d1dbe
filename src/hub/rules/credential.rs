//! A kubeconfig from a Secret is untrusted: it could name files to read and programs to run. We
//! rebuild it from the few fields that are safe, and refuse it if it has any other.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use crate::cluster::Kubeconfig;

pub const CLUSTER_FIELDS: [&str; 3] = ["server", "certificate-authority-data", "tls-server-name"];
const USER_FIELDS: [&str; 3] = ["token", "client-certificate-data", "client-key-data"];
/// These fields are harmless, so they are dropped instead of refused.
const IGNORED: [&str; 2] = ["extensions", "disable-compression"];

/// No message quotes a value from the kubeconfig.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CredentialError {
    #[error("it is not a valid kubeconfig")]
    Malformed,
    #[error("it has no {0} for its current context")]
    Missing(&'static str),
    #[error("its server is not a plain https URL")]
    NotHttps,
    #[error(
        "it sets {0}; only server, certificate-authority-data, tls-server-name, token, client-certificate-data and client-key-data are allowed"
    )]
    Forbidden(String),
    #[error("it sets exec; only a program named by --allow-exec-plugin may run, and without env")]
    Exec,
    #[error("no client can be made from its certificates, token or plugin")]
    NoClient,
}

/// The `cluster` and the `user` of a kubeconfig's current context.
pub struct Credential {
    pub cluster: Map<String, Value>,
    pub user: Map<String, Value>,
}

impl Credential {
    /// `context` overrides the current one.
    pub fn read(text: &[u8], context: Option<&str>) -> Result<Self, CredentialError> {
        let kubeconfig = Kubeconfig::parse(text).map_err(|_| CredentialError::Malformed)?;
        let only = match &kubeconfig.config.contexts[..] {
            [] => return Err(CredentialError::Malformed),
            [only] => Some(only.name.as_str()),
            _ => None,
        };
        let name = context.or(kubeconfig.context_name(None)).or(only);
        let context = name.and_then(|name| kubeconfig.context(name));
        let context = context.ok_or(CredentialError::Missing("context"))?;
        let user = context.user.and_then(|name| kubeconfig.user(&name));
        // kube's types keep the fields that they do not know, so the allow-list sees those too.
        let fields = |section, entry| match entry {
            Value::Object(fields) => Ok(fields),
            _ => Err(CredentialError::Missing(section)),
        };
        Ok(Self {
            cluster: fields("cluster", json!(kubeconfig.cluster(&context.cluster)))?,
            user: fields("user", json!(user))?,
        })
    }

    /// A kubeconfig with nothing but the allowed fields.
    pub fn rebuild(&self, allowed_plugins: &[PathBuf]) -> Result<Value, CredentialError> {
        let is_set = |value: &Value| {
            ![json!(null), json!(false), json!(""), json!([]), json!({})].contains(value)
        };
        let mut user = self.user.clone();
        let exec = user.remove("exec").filter(is_set);
        let keep = |fields: &Map<String, Value>, allowed: &[&str]| {
            let set = fields
                .iter()
                .filter(|(name, value)| is_set(value) && !IGNORED.contains(&name.as_str()));
            set.map(|(name, value)| match allowed.contains(&name.as_str()) {
                true => Ok((name.clone(), value.clone())),
                false => Err(CredentialError::Forbidden(name.chars().take(40).collect())),
            })
            .collect::<Result<Value, _>>()
        };
        let cluster = keep(&self.cluster, &CLUSTER_FIELDS)?;
        let mut user = keep(&user, &USER_FIELDS)?;
        if !cluster["server"].as_str().is_some_and(is_plain_https) {
            return Err(CredentialError::NotHttps);
        }
        if let Some(exec) = exec {
            let is_command = |path: &PathBuf| path.to_str().is_some_and(|it| exec["command"] == it);
            if !allowed_plugins.iter().any(is_command) || is_set(&exec["env"]) {
                return Err(CredentialError::Exec);
            }
            user["exec"] = json!({"apiVersion": exec["apiVersion"], "command": exec["command"], "args": exec["args"], "interactiveMode": "Never"});
        }
        Ok(kubeconfig("member", &cluster, "member", &user))
    }

    pub fn to_kubeconfig(
        &self,
        allowed_plugins: &[PathBuf],
    ) -> Result<Kubeconfig, CredentialError> {
        Kubeconfig::from_value(self.rebuild(allowed_plugins)?)
            .map_err(|_| CredentialError::Malformed)
    }
}

fn is_plain_https(server: &str) -> bool {
    server.parse::<http::Uri>().is_ok_and(|url| {
        let is_plain_host = url.authority().is_some_and(|it| !it.as_str().contains('@'));
        url.scheme_str() == Some("https") && url.query().is_none() && is_plain_host
    })
}

/// A kubeconfig with one context, which is named as its cluster is.
pub fn kubeconfig(name: &str, cluster: &Value, user_name: &str, user: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": user_name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": user_name, "user": user}],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(cluster: Value, user: Value) -> Result<(), CredentialError> {
        let mut credential = Credential {
            cluster: cluster.as_object().unwrap().clone(),
            user: user.as_object().unwrap().clone(),
        };
        credential
            .cluster
            .entry("server")
            .or_insert("https://127.0.0.1:1".into());
        credential.to_kubeconfig(&["/bin/allowed".into()]).map(drop)
    }

    #[test]
    fn every_field_outside_the_list_is_refused_by_name() {
        for name in [
            "certificate-authority",
            "proxy-url",
            "insecure-skip-tls-verify",
            "invented",
        ] {
            assert_eq!(
                check(json!({name: "x"}), json!({})),
                Err(CredentialError::Forbidden(name.into()))
            );
        }
        for name in [
            "auth-provider",
            "tokenFile",
            "client-certificate",
            "client-key",
            "as",
            "as-groups",
            "username",
        ] {
            assert_eq!(
                check(json!({}), json!({name: "x"})),
                Err(CredentialError::Forbidden(name.into()))
            );
        }
        assert_eq!(
            check(
                json!({"insecure-skip-tls-verify": false}),
                json!({"token": "t"})
            ),
            Ok(())
        );
    }

    #[test]
    fn a_field_that_kube_does_not_know_is_refused_too() {
        let text = "contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: 'https://127.0.0.1:1'}}]
users: [{name: a, user: {invented: {a: ''}}}]";
        let credential = Credential::read(text.as_bytes(), None).unwrap();
        assert_eq!(
            credential.rebuild(&[]),
            Err(CredentialError::Forbidden("invented".into()))
        );
    }

    #[test]
    fn the_server_must_be_plain_https() {
        for server in [
            "http://127.0.0.1",
            "https://user:password@127.0.0.1",
            "127.0.0.1",
        ] {
            assert_eq!(
                check(json!({"server": server}), json!({})),
                Err(CredentialError::NotHttps),
                "{server}"
            );
        }
    }

    #[test]
    fn only_the_very_program_that_was_allowed_may_run() {
        let exec = |exec| check(json!({}), json!({"exec": exec}));
        assert_eq!(
            exec(json!({"command": "/bin/allowed", "args": ["a"]})),
            Ok(())
        );
        assert_eq!(
            exec(json!({"command": "allowed"})),
            Err(CredentialError::Exec)
        );
        assert_eq!(
            exec(json!({"command": "/bin/allowed", "env": [{"name": "A", "value": "b"}]})),
            Err(CredentialError::Exec)
        );
    }
}
