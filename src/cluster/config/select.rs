//! Turns a kubeconfig's context into a server, the way to it, and a source of credentials.

use std::{collections::BTreeMap, fmt::Display};

use base64::prelude::*;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::kubeconfig::{Entry, Kubeconfig, KubeconfigError, Section};
use crate::cluster::{
    auth::Source,
    net::{Endpoint, Scheme, Trust, Url, proxy_from_environment},
};

/// The server decodes the key of an `Impersonate-Extra-` header.
const ESCAPED_IN_HEADER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use {file}: {problem}; check --kubeconfig, --context and KUBECONFIG")]
    Kubeconfig { file: String, problem: String },
    #[error("cannot use the pod's service account: {0}; mount its token, or give --kubeconfig")]
    InCluster(String),
    #[error("cannot make a client from the credentials: {0}")]
    Client(String),
}

/// Where a kubeconfig came from.
#[derive(Clone)]
pub(in crate::cluster) enum Origin {
    /// The path, or the list of paths, as the user would write it.
    Files(String),
    Pod,
    Memory,
}

impl Origin {
    pub fn error(&self, problem: impl Display) -> ConnectError {
        let problem = problem.to_string();
        match self {
            Self::Files(file) => ConnectError::Kubeconfig {
                file: file.clone(),
                problem,
            },
            Self::Pod => ConnectError::InCluster(problem),
            Self::Memory => ConnectError::Client(problem),
        }
    }
}

/// All that a client needs, like client-go's `rest.Config`.
pub struct Config {
    pub(in crate::cluster) origin: Origin,
    pub(in crate::cluster) endpoint: Endpoint,
    pub(in crate::cluster) source: Source,
    /// Sent with every request.
    pub(in crate::cluster) headers: HeaderMap,
}

impl Config {
    /// `context` overrides the current one. As in client-go, only the entries in use must be valid.
    pub(in crate::cluster) fn select(
        kubeconfig: &Kubeconfig,
        context: Option<&str>,
        origin: Origin,
    ) -> Result<Self, ConnectError> {
        let context = context
            .filter(|name| !name.is_empty())
            .or(kubeconfig.current_context.as_deref());
        match resolve(kubeconfig, context, &origin) {
            Ok((endpoint, source, headers)) => Ok(Self {
                origin,
                endpoint,
                source,
                headers,
            }),
            Err(error) => Err(origin.error(error)),
        }
    }
}

fn resolve(
    kubeconfig: &Kubeconfig,
    context: Option<&str>,
    origin: &Origin,
) -> Result<(Endpoint, Source, HeaderMap), KubeconfigError> {
    let find = |section, name: &str| {
        let entry = kubeconfig.get(section, name);
        entry.ok_or_else(|| KubeconfigError::NoEntry(section, name.into()))
    };
    let within = |section, name: &str, error| match origin {
        Origin::Files(_) => KubeconfigError::InEntry(section, name.into(), Box::new(error)),
        _ => error,
    };
    let context = find(Section::Context, context.ok_or(KubeconfigError::NoContext)?)?;
    let cluster_name = context.text("cluster")?.unwrap_or_default();
    let user_name = context.text("user")?.unwrap_or_default();
    let in_cluster = |error| within(Section::Cluster, cluster_name, error);
    let in_user = |error| within(Section::User, user_name, error);

    let cluster = find(Section::Cluster, cluster_name)?;
    // Without a user, client-go connects anonymously, as `kubectl proxy` expects.
    let user = find(Section::User, user_name).cloned().unwrap_or_default();
    let (mut endpoint, authority) = endpoint(cluster).map_err(in_cluster)?;
    // A proxy in a pod's environment is meant for other hosts: it cannot reach the cluster's Service.
    if endpoint.proxy.is_none() && !matches!(origin, Origin::Pod) {
        endpoint.proxy = proxy_from_environment(&endpoint.url)?;
    }
    let source = match endpoint.url.scheme {
        Scheme::Https => {
            let for_plugin = describe(cluster, authority).map_err(in_cluster)?;
            Source::of(user_name, &user, &endpoint.url, for_plugin).map_err(in_user)?
        }
        // client-go sends no credentials without TLS.
        _ => Source::url_login(&endpoint.url),
    };
    Ok((endpoint, source, impersonation(&user).map_err(in_user)?))
}

/// Also returns the PEM of the authority.
fn endpoint(cluster: &Entry) -> Result<(Endpoint, Option<Vec<u8>>), KubeconfigError> {
    // client-go takes a server without a scheme for plain HTTP, and so drops the credentials.
    let url = Url::parse(cluster.required("server")?)
        .filter(|url| url.scheme != Scheme::Socks5)
        .ok_or(KubeconfigError::Invalid(
            "server",
            "a URL such as https://HOST:6443",
        ))?;
    let bad_proxy = KubeconfigError::Invalid("proxy-url", "an http, https or socks5 URL");
    let proxy = cluster.text("proxy-url")?;
    let proxy = proxy.map(|proxy| Url::parse(proxy).ok_or(bad_proxy));
    let authority = cluster.pem("certificate-authority", "certificate-authority-data")?;
    let authority = authority.map(|pem| pem.read()).transpose()?;
    let is_insecure = cluster.flag("insecure-skip-tls-verify")?;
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
        // They are only checked here. Each dial takes them as they are then.
        None => Trust::system().map(|_| None)?,
    };
    let endpoint = Endpoint {
        url,
        proxy: proxy.transpose()?,
        trust,
        server_name: cluster.text("tls-server-name")?.map(Into::into),
    };
    Ok((endpoint, authority))
}

/// The `spec.cluster` of an `ExecCredential`.
fn describe(cluster: &Entry, authority: Option<Vec<u8>>) -> Result<Value, KubeconfigError> {
    let mut described = json!({"config": null});
    for field in ["server", "tls-server-name", "proxy-url"] {
        if let Some(text) = cluster.text(field)? {
            described[field] = text.into();
        }
    }
    for field in ["insecure-skip-tls-verify", "disable-compression"] {
        if cluster.flag(field)? {
            described[field] = true.into();
        }
    }
    if let Some(pem) = authority {
        described["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
    }
    for mut extension in cluster.list("extensions")? {
        if extension.text("name")? == Some("client.authentication.k8s.io/exec") {
            described["config"] = extension.fields.remove("extension").unwrap_or_default();
        }
    }
    Ok(described)
}

fn impersonation(user: &Entry) -> Result<HeaderMap, KubeconfigError> {
    let groups: Vec<String> = user.typed("as-groups", "a list of strings")?;
    let extra: BTreeMap<String, Vec<String>> = user.typed("as-user-extra", "a map of lists")?;
    let mut headers = HeaderMap::new();
    let mut add = |field, name: &str, value: &str| {
        let invalid = || KubeconfigError::Invalid(field, "free of control characters");
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        headers.try_append(name, value).map_err(|_| invalid())
    };
    for (field, name) in [("as", "user"), ("as-uid", "uid")] {
        if let Some(value) = user.text(field)? {
            add(field, name, value)?;
        }
    }
    for group in &groups {
        add("as-groups", "group", group)?;
    }
    for (key, values) in &extra {
        let key = utf8_percent_encode(key, ESCAPED_IN_HEADER_NAME);
        for value in values {
            add("as-user-extra", &format!("extra-{key}"), value)?;
        }
    }
    if !headers.is_empty() && user.text("as")?.is_none() {
        return Err(KubeconfigError::Invalid(
            "as",
            "set beside as-uid, as-groups and as-user-extra",
        ));
    }
    Ok(headers)
}
