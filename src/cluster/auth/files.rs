//! Credentials that a kubeconfig holds, or whose files it names.

use std::path::PathBuf;

use http::HeaderValue;
use kube::config::AuthInfo;
use secrecy::{ExposeSecret, SecretString};

use super::credentials::{Credentials, bearer};
use crate::cluster::{
    config::{
        error::{KubeconfigError, required},
        pem::{Pem, read_field},
    },
    net::{ClientCertificate, basic_authorization},
};

#[derive(Default)]
pub struct Files {
    /// From `token`, or from `username` and `password`.
    pub(super) inline: Option<HeaderValue>,
    token_file: Option<PathBuf>,
    certificate_and_key: Option<(Pem, Pem)>,
}

impl Files {
    pub(super) fn of(user: &AuthInfo) -> Result<Self, KubeconfigError> {
        let (token, username) = (exposed(&user.token), user.username.as_deref());
        let token_file = user.token_file.as_ref().map(PathBuf::from);
        if username.is_some() && (token.is_some() || token_file.is_some()) {
            return Err(KubeconfigError::Both("a token", "username"));
        }
        let password = exposed(&user.password).unwrap_or_default();
        let inline = match token.map(|token| bearer("token", token)) {
            // `tokenFile` wins over `token`, so an invalid `token` beside it is no error.
            Some(token) if token_file.is_some() => token.ok(),
            Some(token) => Some(token?),
            None => username.and_then(|username| basic_authorization(username, password)),
        };
        let (path, data) = (&user.client_certificate, &user.client_certificate_data);
        let certificate = Pem::of("client-certificate", path.as_deref(), data.as_deref())?;
        let certificate_and_key = match certificate {
            Some(certificate) => {
                let data = exposed(&user.client_key_data);
                let key = Pem::of("client-key", user.client_key.as_deref(), data)?;
                Some((certificate, required("client-key", key)?))
            }
            None => None,
        };
        Ok(Self {
            inline,
            token_file,
            certificate_and_key,
        })
    }

    pub(super) fn has_authorization(&self) -> bool {
        self.inline.is_some() || self.token_file.is_some()
    }

    pub(super) fn has_certificate(&self) -> bool {
        self.certificate_and_key.is_some()
    }

    /// `tokenFile` wins over `token`, which stands in only if the file cannot be read at first.
    pub(super) fn read(&self, is_first: bool) -> Result<Credentials, KubeconfigError> {
        let authorization = match self.read_token() {
            Ok(token) => token.or_else(|| self.inline.clone()),
            Err(_) if is_first && self.inline.is_some() => self.inline.clone(),
            Err(error) => return Err(error),
        };
        let certificate = match &self.certificate_and_key {
            Some((chain, key)) => Some(ClientCertificate::from_pem(&chain.read()?, &key.read()?)?),
            None => None,
        };
        Ok(Credentials {
            authorization,
            certificate,
            expires: None,
        })
    }

    fn read_token(&self) -> Result<Option<HeaderValue>, KubeconfigError> {
        let Some(path) = &self.token_file else {
            return Ok(None);
        };
        match String::from_utf8_lossy(&read_field("tokenFile", path)?).trim() {
            "" => Err(KubeconfigError::Invalid("tokenFile", "a file with a token")),
            token => bearer("the token in tokenFile", token).map(Some),
        }
    }
}

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret)
}
