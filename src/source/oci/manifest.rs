//! An artifact's manifest: what its layers hold, and the one that `sync push` writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::reference::ContentDigest;
use crate::source::{address::inner_path, archive::Packaging};

pub const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
pub const ACCEPTED_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json";
pub const EMPTY_CONFIG: &[u8] = b"{}";

const FLUX_CONFIG: &str = "application/vnd.cncf.flux.config.v1+json";
const FLUX_CONTENT: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";
const HELM_CHART: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const HELM_PROVENANCE: &str = "application/vnd.cncf.helm.chart.provenance.v1.prov";
/// The folder from which a pushed source is loaded.
const START: &str = "dev.syncpod.path";
const REVISION: &str = "org.opencontainers.image.revision";
const TITLE: &str = "org.opencontainers.image.title";
const ORAS_FOLDER: &str = "io.deis.oras.content.unpack";
const REVISION_CHARS: usize = 200;

/// Also reads an index, which has `manifests` in place of the layers.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OciManifest {
    schema_version: u32,
    media_type: String,
    config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
    #[serde(skip_serializing)]
    pub manifests: Option<Vec<Descriptor>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub size: usize,
    pub digest: ContentDigest,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl OciManifest {
    /// In Flux's format. It has no time in it, so the same content gives the same digest.
    pub fn for_bundle(content: &[u8], revision: Option<&str>, start: Option<&str>) -> Self {
        let start = start.map(|it| if it.is_empty() { "." } else { it });
        let annotations = [(REVISION, revision), (START, start)].into_iter();
        let descriptor = |media_type: &str, bytes: &[u8]| Descriptor {
            media_type: media_type.into(),
            size: bytes.len(),
            digest: ContentDigest::of(bytes),
            annotations: BTreeMap::new(),
        };
        Self {
            schema_version: 2,
            media_type: MANIFEST_TYPE.into(),
            config: Some(descriptor(FLUX_CONFIG, EMPTY_CONFIG)),
            layers: vec![descriptor(FLUX_CONTENT, content)],
            manifests: None,
            annotations: annotations
                .filter_map(|(key, it)| Some((key.into(), it?.into())))
                .collect(),
        }
    }

    pub fn start(&self) -> Option<String> {
        inner_path(self.annotations.get(START)?)
    }

    /// Its layers, apart from a chart's signature.
    pub fn content(&self) -> impl Iterator<Item = &Descriptor> {
        self.layers
            .iter()
            .filter(|it| it.media_type != HELM_PROVENANCE)
    }

    /// The revision annotation, cut to one short line.
    pub fn revision(&self) -> Option<String> {
        let chars = self.annotations.get(REVISION)?.chars().take(REVISION_CHARS);
        Some(
            chars
                .map(|it| if it.is_control() { ' ' } else { it })
                .collect(),
        )
    }
}

impl Descriptor {
    /// `None` for a layer of anything else, such as a container image.
    pub fn packaging(&self) -> Option<Packaging> {
        let is_oras_folder = self
            .annotations
            .get(ORAS_FOLDER)
            .is_some_and(|it| it == "true");
        match [FLUX_CONTENT, HELM_CHART].contains(&&*self.media_type) || is_oras_folder {
            true => Some(Packaging::Folder),
            false => self.annotations.get(TITLE).cloned().map(Packaging::File),
        }
    }
}
