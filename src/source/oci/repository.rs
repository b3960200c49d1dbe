//! Pulls and pushes the artifact that one reference names.

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use tokio::{sync::Mutex, time::timeout};

use super::{
    Reference, RegistryOptions,
    client::{Client, Session, location, read, request},
    docker_config,
    error::RegistryError,
    manifest::{Descriptor, EMPTY_CONFIG, MANIFEST_TYPE, OciManifest},
    reference::ContentDigest,
    signature::{PublicKeys, is_signature},
};
use crate::{
    bundle::limits,
    cluster::key_files::{self, KeyFiles},
    source::archive::{Layers, Packaging},
};

/// The largest manifest that registries accept. It also bounds the size of a signature.
pub(super) const MANIFEST_BYTES: usize = 4 << 20;
/// How many of an artifact's referrers are read, and how many signatures in each.
const SIGNATURES: usize = 100;

pub struct Repository {
    pub reference: Reference,
    options: RegistryOptions,
    session: Mutex<Session>,
    verdicts: Mutex<Verdicts>,
}

/// The results of earlier pulls, which a poll does not repeat. They hold until the keys of `--verify-key` change.
struct Verdicts {
    keys: KeyFiles,
    accepted: Option<ContentDigest>,
    /// The last artifact that was refused for its manifest alone, such as for an unknown layer.
    refused: Option<(ContentDigest, RegistryError)>,
}

/// A pulled artifact. Its digests have been checked, and so has its signature if keys were given.
pub struct Artifact {
    /// With the digest.
    pub reference: Reference,
    pub revision: Option<String>,
    /// The folder that it was pushed with.
    pub start: Option<String>,
    pub layers: Layers,
}

impl Repository {
    pub fn new(reference: Reference, options: RegistryOptions) -> Self {
        Self {
            reference,
            verdicts: Mutex::new(Verdicts {
                keys: KeyFiles::at(options.verify_keys.clone()),
                accepted: None,
                refused: None,
            }),
            options,
            session: Mutex::default(),
        }
    }

    /// Whether the files that the flags name can be used.
    pub fn check_files(&self) -> Result<(), RegistryError> {
        self.public_keys()?;
        self.options.trust()?;
        let config = self.options.config.as_deref();
        config.map_or(Ok(()), |path| {
            docker_config::login(Some(path), &self.reference).map(drop)
        })
    }

    pub fn has_sent_credentials(&self) -> bool {
        let session = self.session.try_lock();
        session.is_ok_and(|it| it.has_sent_credentials())
    }

    /// `None` if the reference still names the artifact that the caller holds.
    pub async fn pull(&self, held: Option<&Artifact>) -> Result<Option<Artifact>, RegistryError> {
        self.pull_at(self.reference.digest, held).await
    }

    /// Pulls the digest `wanted` if there is one, and otherwise the reference's tag.
    pub(in crate::source) async fn pull_at(
        &self,
        wanted: Option<ContentDigest>,
        held: Option<&Artifact>,
    ) -> Result<Option<Artifact>, RegistryError> {
        let mut guard = self.verdicts.lock().await;
        let verdicts = &mut *guard;
        if verdicts.keys.have_changed() {
            (verdicts.accepted, verdicts.refused) = (None, None);
        }
        let held = held.and_then(|artifact| artifact.reference.digest);
        let known = held.filter(|_| held == verdicts.accepted);
        if known.is_some() && known == wanted {
            return Ok(None);
        }
        let keys = self.public_keys()?;
        let pinned = wanted.map(|digest| digest.to_string());
        let version = pinned.or(self.reference.tag.clone()).unwrap_or_default();
        self.with_client("pull", async |client| {
            if (known.is_some() || verdicts.refused.is_some())
                && let Some(current) = resolve(client, &version).await?
            {
                match &verdicts.refused {
                    _ if known == Some(current) => return Ok(None),
                    Some((digest, error)) if *digest == current => return Err(error.clone()),
                    _ => {}
                }
            }
            let (manifest, digest) = manifest(client, &version).await?;
            if known == Some(digest) {
                return Ok(None);
            }
            let packagings = packagings(&manifest)
                .inspect_err(|error| verdicts.refused = Some((digest, error.clone())))?;
            if let Some(keys) = &keys {
                verify(client, digest, keys).await?;
            }
            let mut layers = Vec::new();
            for (packaging, layer) in packagings.into_iter().zip(manifest.content()) {
                layers.push((packaging, blob(client, layer).await?.into()));
            }
            verdicts.accepted = Some(digest);
            Ok(Some(Artifact {
                reference: self.reference.at(digest),
                revision: manifest.revision(),
                start: manifest.start(),
                layers: Layers(layers.into()),
            }))
        })
        .await
    }

    /// `content` is a tar archive in gzip. Returns the reference with its digest.
    pub async fn push(
        &self,
        tag: &str,
        content: Bytes,
        revision: Option<&str>,
        start: Option<&str>,
    ) -> Result<Reference, RegistryError> {
        let manifest = serde_json::to_vec(&OciManifest::for_bundle(&content, revision, start));
        let manifest = manifest.expect("a manifest has only text as keys");
        let digest = ContentDigest::of(&manifest);
        self.with_client("pull,push", async |client| {
            upload(client, content).await?;
            upload(client, EMPTY_CONFIG.into()).await?;
            let url = client.url(&format!("manifests/{tag}"));
            put(client, &url, MANIFEST_TYPE, manifest.into()).await
        })
        .await?;
        Ok(self.reference.at(digest))
    }

    fn public_keys(&self) -> Result<Option<PublicKeys>, RegistryError> {
        let mut keys = None;
        for path in &self.options.verify_keys {
            let bad = |cause: &str| RegistryError::bad_file("--verify-key", path, cause);
            let pem = key_files::read(path).map_err(|it| bad(&it.to_string()))?;
            keys.get_or_insert_with(PublicKeys::default)
                .add(&pem)
                .map_err(bad)?;
        }
        Ok(keys)
    }

    pub(super) async fn with_client<T>(
        &self,
        actions: &'static str,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, RegistryError>,
    ) -> Result<T, RegistryError> {
        let mut session = self.session.lock().await;
        let all = async {
            let client = Client::open(&self.reference, &self.options, &mut session, actions);
            work(&mut client.await?).await
        };
        let result = timeout(self.options.timeout, Box::pin(all)).await;
        let result = result.unwrap_or(Err(RegistryError::TimedOut(self.options.timeout)));
        // The cause may be a stale token or challenge, or a registry that has changed its scheme.
        if matches!(
            result,
            Err(RegistryError::Unreachable { .. }
                | RegistryError::Status(_)
                | RegistryError::NotFound
                | RegistryError::Denied
                | RegistryError::NoCredentials
                | RegistryError::Malformed(_))
        ) {
            *session = Session::default();
        }
        result
    }
}

/// The digest of a tag, by a HEAD request, which Docker Hub does not count towards its limit on pulls.
async fn resolve(
    client: &mut Client<'_>,
    tag: &str,
) -> Result<Option<ContentDigest>, RegistryError> {
    let path = format!("manifests/{tag}");
    Ok(claimed_digest(&client.ask(Method::HEAD, &path).await?))
}

fn claimed_digest(response: &reqwest::Response) -> Option<ContentDigest> {
    let digest = response.headers().get("docker-content-digest")?;
    ContentDigest::parse(digest.to_str().ok()?)
}

async fn get(
    client: &mut Client<'_>,
    path: &str,
    what: &'static str,
    limit: usize,
) -> Result<(Vec<u8>, Option<ContentDigest>), RegistryError> {
    let response = client.ask(Method::GET, path).await?;
    let claimed = claimed_digest(&response);
    Ok((read(response, what, limit).await?, claimed))
}

/// `version` is a tag or a digest.
async fn manifest(
    client: &mut Client<'_>,
    version: &str,
) -> Result<(OciManifest, ContentDigest), RegistryError> {
    let bytes = manifest_bytes(client, version).await?;
    Ok((parse(&bytes)?, ContentDigest::of(&bytes)))
}

pub(super) async fn manifest_bytes(
    client: &mut Client<'_>,
    version: &str,
) -> Result<Vec<u8>, RegistryError> {
    let path = format!("manifests/{version}");
    let (bytes, claimed) = get(client, &path, "a manifest", MANIFEST_BYTES).await?;
    let digest = ContentDigest::of(&bytes);
    match ContentDigest::parse(version).or(claimed) {
        Some(expected) if expected != digest => {
            Err(RegistryError::WrongDigest(expected.to_string()))
        }
        _ => Ok(bytes),
    }
}

fn parse(manifest: &[u8]) -> Result<OciManifest, RegistryError> {
    serde_json::from_slice(manifest).map_err(|_| RegistryError::Malformed("a manifest"))
}

pub(super) async fn blob(
    client: &mut Client<'_>,
    layer: &Descriptor,
) -> Result<Vec<u8>, RegistryError> {
    let path = format!("blobs/{}", layer.digest);
    match get(client, &path, "a layer", layer.size).await {
        Ok((bytes, _)) if ContentDigest::of(&bytes) == layer.digest => Ok(bytes),
        Ok((bytes, _)) if bytes.len() < layer.size => Err(RegistryError::CutOff),
        Ok(_) | Err(RegistryError::TooLarge { .. }) => {
            Err(RegistryError::WrongDigest(layer.digest.to_string()))
        }
        Err(error) => Err(error),
    }
}

/// One layer that is not understood refuses them all: leaving it out would prune what it holds.
fn packagings(manifest: &OciManifest) -> Result<Vec<Packaging>, RegistryError> {
    let packagings: Option<Vec<_>> = manifest.content().map(Descriptor::packaging).collect();
    let packagings = packagings
        .filter(|it| !it.is_empty())
        .ok_or(RegistryError::NotABundle)?;
    let sizes = manifest.layers.iter().map(|layer| layer.size);
    if sizes.fold(0, usize::saturating_add) > limits::INPUT {
        return Err(RegistryError::TooLarge {
            what: "the artifact",
            limit: limits::INPUT,
        });
    }
    Ok(packagings)
}

/// Succeeds if any signature is by one of the keys, even if others cannot be read.
async fn verify(
    client: &mut Client<'_>,
    digest: ContentDigest,
    keys: &PublicKeys,
) -> Result<(), RegistryError> {
    let mut failure = RegistryError::Unsigned(digest.to_string());
    let mut versions = vec![format!("{}.sig", digest.as_tag())];
    let mut note = |error| {
        if error != RegistryError::NotFound {
            failure = error;
        }
    };
    let found = referrers(client, digest).await.map_err(&mut note);
    let found = found.iter().flatten().take(SIGNATURES);
    versions.extend(found.map(|it| it.digest.to_string()));
    for version in versions {
        let holder = manifest(client, &version).await.map_err(&mut note);
        let layers = holder.map(|(holder, _)| holder.layers).unwrap_or_default();
        let signatures = layers
            .iter()
            .filter(|it| is_signature(it) && it.size <= MANIFEST_BYTES);
        for layer in signatures.rev().take(SIGNATURES) {
            match blob(client, layer).await {
                Ok(content) if keys.accept(layer, &content, digest) => return Ok(()),
                Ok(_) => note(RegistryError::WrongSignature(digest.to_string())),
                Err(error) => note(error),
            }
        }
    }
    Err(failure)
}

/// The referrers of an artifact. They are not filtered by `artifactType`, which cosign's own index gets wrong.
async fn referrers(
    client: &mut Client<'_>,
    digest: ContentDigest,
) -> Result<Vec<Descriptor>, RegistryError> {
    let path = format!("referrers/{digest}");
    let listed = get(client, &path, "an index", MANIFEST_BYTES).await;
    let listed = listed.and_then(|(bytes, _)| Ok(parse(&bytes)?.manifests.unwrap_or_default()));
    if listed.as_ref().is_ok_and(|listed| !listed.is_empty()) {
        return listed;
    }
    match manifest(client, &digest.as_tag()).await {
        Err(RegistryError::NotFound) => listed,
        index => Ok(index?.0.manifests.unwrap_or_default()),
    }
}

pub(super) async fn upload(client: &mut Client<'_>, blob: Bytes) -> Result<(), RegistryError> {
    let digest = ContentDigest::of(&blob);
    match client.ask(Method::HEAD, &format!("blobs/{digest}")).await {
        Err(RegistryError::NotFound) => {}
        exists => return exists.map(drop),
    }
    let mut url = location(&client.ask(Method::POST, "blobs/uploads/").await?)?;
    let before = url
        .query()
        .map(|query| format!("{query}&"))
        .unwrap_or_default();
    url.set_query(Some(&format!("{before}digest={digest}")));
    put(client, url.as_str(), "application/octet-stream", blob)
        .await
        .map(drop)
}

pub(super) async fn put(
    client: &mut Client<'_>,
    url: &str,
    content_type: &str,
    body: Bytes,
) -> Result<reqwest::Response, RegistryError> {
    let content_type = HeaderValue::from_str(content_type);
    let content_type = content_type.map_err(|_| RegistryError::Malformed("a media type"))?;
    let mut request = request(Method::PUT, url, body)?;
    request
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    client.send(request).await
}
