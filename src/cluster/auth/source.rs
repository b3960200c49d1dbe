//! Which of a user's ways to authenticate applies, in client-go's order.

use std::path::PathBuf;

use kube::config::AuthInfo;
use serde_json::Value;

use super::{
    credentials::{AuthError, Credentials},
    exec::Plugin,
    files::Files,
    oidc::Oidc,
};
use crate::cluster::{config::error::KubeconfigError, net::Url};

pub enum CredentialSource {
    Files(Files),
    Exec(Plugin),
    /// The files can add a client certificate.
    Oidc(Oidc, Files),
}

impl CredentialSource {
    /// `file` is the kubeconfig that has the user. `cluster` is what an exec plugin may be told about the server.
    pub(in crate::cluster) fn of(
        name: &str,
        user: &AuthInfo,
        file: Option<PathBuf>,
        server: &Url,
        cluster: Value,
    ) -> Result<Self, KubeconfigError> {
        let mut files = Files::of(user)?;
        Ok(match (&user.exec, &user.auth_provider) {
            (Some(_), Some(_)) => return Err(KubeconfigError::Both("exec", "auth-provider")),
            _ if files.has_authorization() => Self::Files(files),
            (Some(exec), _) if !files.has_certificate() => Self::Exec(Plugin::of(exec, cluster)?),
            (_, Some(provider)) => Self::Oidc(Oidc::of(name, provider, file)?, files),
            _ => {
                files.inline = server.authorization();
                Self::Files(files)
            }
        })
    }

    /// Nothing but the user and password in the server's URL, if it has them.
    pub(in crate::cluster) fn url_login(server: &Url) -> Self {
        let mut files = Files::default();
        files.inline = server.authorization();
        Self::Files(files)
    }

    /// `current` is what the result will replace.
    pub(super) async fn fetch(
        &self,
        current: Option<&Credentials>,
    ) -> Result<Credentials, AuthError> {
        match self {
            Self::Files(files) => Ok(files.read(current.is_none())?),
            Self::Exec(plugin) => plugin.credentials().await,
            Self::Oidc(oidc, files) => {
                let certificate = files.read(current.is_none())?.certificate;
                let replacing = current.and_then(|current| current.authorization.as_ref());
                Ok(Credentials {
                    certificate,
                    ..oidc.credentials(replacing).await?
                })
            }
        }
    }
}
