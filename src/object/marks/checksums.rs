//! What configs and workloads remember about the checksums on live pod templates.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::{Digest, Key, marks, path};

/// An annotation on a ConfigMap or Secret. It is written together with the content, so if the process stops before it
/// updates the workloads, the next one knows which still have to restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContentMark {
    /// The digest of the manifest's content.
    pub content: String,
    /// What stands for that content on a pod template.
    pub checksum: String,
    /// The random key that goes into the checksum of confidential content, so that the checksum on a pod template
    /// cannot be used to guess the content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The workloads that used the config when its content last changed, by [`Self::id`].
    pub restarts: BTreeSet<String>,
}

impl ContentMark {
    pub fn read(metadata: &Value) -> Option<Self> {
        marks::read_json(metadata, marks::CONTENT)
    }

    /// Short, because annotations are bounded and a config may have thousands of users.
    pub fn id(workload: &Key) -> String {
        format!("{:.12}", Digest::of_bytes(workload.as_str()))
    }
}

/// The checksum annotations of a pod template; `None` for one that it lacks. Where they differ from the database's, the
/// workload also has them in an annotation of its own, because most lists bring only metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateChecksums(pub BTreeMap<String, Option<String>>);

impl TemplateChecksums {
    /// One checksum of a manifest or a live workload.
    pub fn find(workload: &Value, name: &str) -> Option<String> {
        let annotations = &workload["spec"]["template"]["metadata"]["annotations"];
        annotations[name].as_str().map(Into::into)
    }

    /// Puts them into a manifest, and says whether that changed it.
    pub fn write_to(&self, manifest: &mut Value) -> bool {
        let mut has_changed = false;
        for (name, checksum) in &self.0 {
            if Self::find(manifest, name) == *checksum {
                continue;
            }
            let place = path::of_keys(&["spec", "template", "metadata", "annotations", name]);
            match checksum {
                Some(text) => has_changed |= path::create(manifest, &place, text.as_str().into()),
                None => {
                    path::remove_all(manifest, vec![place]);
                    has_changed = true;
                }
            }
        }
        has_changed
    }
}
