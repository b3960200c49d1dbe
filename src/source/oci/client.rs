//! Requests to one repository: the scheme, redirects, challenges, and bounds on time and size.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, header};
use reqwest::Response;
use tokio::{task::spawn_blocking, time::timeout};
use url::{Origin, Url};

use super::{
    Reference,
    auth::{self, Authorization, ChallengeAnswer},
    docker_config::{self, RegistryLogin},
    error::RegistryError,
    manifest::ACCEPTED_TYPES,
};
use crate::cluster::{
    key_files,
    net::{self, NetError, STALL, Trust},
};

const REDIRECTS: usize = 10;
const TOKEN_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct RegistryOptions {
    pub config: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub plain_http: bool,
    pub verify_keys: Vec<PathBuf>,
    /// For one whole pull or push.
    pub timeout: Duration,
}

impl Default for RegistryOptions {
    fn default() -> Self {
        Self {
            config: None,
            ca: None,
            plain_http: false,
            verify_keys: Vec::new(),
            timeout: Duration::from_secs(120),
        }
    }
}

impl RegistryOptions {
    /// The user and password that `--registry-config` has for a chart repository.
    pub fn password_for(&self, url: &Url) -> Result<Option<(String, String)>, RegistryError> {
        let Some(config) = &self.config else {
            return Ok(None);
        };
        let place = Reference {
            registry: url.authority().into(),
            repository: url.path().trim_matches('/').into(),
            tag: None,
            digest: None,
        };
        Ok(match docker_config::login(Some(config), &place)? {
            Some(RegistryLogin::Password(user, password)) => Some((user, password)),
            _ => None,
        })
    }

    /// `None` stands for the system's authorities.
    pub(in crate::source) fn trust(&self) -> Result<Option<Trust>, RegistryError> {
        let Some(path) = &self.ca else {
            return Ok(None);
        };
        let bad = |cause: String| RegistryError::bad_file("--registry-ca", path, cause);
        let pem = key_files::read(path).map_err(|error| bad(error.to_string()))?;
        Trust::authority(&pem)
            .map(Some)
            .map_err(|error| bad(error.to_string()))
    }
}

/// The scheme and the token that one poll has found, kept so that the next poll takes a single request.
#[derive(Default)]
pub struct Session {
    origin: Option<String>,
    credentials: Option<RegistryLogin>,
    /// The headers of the last 401, which say how to get the next token.
    challenge: HeaderMap,
    authorization: Option<Authorization>,
}

impl Session {
    pub fn has_sent_credentials(&self) -> bool {
        self.credentials.is_some() && self.authorization.is_some()
    }
}

pub struct Client<'a> {
    reference: &'a Reference,
    options: &'a RegistryOptions,
    session: &'a mut Session,
    /// `pull` or `pull,push`
    actions: &'static str,
    http: reqwest::Client,
    /// Why docker's config could not be read. It is reported only if the registry asks for credentials.
    credentials_error: Option<RegistryError>,
    origin: String,
}

impl<'a> Client<'a> {
    /// Reads the credentials and the CA file again, since they may have been rotated.
    pub async fn open(
        reference: &'a Reference,
        options: &'a RegistryOptions,
        session: &'a mut Session,
        actions: &'static str,
    ) -> Result<Self, RegistryError> {
        let (config, owned) = (options.config.clone(), reference.clone());
        let read = spawn_blocking(move || docker_config::login(config.as_deref(), &owned)).await;
        let (credentials, credentials_error) = match read.unwrap_or(Ok(None)) {
            Ok(found) => (found, None),
            Err(error) if options.config.is_some() => return Err(error),
            Err(error) => (None, Some(error)),
        };
        if credentials != session.credentials {
            session.authorization = None;
            session.credentials = credentials;
        }
        let http = net::client_builder(options.trust()?).build();
        let mut client = Self {
            reference,
            options,
            actions,
            http: http.map_err(|it| unreachable(reference.authority(), it.into()))?,
            credentials_error,
            origin: session.origin.clone().unwrap_or_default(),
            session,
        };
        if client.origin.is_empty() {
            client.origin = client.find_origin().await?;
        }
        Ok(client)
    }

    /// Plain HTTP if that is allowed and served. A TLS port answers it with 400, or hangs up.
    async fn find_origin(&self) -> Result<String, RegistryError> {
        let authority = self.reference.authority();
        let plain = format!("http://{authority}");
        let probe = request(Method::GET, &format!("{plain}/v2/"), Bytes::new())?;
        let is_served = match self.exchange(probe).await {
            Ok(answer) => {
                answer.status() != StatusCode::BAD_REQUEST && !answer.status().is_redirection()
            }
            Err(error @ RegistryError::TimedOut(_)) => return Err(error),
            Err(_) => false,
        };
        Ok(if is_served {
            plain
        } else {
            format!("https://{authority}")
        })
    }

    /// `path` is such as `manifests/prod`.
    pub fn url(&self, path: &str) -> String {
        format!("{}/v2/{}/{path}", self.origin, self.reference.repository)
    }

    /// Sends a request without a body to `path`.
    pub async fn ask(&mut self, method: Method, path: &str) -> Result<Response, RegistryError> {
        self.send(request(method, &self.url(path), Bytes::new())?)
            .await
    }

    /// Returns a successful response. It repeats the request once if a new token may help.
    pub async fn send(&mut self, request: Request<Bytes>) -> Result<Response, RegistryError> {
        let is_for_registry = origin(&request.uri().to_string())? == origin(&self.origin)?;
        let authorized = |session: &Session| {
            let mut request = request.clone();
            if let Some(held) = session.authorization.as_ref().filter(|_| is_for_registry) {
                request
                    .headers_mut()
                    .insert(header::AUTHORIZATION, held.header.clone());
            }
            request
        };
        if self
            .session
            .authorization
            .take_if(|it| it.has_expired())
            .is_some()
        {
            self.session.authorization = Some(self.authorize().await?);
        }
        let (mut response, mut is_elsewhere) = self.follow(authorized(self.session)).await?;
        // Another host gets no credentials, not even by asking for them.
        let is_own_answer = is_for_registry && !is_elsewhere;
        let needs_token = match response.status() {
            StatusCode::UNAUTHORIZED if is_own_answer => {
                // Some registries repeat no challenge when they refuse a token.
                if response.headers().contains_key(header::WWW_AUTHENTICATE) {
                    self.session.challenge = response.headers().clone();
                }
                true
            }
            // Some registries answer an expired token with 400 or 403.
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN if is_own_answer => {
                self.session.authorization.take().is_some()
            }
            _ => false,
        };
        if needs_token {
            self.session.authorization = Some(self.authorize().await?);
            (response, is_elsewhere) = self.follow(authorized(self.session)).await?;
        }
        match response.status() {
            status if status.is_success() => {
                self.session.origin = Some(self.origin.clone());
                Ok(response)
            }
            StatusCode::NOT_FOUND => Err(RegistryError::NotFound),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if !is_elsewhere => {
                Err(self.refusal())
            }
            status => Err(RegistryError::Status(status)),
        }
    }

    fn refusal(&self) -> RegistryError {
        match (&self.credentials_error, &self.session.credentials) {
            (Some(error), _) => error.clone(),
            (None, None) => RegistryError::NoCredentials,
            (None, Some(_)) => RegistryError::Denied,
        }
    }

    async fn authorize(&self) -> Result<Authorization, RegistryError> {
        let scope = format!("repository:{}:{}", self.reference.repository, self.actions);
        let credentials = self.session.credentials.as_ref();
        let request = match auth::answer(&self.session.challenge, credentials, &scope) {
            Ok(ChallengeAnswer::Header(header)) => return Ok(Authorization::lasting(header)),
            Ok(ChallengeAnswer::TokenRequest(request)) => request,
            Err(RegistryError::NoCredentials) => return Err(self.refusal()),
            Err(error) => return Err(error),
        };
        let asked_at = SystemTime::now();
        let (response, _) = self.follow(*request).await?;
        match response.status() {
            StatusCode::OK => {
                let body = read(response, "a token", TOKEN_BYTES).await?;
                Authorization::issued(&body, asked_at).ok_or(RegistryError::Malformed("a token"))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal()),
            status => Err(RegistryError::Status(status)),
        }
    }

    /// Follows the redirects of a read. Also returns whether one led to another origin.
    async fn follow(&self, mut request: Request<Bytes>) -> Result<(Response, bool), RegistryError> {
        let mut is_elsewhere = false;
        for _ in 0..REDIRECTS {
            let response = self.exchange(request.clone()).await?;
            if !(response.status().is_redirection() && request.method().is_safe()) {
                return Ok((response, is_elsewhere));
            }
            let target = location(&response)?;
            is_elsewhere |= target.origin() != response.url().origin();
            if is_elsewhere {
                request.headers_mut().remove(header::AUTHORIZATION);
            }
            let target = target.as_str().parse();
            *request.uri_mut() = target.map_err(|_| RegistryError::Malformed("a Location"))?;
        }
        Err(RegistryError::Malformed("a chain of redirects"))
    }

    async fn exchange(&self, mut request: Request<Bytes>) -> Result<Response, RegistryError> {
        if !request.method().is_safe() {
            let length = request.body().len().into();
            request.headers_mut().insert(header::CONTENT_LENGTH, length);
        }
        // A registry answers an upload only once it has the whole body.
        let patience = if request.body().is_empty() {
            STALL
        } else {
            self.options.timeout
        };
        let request = reqwest::Request::try_from(request);
        let request = request.map_err(|_| RegistryError::Malformed("a URL"))?;
        let url = request.url();
        let origin = url.origin().ascii_serialization();
        match url.scheme() {
            "https" => {}
            "http" if self.options.plain_http || net::is_loopback(url) => {}
            "http" => return Err(RegistryError::PlainHttp(origin)),
            _ => return Err(RegistryError::Malformed("a URL")),
        }
        let sent = timeout(patience, net::send(&self.http, request)).await;
        sent.map_err(|_| RegistryError::TimedOut(patience))?
            .map_err(|cause| unreachable(&origin, cause))
    }
}

fn unreachable(origin: &str, cause: NetError) -> RegistryError {
    RegistryError::Unreachable {
        origin: origin.into(),
        cause: cause.to_string(),
    }
}

fn origin(url: &str) -> Result<Origin, RegistryError> {
    let url = Url::parse(url).map_err(|_| RegistryError::Malformed("a URL"))?;
    Ok(url.origin())
}

pub fn request(method: Method, url: &str, body: Bytes) -> Result<Request<Bytes>, RegistryError> {
    let request = Request::builder().method(method).uri(url);
    let request = request.header(header::ACCEPT, ACCEPTED_TYPES).body(body);
    request.map_err(|_| RegistryError::Malformed("a URL"))
}

/// The absolute URL in the response's `Location`.
pub fn location(response: &Response) -> Result<Url, RegistryError> {
    let header = response.headers().get(header::LOCATION);
    header
        .and_then(|target| response.url().join(target.to_str().ok()?).ok())
        .ok_or(RegistryError::Malformed("a Location"))
}

pub async fn read(
    response: Response,
    what: &'static str,
    limit: usize,
) -> Result<Vec<u8>, RegistryError> {
    let body = net::read_bounded(response, limit).await;
    body.map_err(|error| match error {
        NetError::TooLarge => RegistryError::TooLarge { what, limit },
        NetError::Stalled => RegistryError::TimedOut(STALL),
        _ => RegistryError::CutOff,
    })
}
