//! Turns a kubeconfig's context into a server, the way to it, and a source of credentials.

use std::{collections::BTreeMap, fmt::Display};

use base64::prelude::*;
use http::{HeaderMap, HeaderName, HeaderValue};
use kube::config::{AuthInfo, Cluster};
use serde_json::{Value, json};

use super::{
    error::{KubeconfigError, required},
    pem::Pem,
};
use crate::cluster::{
    Kubeconfig,
    api::request::escape,
    auth::CredentialSource,
    net::{Endpoint, Scheme, Trust, Url, proxy_from_environment},
};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use {0}: {1}; check --kubeconfig, --context and KUBECONFIG")]
    Kubeconfig(String, String),
    #[error("cannot use the pod's service account: {0}; mount its token, or give --kubeconfig")]
    InCluster(String),
    #[error("cannot make a client from the credentials: {0}")]
    Client(String),
}

/// Where a kubeconfig came from.
#[derive(Clone)]
pub(in crate::cluster) enum KubeconfigOrigin {
    /// The path, or the list of paths, as the user would write it.
    Files(String),
    Pod,
    Memory,
}

impl KubeconfigOrigin {
    pub fn error(&self, problem: impl Display) -> ConnectError {
        let problem = problem.to_string();
        match self {
            Self::Files(file) => ConnectError::Kubeconfig(file.clone(), problem),
            Self::Pod => ConnectError::InCluster(problem),
            Self::Memory => ConnectError::Client(problem),
        }
    }
}

/// All that a client needs, like client-go's `rest.Config`.
pub struct RestConfig {
    pub(in crate::cluster) origin: KubeconfigOrigin,
    /// `None` for a pod's service account.
    pub(in crate::cluster) context: Option<String>,
    pub(in crate::cluster) endpoint: Endpoint,
    pub(in crate::cluster) source: CredentialSource,
    /// The kubeconfig's own impersonation.
    pub(in crate::cluster) headers: HeaderMap,
}

impl RestConfig {
    /// `context` overrides the current one. As in client-go, only the entries in use must be complete.
    pub(in crate::cluster) fn select(
        kubeconfig: &Kubeconfig,
        context: Option<&str>,
        origin: KubeconfigOrigin,
    ) -> Result<Self, ConnectError> {
        resolve(kubeconfig, context, &origin).map_err(|error| origin.error(error))
    }
}

fn resolve(
    kubeconfig: &Kubeconfig,
    context: Option<&str>,
    origin: &KubeconfigOrigin,
) -> Result<RestConfig, KubeconfigError> {
    let missing = |section, name: &str| KubeconfigError::NoEntry(section, name.into());
    let within = |section, name: &str, error| match origin {
        KubeconfigOrigin::Files(_) => {
            KubeconfigError::InEntry(section, name.into(), Box::new(error))
        }
        _ => error,
    };
    let name = kubeconfig
        .context_name(context)
        .ok_or(KubeconfigError::NoContext)?;
    let context = kubeconfig.context(name).ok_or(missing("context", name))?;
    let user_name = context.user.unwrap_or_default();
    let in_cluster = |error| within("cluster", &context.cluster, error);
    let in_user = |error| within("user", &user_name, error);

    let cluster = kubeconfig.cluster(&context.cluster);
    let cluster = cluster.ok_or(missing("cluster", &context.cluster))?;
    // Without a user, client-go connects anonymously, as `kubectl proxy` expects.
    let user = kubeconfig.user(&user_name).unwrap_or_default();
    let (mut endpoint, authority) = endpoint(&cluster).map_err(in_cluster)?;
    // A proxy in a pod's environment is meant for other hosts: it cannot reach the cluster's Service.
    if endpoint.proxy.is_none() && !matches!(origin, KubeconfigOrigin::Pod) {
        endpoint.proxy = proxy_from_environment(&endpoint.url)?;
    }
    let source = match endpoint.url.scheme {
        Scheme::Https => {
            let file = kubeconfig.user_files.get(&user_name).cloned();
            let for_plugin = describe(cluster, authority);
            CredentialSource::of(&user_name, &user, file, &endpoint.url, for_plugin)
                .map_err(in_user)?
        }
        // client-go sends no credentials without TLS.
        _ => CredentialSource::url_login(&endpoint.url),
    };
    Ok(RestConfig {
        origin: origin.clone(),
        context: Some(name.into()).filter(|_| !matches!(origin, KubeconfigOrigin::Pod)),
        endpoint,
        source,
        headers: impersonation(&user).map_err(in_user)?,
    })
}

/// Also returns the PEM of the authority.
fn endpoint(cluster: &Cluster) -> Result<(Endpoint, Option<Vec<u8>>), KubeconfigError> {
    // client-go takes a server without a scheme for plain HTTP, and so drops the credentials.
    let url = Url::parse(required("server", cluster.server.as_deref())?)
        .filter(|url| url.scheme != Scheme::Socks5)
        .ok_or(KubeconfigError::Invalid(
            "server",
            "a URL such as https://HOST:6443",
        ))?;
    let bad_proxy = KubeconfigError::Invalid("proxy-url", "an http, https or socks5 URL");
    let proxy = cluster.proxy_url.as_deref();
    let proxy = proxy.map(|proxy| Url::parse(proxy).ok_or(bad_proxy));
    let path = cluster.certificate_authority.as_deref();
    let data = cluster.certificate_authority_data.as_deref();
    let authority = Pem::of("certificate-authority", path, data)?;
    let authority = authority.map(|pem| pem.read()).transpose()?;
    let is_insecure = cluster.insecure_skip_tls_verify == Some(true);
    let trust = match &authority {
        _ if url.scheme == Scheme::Http => None,
        Some(_) if is_insecure => {
            return Err(KubeconfigError::Both(
                "insecure-skip-tls-verify",
                "a certificate authority",
            ));
        }
        Some(pem) => Some(Trust::authority(pem)?),
        None if is_insecure => Some(Trust::any_server()),
        // Only check that the system's authorities load. Each dial loads the current ones.
        None => Trust::system().map(|_| None)?,
    };
    let endpoint = Endpoint {
        url,
        proxy: proxy.transpose()?,
        trust,
        server_name: cluster.tls_server_name.clone(),
    };
    Ok((endpoint, authority))
}

/// The `spec.cluster` of an `ExecCredential`. kube's `ExecAuthCluster` lacks `disable-compression`.
fn describe(cluster: Cluster, authority: Option<Vec<u8>>) -> Value {
    let mut described = json!(Cluster {
        server: cluster.server,
        tls_server_name: cluster.tls_server_name,
        proxy_url: cluster.proxy_url,
        insecure_skip_tls_verify: cluster.insecure_skip_tls_verify.filter(|is_set| *is_set),
        disable_compression: cluster.disable_compression.filter(|is_set| *is_set),
        certificate_authority_data: authority.map(|pem| BASE64_STANDARD.encode(pem)),
        ..Cluster::default()
    });
    let mut extensions = cluster.extensions.into_iter().flatten();
    let for_plugin = extensions.rfind(|it| it.name == "client.authentication.k8s.io/exec");
    described["config"] = for_plugin.map(|it| it.extension).into();
    described
}

fn impersonation(user: &AuthInfo) -> Result<HeaderMap, KubeconfigError> {
    let mut headers = HeaderMap::new();
    let mut add = |field, name: &str, value: &str| {
        let invalid = || KubeconfigError::Invalid(field, "free of control characters");
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        headers.try_append(name, value).map_err(|_| invalid())
    };
    if let Some(name) = &user.impersonate {
        add("as", "user", name)?;
    }
    if let Some(uid) = &user.impersonate_uid {
        add("as-uid", "uid", uid)?;
    }
    for group in user.impersonate_groups.iter().flatten() {
        add("as-groups", "group", group)?;
    }
    for (key, values) in BTreeMap::from_iter(user.impersonate_user_extra.iter().flatten()) {
        // The server decodes the key of an `Impersonate-Extra-` header.
        let key = escape(key);
        for value in values {
            add("as-user-extra", &format!("extra-{key}"), value)?;
        }
    }
    if !headers.is_empty() && user.impersonate.is_none() {
        return Err(KubeconfigError::Invalid(
            "as",
            "set beside as-uid, as-groups and as-user-extra",
        ));
    }
    Ok(headers)
}
