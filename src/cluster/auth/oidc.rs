//! The `oidc` auth provider: an ID token, and its refresh at the issuer.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use base64::prelude::*;
use http::HeaderValue;
use kube::config::AuthProviderConfig;
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::timeout;
use url::form_urlencoded;

use super::{
    credentials::{Credentials, OidcError, bearer, unix_time},
    oidc_tokens::{self, Tokens},
};
use crate::{
    cluster::{
        config::{
            error::{KubeconfigError, required},
            pem::Pem,
        },
        net::{self, NetError, Scheme, Trust, Url},
    },
    object::json::non_empty,
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A token this close to its expiry is refreshed before its first use, in case the clocks differ.
const CLOCK_SKEW: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 1 << 20;

pub struct Oidc {
    user: String,
    /// The kubeconfig that has the user.
    file: Option<PathBuf>,
    config: HashMap<String, String>,
    tokens: Mutex<Tokens>,
}

impl Oidc {
    pub(super) fn of(
        user: &str,
        provider: &AuthProviderConfig,
        file: Option<PathBuf>,
    ) -> Result<Self, KubeconfigError> {
        if provider.name != "oidc" {
            return Err(KubeconfigError::Invalid(
                "auth-provider",
                "oidc; exec plugins have replaced the others",
            ));
        }
        Ok(Self {
            user: user.into(),
            file,
            config: provider.config.clone(),
            tokens: Mutex::new(Tokens::of(&json!(provider.config))),
        })
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.config.get(name).map(String::as_str)
    }

    /// `replacing` is the token in use, which is not returned again without a refresh.
    pub(super) async fn credentials(
        &self,
        replacing: Option<&HeaderValue>,
    ) -> Result<Credentials, OidcError> {
        let mut tokens = self.tokens.lock().clone();
        // kubectl may have refreshed the tokens since, which can revoke the refresh token that we read.
        let stored = replacing.and_then(|_| oidc_tokens::read(self.file.as_ref()?, &self.user));
        if let Some(stored) = stored.filter(|stored| expiry_of(stored) > expiry_of(&tokens)) {
            tokens = stored;
            *self.tokens.lock() = tokens.clone();
        }
        let known = tokens.id.as_deref().map(credentials).transpose()?;
        if let Some(known) = known
            && known.authorization.as_ref() != replacing
            && known
                .expires
                .is_none_or(|end| end > SystemTime::now() + CLOCK_SKEW)
        {
            return Ok(known);
        }
        let refresh_token = tokens.refresh.ok_or(OidcError::NoRefreshToken)?;
        let answer = timeout(TIMEOUT, self.refresh(&refresh_token))
            .await
            .map_err(|_| OidcError::TimedOut)??;
        let text = |field: &str| non_empty(&answer[field]);
        let id = text("id_token").ok_or(OidcError::Missing("id_token"))?;
        let tokens = Tokens {
            id: Some(id.into()),
            refresh: Some(text("refresh_token").unwrap_or(&refresh_token).into()),
        };
        if let Some(file) = &self.file
            && let Err(error) = oidc_tokens::store(file, &self.user, &tokens)
        {
            let file = file.display();
            tracing::warn!("cannot store the refreshed OIDC tokens in {file}: {error}");
        }
        *self.tokens.lock() = tokens;
        Ok(credentials(id)?)
    }

    async fn refresh(&self, refresh_token: &str) -> Result<Value, OidcError> {
        let client = net::client_builder(self.trust()?)
            .build()
            .map_err(NetError::from)?;
        let issuer = required("idp-issuer-url", self.setting("idp-issuer-url"))?;
        let issuer = issuer.trim_end_matches('/');
        let discovery = Url::parse(&format!("{issuer}/.well-known/openid-configuration"))
            .ok_or(KubeconfigError::Invalid("idp-issuer-url", "a URL"))?;
        // The discovery document says where the refresh token goes, so it needs TLS as well.
        let metadata = ask(&client, client.get(https_only(&discovery)?)).await?;
        let endpoint = metadata["token_endpoint"].as_str().and_then(Url::parse);
        let endpoint = https_only(&endpoint.ok_or(OidcError::Missing("token_endpoint"))?)?;

        let id = required("client-id", self.setting("client-id"))?;
        let secret = self.setting("client-secret");
        let mut form = vec![
            ("grant_type", "refresh_token"),
            ("refresh_token", refresh_token),
        ];
        // Issuers take the client's secret in a header or in the form. Go's oauth2 tries them in this order.
        let with_header = client
            .post(&endpoint)
            .basic_auth(escape(id), secret.map(escape));
        match ask(&client, with_header.form(&form)).await {
            Err(OidcError::Refused(_)) => {}
            result => return result,
        }
        form.push(("client_id", id));
        form.extend(secret.map(|secret| ("client_secret", secret)));
        ask(&client, client.post(&endpoint).form(&form)).await
    }

    fn trust(&self) -> Result<Option<Trust>, KubeconfigError> {
        let field = "idp-certificate-authority";
        let data = self.setting("idp-certificate-authority-data");
        // Unlike a cluster's, this file gives way to the data, and is relative to the working folder.
        let path = self.setting(field).filter(|_| data.is_none());
        match Pem::of(field, path, data)? {
            Some(pem) => Ok(Some(Trust::authority(&pem.read()?)?)),
            None => Ok(None),
        }
    }
}

fn https_only(url: &Url) -> Result<String, OidcError> {
    match url.scheme {
        Scheme::Https => Ok(url.origin() + &url.path_and_query),
        _ => Err(OidcError::NoTls(url.origin())),
    }
}

async fn ask(client: &Client, request: RequestBuilder) -> Result<Value, OidcError> {
    let request = request.header("accept", "application/json").build();
    let response = net::send(client, request.map_err(NetError::from)?).await?;
    if !response.status().is_success() {
        return Err(OidcError::Refused(response.status()));
    }
    let body = net::read_bounded(response, ANSWER_BYTES).await?;
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}

fn credentials(id_token: &str) -> Result<Credentials, KubeconfigError> {
    Ok(Credentials {
        authorization: Some(bearer("id-token", id_token)?),
        certificate: None,
        expires: expiry(id_token),
    })
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn expiry_of(tokens: &Tokens) -> Option<SystemTime> {
    expiry(tokens.id.as_deref()?)
}

/// The `exp` claim. The API server checks the signature.
fn expiry(jwt: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    unix_time(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?)
}
