//! Where a revision comes from, and what its chart was rendered from.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceInfo {
    pub description: String,
    /// The commits and digests of its sources.
    pub ids: Vec<String>,
    /// Set for a chart that was rendered for a cluster.
    pub render: Option<RenderStamp>,
    /// For a new render: the newest revision when it began, or 0.
    pub rendered_after: Option<u32>,
    /// Whether it names a chart by a range, so that the same files may give another bundle later.
    pub has_version_range: bool,
    /// The folders and Git addresses of `-f`, whatever their revision.
    pub places: Vec<String>,
    /// Whether one of them is a kustomization or a chart.
    pub has_units: bool,
    /// Whether it is a folder of a platform's source. Only the platform's record then follows each commit.
    pub is_platforms: bool,
}

impl SourceInfo {
    /// The places as a revision stores them: none unless one is a kustomization or a chart.
    pub fn unit_places(&self) -> Vec<String> {
        let places = self.has_units.then(|| self.places.clone());
        places.unwrap_or_default()
    }
}

/// A source has lost its `kustomization.yaml` or `Chart.yaml`. Its patches and templates would then pass for all of
/// the set's manifests.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{0} was a kustomization or a chart, and has lost its kustomization.yaml or Chart.yaml; restore that file, or give --allow-prune empty once"
)]
pub struct LostUnit(pub(super) String);

/// What a chart was rendered from. A chart may give other passwords and certificates at each render, so the objects
/// of the newest revision are reused for as long as the stamp is the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RenderStamp {
    /// The digest of the chart, its values, the release's name and the translations.
    pub input: String,
    /// The objects that the chart did not make, by their index in the revision.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub others: BTreeSet<usize>,
    pub capabilities: SeenCapabilities,
}

/// What the chart has seen of the cluster, as far as it asks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeenCapabilities {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub groups: AskedGroups,
    /// Those of these groups that were served, as `group/version/Kind`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub apis: BTreeSet<String>,
}

/// The API groups that a chart may ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AskedGroups {
    #[default]
    None,
    These(BTreeSet<String>),
    All,
}

impl AskedGroups {
    pub fn contains(&self, group: &str) -> bool {
        match self {
            Self::None => false,
            Self::These(groups) => groups.contains(group),
            Self::All => true,
        }
    }
}

impl SeenCapabilities {
    /// Whether the chart gives the same objects on any cluster.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Whether one of the ids starts with `expected`. A digest may be given without `sha256:`.
pub fn has_id(ids: &[String], expected: &str) -> bool {
    let bare = |id: &str| id.trim_start_matches("sha256:").to_ascii_lowercase();
    // An artifact may name its commit by an abbreviation.
    let agree = |a: String, b: String| a.starts_with(&b) || b.starts_with(&a);
    ids.iter().any(|id| agree(bare(id), bare(expected)))
}
