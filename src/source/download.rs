//! One file from a web server: manifests, or an archive.

use http::{HeaderValue, StatusCode, header};
use tokio::time::timeout;
use url::Url;

use super::{
    archive::{Layers, Packaging, Part, is_gzip},
    oci::RegistryOptions,
};
use crate::{
    bundle::limits::{self, Limit},
    cluster::net::{self, NetError, STALL},
    object::Digest,
};

const REDIRECTS: usize = 10;

pub struct WebFile {
    pub url: Url,
    pub options: RegistryOptions,
}

pub struct Download {
    pub digest: Digest,
    pub bytes: bytes::Bytes,
    etag: Option<HeaderValue>,
}

/// No variant quotes a URL's query, which may hold a token.
#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("{0}")]
    Authority(String),
    #[error("it cannot be downloaded: {0}; check the address, and --registry-ca")]
    Net(#[from] NetError),
    #[error("the server answered {0}; check the address")]
    Status(StatusCode),
    #[error("{0} has no TLS; give --plain-http to allow that")]
    PlainHttp(String),
    #[error("the server's redirects lead nowhere; check the address")]
    Redirects,
    #[error("the download did not end in time; try again, or raise --timeout")]
    TimedOut,
    #[error("the server sent an empty file; check the address")]
    Empty,
    #[error(transparent)]
    Limit(Limit),
}

impl WebFile {
    /// Without its login and its query.
    pub fn name(&self) -> String {
        let origin = self.url.origin().ascii_serialization();
        format!("{origin}{}", self.url.path())
    }

    /// `None` if the server still has the content of `held`.
    pub async fn pull(&self, held: Option<&Download>) -> Result<Option<Download>, DownloadError> {
        let etag = held.and_then(|held| held.etag.as_ref());
        let download = timeout(self.options.timeout, self.get(etag)).await;
        let download = download.map_err(|_| DownloadError::TimedOut)??;
        Ok(download.filter(|new| held.is_none_or(|held| held.digest != new.digest)))
    }

    async fn get(&self, etag: Option<&HeaderValue>) -> Result<Option<Download>, DownloadError> {
        let trust = self.options.trust();
        let trust = trust.map_err(|error| DownloadError::Authority(error.to_string()))?;
        let client = net::client_builder(trust).build().map_err(NetError::from)?;
        let mut url = self.url.clone();
        for _ in 0..REDIRECTS {
            if url.scheme() != "https" && !self.options.plain_http && !net::is_loopback(&url) {
                return Err(DownloadError::PlainHttp(url.origin().ascii_serialization()));
            }
            // The login is part of the URL, so a redirect to another host does not get it.
            let mut request = client.get(url.clone()).build().map_err(NetError::from)?;
            let condition = etag.map(|etag| (header::IF_NONE_MATCH, etag.clone()));
            request.headers_mut().extend(condition);
            let response = timeout(STALL, net::send(&client, request)).await;
            let response = response.map_err(|_| NetError::Stalled)??;
            match response.status() {
                StatusCode::OK => return read(response).await.map(Some),
                StatusCode::NOT_MODIFIED if etag.is_some() => return Ok(None),
                status if status.is_redirection() => {
                    let location = response.headers().get(header::LOCATION);
                    let target = location.and_then(|it| url.join(it.to_str().ok()?).ok());
                    url = target.ok_or(DownloadError::Redirects)?;
                }
                status => return Err(DownloadError::Status(status)),
            }
        }
        Err(DownloadError::Redirects)
    }

    /// The file name in the URL says how to read the download. Content in gzip is unpacked whatever its name.
    pub fn layers(&self, download: &Download) -> Layers {
        let name = self.url.path().rsplit('/').next().unwrap_or_default();
        let bytes = download.bytes.clone();
        match is_gzip(&bytes) && !Part::is_archive(name) {
            true => Layers([(Packaging::File("download".into()), bytes)].into()),
            false => Layers::file(name, bytes),
        }
    }
}

async fn read(response: reqwest::Response) -> Result<Download, DownloadError> {
    let etag = response.headers().get(header::ETAG).cloned();
    let bytes = match net::read_bounded(response, limits::INPUT).await {
        Err(NetError::TooLarge) => return Err(DownloadError::Limit(Limit::Input)),
        read => read?,
    };
    if bytes.trim_ascii().is_empty() {
        return Err(DownloadError::Empty);
    }
    Ok(Download {
        digest: Digest::of_bytes(&bytes),
        bytes: bytes.into(),
        etag,
    })
}
