//! The answer to a registry's challenge.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, header};
use serde_json::Value;
use url::form_urlencoded;

use super::{docker_config::RegistryLogin, error::RegistryError};
use crate::cluster::net::basic_authorization;

pub struct Authorization {
    pub header: HeaderValue,
    /// On the wall clock, which goes on while a laptop sleeps.
    expires: Option<SystemTime>,
}

impl Authorization {
    pub fn lasting(header: HeaderValue) -> Self {
        Self {
            header,
            expires: None,
        }
    }

    /// From a token service's answer. A token without `expires_in` is used until it is refused.
    pub fn issued(response: &[u8], asked_at: SystemTime) -> Option<Self> {
        let response: Value = serde_json::from_slice(response).ok()?;
        let token = response["token"].as_str().filter(|token| !token.is_empty());
        let token = token.or(response["access_token"].as_str())?;
        let seconds = response["expires_in"].as_u64().filter(|it| *it > 0);
        // The token counts as expired after 90% of its lifetime, so that it is still valid when a request arrives.
        let life = seconds.map(|it| Duration::from_secs(it) / 10 * 9);
        Some(Self {
            header: bearer_header(token)?,
            expires: life.and_then(|life| asked_at.checked_add(life)),
        })
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|end| end <= SystemTime::now())
    }
}

pub enum ChallengeAnswer {
    Header(HeaderValue),
    /// The response to this request holds the token.
    TokenRequest(Box<Request<Bytes>>),
}

/// `scope` is such as `repository:team/platform:pull`.
pub fn answer(
    challenge: &HeaderMap,
    credentials: Option<&RegistryLogin>,
    scope: &str,
) -> Result<ChallengeAnswer, RegistryError> {
    let basic = match credentials {
        Some(RegistryLogin::Password(user, password)) => basic_authorization(user, password),
        _ => None,
    };
    let headers = challenge.get_all(header::WWW_AUTHENTICATE).into_iter();
    let mut challenges = headers
        .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
        .flatten();
    let Some(bearer) = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
        return basic
            .map(ChallengeAnswer::Header)
            .ok_or(RegistryError::NoCredentials);
    };
    if let Some(RegistryLogin::RegistryToken(token)) = credentials {
        return bearer_header(token)
            .map(ChallengeAnswer::Header)
            .ok_or(RegistryError::Denied);
    }
    let parameter = |wanted: &str| {
        let mut parameters = bearer.params.iter();
        let found = parameters.find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value.to_unescaped())
    };
    let malformed = || RegistryError::Malformed("a challenge");
    let realm = parameter("realm").ok_or_else(malformed)?;
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("scope", scope);
    form.extend_pairs(parameter("service").map(|service| ("service", service)));
    let request = if let Some(RegistryLogin::IdentityToken(token)) = credentials {
        form.append_pair("grant_type", "refresh_token")
            .append_pair("client_id", "syncpod")
            .append_pair("refresh_token", token);
        let request =
            Request::post(realm).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        request.body(form.finish().into())
    } else {
        let separator = if realm.contains('?') { '&' } else { '?' };
        Request::get(format!("{realm}{separator}{}", form.finish())).body(Bytes::new())
    };
    let mut request = request.map_err(|_| malformed())?;
    request
        .headers_mut()
        .extend(basic.map(|it| (header::AUTHORIZATION, it)));
    Ok(ChallengeAnswer::TokenRequest(Box::new(request)))
}

fn bearer_header(token: &str) -> Option<HeaderValue> {
    format!("Bearer {token}").try_into().ok()
}
