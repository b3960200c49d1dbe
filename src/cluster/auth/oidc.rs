//! The `oidc` auth provider: an ID token, and its refresh at the issuer.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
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

use super::credentials::{Credentials, OidcError, bearer, unix_time};
use crate::{
    cluster::{
        config::{
            document::parse_document,
            error::{KubeconfigError, required},
            kubeconfig::Pem,
        },
        net::{self, NetError, Scheme, Trust, Url},
    },
    object::json::non_empty,
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A token this close to its expiry is refreshed before its first use, in case the clocks differ.
const CLOCK_SKEW: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 1 << 20;
const CONFIG: &str = "/user/auth-provider/config";

pub struct Oidc {
    user: String,
    /// The kubeconfig that has the user.
    file: Option<PathBuf>,
    config: HashMap<String, String>,
    tokens: Mutex<Tokens>,
}

#[derive(Clone, PartialEq)]
struct Tokens {
    id: Option<String>,
    refresh: Option<String>,
}

impl Tokens {
    fn of(config: &Value) -> Self {
        Self {
            id: non_empty(&config["id-token"]).map(Into::into),
            refresh: non_empty(&config["refresh-token"]).map(Into::into),
        }
    }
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
        let stored = replacing.and_then(|_| self.read_stored());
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
            && let Err(error) = store(file, &self.user, &tokens)
        {
            let file = file.display();
            tracing::warn!("cannot store the refreshed OIDC tokens in {file}: {error}");
        }
        *self.tokens.lock() = tokens;
        Ok(credentials(id)?)
    }

    fn read_stored(&self) -> Option<Tokens> {
        // A pipe can be read only once.
        let file = self.file.as_ref().filter(|file| file.is_file())?;
        let mut document = parse_document(&fs::read(file).ok()?)?;
        Some(Tokens::of(config_in(&mut document, &self.user)?))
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

fn config_in<'a>(document: &'a mut Value, user: &str) -> Option<&'a mut Value> {
    let mut users = document.get_mut("users")?.as_array_mut()?.iter_mut();
    let config = users
        .find(|entry| entry["name"] == user)?
        .pointer_mut(CONFIG);
    config.filter(|config| config.is_object())
}

/// Writes the tokens back as kubectl does, since the issuer may have revoked the old refresh token.
/// `FILE.lock` is client-go's lock. Here it also holds the new text, until the rename.
fn store(file: &Path, user: &str, tokens: &Tokens) -> io::Result<()> {
    let file = fs::canonicalize(file)?;
    let metadata = fs::metadata(&file)?;
    if !metadata.is_file() || metadata.permissions().readonly() {
        return Err(io::Error::other("it is not a writable file"));
    }
    let mut lock_path = file.clone().into_os_string();
    lock_path.push(".lock");
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut lock = options.write(true).create_new(true).open(&lock_path)?;
    let mut replace = || {
        let text = with_tokens(&fs::read_to_string(&file)?, user, tokens)
            .ok_or_else(|| io::Error::other("it no longer has this user"))?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&lock, Some(metadata.uid()), Some(metadata.gid()))?;
        }
        lock.set_permissions(metadata.permissions())?;
        lock.write_all(text.as_bytes())?;
        lock.sync_all()?;
        fs::rename(&lock_path, &file)
    };
    replace().inspect_err(|_| drop(fs::remove_file(&lock_path)))
}

/// Keeps the comments and the layout, if replacing the old tokens in the text changes nothing else.
fn with_tokens(text: &str, user: &str, tokens: &Tokens) -> Option<String> {
    let mut document = parse_document(text.as_bytes())?;
    let config = config_in(&mut document, user)?;
    let mut edited = text.to_owned();
    for (field, token) in [("id-token", &tokens.id), ("refresh-token", &tokens.refresh)] {
        if let (Some(old), Some(new)) = (non_empty(&config[field]), token) {
            edited = edited.replace(old, new);
        }
        config[field] = json!(token);
    }
    if parse_document(edited.as_bytes()).as_ref() == Some(&document) {
        return Some(edited);
    }
    // JSON, because kubectl's YAML 1.1 would read some unquoted strings as other types.
    Some(format!("{document:#}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storing_tokens_changes_nothing_else_and_keeps_comments_where_it_can() {
        let tokens = Tokens {
            id: Some("new-id".into()),
            refresh: Some("new-refresh".into()),
        };
        for (config, keeps_comment) in [
            ("{id-token: old-id, refresh-token: old-refresh}", true),
            ("{refresh-token: old-refresh}", false),
            ("{id-token: old-id, refresh-token: other}", false),
        ] {
            let file = |config: &str| {
                format!(
                    "# mine\nusers:\n- {{name: other}}\n- {{name: me, user: {{auth-provider: {{config: {config}}}}}}}"
                )
            };
            let stored = with_tokens(&file(config), "me", &tokens).unwrap();
            let expected = file("{id-token: new-id, refresh-token: new-refresh}");
            assert_eq!(
                parse_document(stored.as_bytes()).unwrap(),
                parse_document(expected.as_bytes()).unwrap()
            );
            assert_eq!(stored.contains("# mine"), keeps_comment, "{config}");
        }
    }
}
