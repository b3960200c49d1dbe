//! Copies an artifact byte for byte, with its signatures and whatever else refers to it.

use std::collections::HashMap;

use bytes::Bytes;
use http::{Method, header};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Artifact, Reference, Repository,
    client::{Client, read, request},
    error::RegistryError,
    manifest::{Descriptor, INDEX_TYPE, MANIFEST_TYPE},
    reference::ContentDigest,
    repository::{MANIFEST_BYTES, blob, manifest_bytes, put, upload},
};
use crate::{
    bundle::limits,
    object::{Digest, pod::items},
};

/// The ends of the tags under which cosign's old format keeps signatures, attestations and SBOMs.
const SUFFIXES: [&str; 3] = ["sig", "att", "sbom"];
/// How many pages of the list of referrers are read at most.
const PAGES: usize = 100;

/// All that a copy writes.
pub struct Replica {
    digest: ContentDigest,
    manifest: RawManifest,
    /// Each under its tag.
    attached: Vec<(String, RawManifest)>,
    /// Each with its entry in an index of referrers.
    referrers: Vec<(Value, RawManifest)>,
    blobs: Blobs,
}

/// A manifest or an index, as the registry has it.
struct RawManifest {
    bytes: Bytes,
    value: Value,
}

#[derive(Default)]
struct Blobs(HashMap<Digest, Bytes>);

impl Repository {
    /// `artifact` was pulled from here.
    pub async fn read_replica(&self, artifact: &Artifact) -> Result<Replica, RegistryError> {
        let digest = artifact.reference.digest.ok_or(RegistryError::NotFound)?;
        let layers = artifact.layers.0.iter();
        let held = layers.map(|(_, bytes)| (Digest::of_bytes(bytes), bytes.clone()));
        let mut blobs = Blobs(held.collect());
        self.with_client("pull", async |client| {
            let manifest = RawManifest::find(client, &digest.to_string()).await?;
            let manifest = manifest.ok_or(RegistryError::NotFound)?;
            blobs.fetch(client, &manifest).await?;
            let (mut attached, mut referrers) = (Vec::new(), Vec::new());
            for tag in SUFFIXES.map(|it| format!("{}.{it}", digest.as_tag())) {
                if let Some(stored) = RawManifest::find(client, &tag).await? {
                    blobs.fetch(client, &stored).await?;
                    attached.push((tag, stored));
                }
            }
            for entry in list_referrers(client, digest).await? {
                let named = entry["digest"].as_str().and_then(ContentDigest::parse);
                let named = named.ok_or(RegistryError::Malformed("an index"))?;
                // An index is no signature, and would need the manifests that it lists.
                let stored = RawManifest::find(client, &named.to_string()).await?;
                if let Some(stored) = stored.filter(|it| it.value["manifests"].is_null()) {
                    blobs.fetch(client, &stored).await?;
                    referrers.push((entry, stored));
                }
            }
            Ok(Replica {
                digest,
                manifest,
                attached,
                referrers,
                blobs,
            })
        })
        .await
    }

    /// The tag moves last, so that a pod never finds the artifact without its signatures.
    pub async fn write_replica(
        &self,
        tag: &str,
        replica: &Replica,
    ) -> Result<Reference, RegistryError> {
        let digest = replica.digest;
        self.with_client("pull,push", async |client| {
            for bytes in replica.blobs.0.values() {
                upload(client, bytes.clone()).await?;
            }
            replica.manifest.put(client, &digest.to_string()).await?;
            for (tag, stored) in &replica.attached {
                stored.merge_into(client, tag, "layers").await?;
            }
            let mut unlisted = Vec::new();
            for (entry, stored) in &replica.referrers {
                let version = ContentDigest::of(&stored.bytes).to_string();
                // With this header a registry says that it has the referrers API.
                let answer = stored.put(client, &version).await?;
                unlisted.extend((!answer.headers().contains_key("oci-subject")).then_some(entry));
            }
            if !unlisted.is_empty() {
                let index =
                    json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": unlisted});
                let (index, tag) = (RawManifest::of(index), digest.as_tag());
                index.merge_into(client, &tag, "manifests").await?;
            }
            replica.manifest.put(client, tag).await
        })
        .await?;
        Ok(self.reference.at(digest))
    }
}

impl RawManifest {
    fn of(value: Value) -> Self {
        let bytes = value.to_string().into();
        Self { bytes, value }
    }

    async fn find(client: &mut Client<'_>, version: &str) -> Result<Option<Self>, RegistryError> {
        let bytes = match manifest_bytes(client, version).await {
            Err(RegistryError::NotFound) => return Ok(None),
            found => found?,
        };
        let value = serde_json::from_slice::<Value>(&bytes).ok();
        let value = value.filter(Value::is_object);
        Ok(Some(Self {
            value: value.ok_or(RegistryError::Malformed("a manifest"))?,
            bytes: bytes.into(),
        }))
    }

    async fn put(
        &self,
        client: &mut Client<'_>,
        version: &str,
    ) -> Result<reqwest::Response, RegistryError> {
        let url = client.url(&format!("manifests/{version}"));
        let media_type = self.value["mediaType"].as_str().unwrap_or(MANIFEST_TYPE);
        put(client, &url, media_type, self.bytes.clone()).await
    }

    /// The target may have signatures of its own under this tag, and keeps them.
    async fn merge_into(
        &self,
        client: &mut Client<'_>,
        tag: &str,
        list: &str,
    ) -> Result<(), RegistryError> {
        let Some(Self { mut value, .. }) = Self::find(client, tag).await? else {
            return self.put(client, tag).await.map(drop);
        };
        let is_new = |entry: &&Value| !items(&value[list]).any(|it| it == *entry);
        let new = Vec::from_iter(items(&self.value[list]).filter(is_new));
        if !new.is_empty() {
            let all: Value = items(&value[list]).chain(new).cloned().collect();
            value[list] = all;
            Self::of(value).put(client, tag).await?;
        }
        Ok(())
    }
}

impl Blobs {
    async fn fetch(
        &mut self,
        client: &mut Client<'_>,
        of: &RawManifest,
    ) -> Result<(), RegistryError> {
        let named = items(&of.value["layers"]).chain(of.value.get("config"));
        let named: Result<Vec<_>, _> = named.map(Descriptor::deserialize).collect();
        for descriptor in named.map_err(|_| RegistryError::Malformed("a manifest"))? {
            if self.0.contains_key(&descriptor.digest.0) {
                continue;
            }
            let held: usize = self.0.values().map(Bytes::len).sum();
            if held.saturating_add(descriptor.size) > limits::INPUT {
                return Err(RegistryError::TooLarge {
                    what: "the artifact",
                    limit: limits::INPUT,
                });
            }
            let bytes = blob(client, &descriptor).await?;
            self.0.insert(descriptor.digest.0, bytes.into());
        }
        Ok(())
    }
}

/// The referrers from the referrers API and from its fallback tag. A failure is an error, since the copy would lose
/// signatures.
async fn list_referrers(
    client: &mut Client<'_>,
    digest: ContentDigest,
) -> Result<Vec<Value>, RegistryError> {
    let index = RawManifest::find(client, &digest.as_tag()).await?;
    let index = index.map(|it| it.value).unwrap_or_default();
    let mut entries = Vec::from_iter(items(&index["manifests"]).cloned());
    let mut next = Some(client.url(&format!("referrers/{digest}")));
    for _ in 0..PAGES {
        let Some(url) = next.take() else {
            let unique = entries.into_iter().unique_by(|it| it["digest"].to_string());
            return Ok(unique.collect());
        };
        let answer = match client.send(request(Method::GET, &url, Bytes::new())?).await {
            // Registries without the referrers API answer 404, 400, 405 or 406.
            Err(RegistryError::NotFound) => continue,
            Err(RegistryError::Status(it)) if matches!(it.as_u16(), 400 | 405 | 406) => continue,
            answer => answer?,
        };
        next = next_page(&answer);
        let page = read(answer, "an index", MANIFEST_BYTES).await?;
        let page = serde_json::from_slice::<Value>(&page);
        let page = page.map_err(|_| RegistryError::Malformed("an index"))?;
        entries.extend(items(&page["manifests"]).cloned());
    }
    Err(RegistryError::Malformed("a list of referrers"))
}

fn next_page(answer: &reqwest::Response) -> Option<String> {
    let links = answer.headers().get(header::LINK)?.to_str().ok()?;
    let mut links = links.split(',').filter_map(|it| it.split_once('>'));
    let (target, _) = links.find(|(_, relation)| relation.contains("next"))?;
    let target = target.trim().strip_prefix('<')?;
    Some(answer.url().join(target).ok()?.into())
}
