//! Decides which checksums a live pod template gets.
//!
//! The database's checksums say which content a bundle has. A live template follows the
//! [`ContentMark`] of each config instead, which changes only with the config's live content and
//! lets nobody test guesses at a Secret.

use std::sync::Arc;

use serde_json::{Value, json};

use super::body::Body;
use crate::object::{
    ContentMark, Digest, Key, Live, Object, TemplateChecksums,
    fields::{Manager, we_hold},
    json::entries,
    path,
};

/// What an object's checksums depend on. It is empty for all but workloads and their configs.
#[derive(Debug, Default)]
pub struct Configs {
    /// For a workload.
    pub used: Vec<UsedConfig>,
    /// For a config: the workloads that use it.
    pub users: Vec<Key>,
    /// The users that must restart if the config has to be created, because they may be running on other content.
    pub users_if_absent: Vec<Key>,
    /// The mark that this process last saw on the config.
    pub last_mark: Option<Arc<ContentMark>>,
    /// A random key, for a confidential config that has none yet.
    pub new_key: Option<String>,
}

#[derive(Debug)]
pub struct UsedConfig {
    pub annotation: String,
    /// Whether the cluster lacks the bundle's content. A restart now would be on the old content.
    pub is_withheld: bool,
    pub is_confidential: bool,
    pub mark: Option<Arc<ContentMark>>,
}

/// A workload as the cluster has it.
#[derive(Clone, Copy)]
pub struct LiveWorkload<'a> {
    pub live: &'a Live,
    pub is_ours: bool,
    /// Null if only its metadata was read.
    pub value: &'a Value,
}

impl Configs {
    pub fn withheld(&self) -> impl Iterator<Item = &String> {
        let withheld = self.used.iter().filter(|used| used.is_withheld);
        withheld.map(|used| &used.annotation)
    }

    /// The checksums for a workload whose manifest in the database is `manifest`.
    pub fn checksums(
        &self,
        key: &Key,
        object: &Object,
        manifest: &Value,
        found: Option<LiveWorkload>,
    ) -> TemplateChecksums {
        let checksum = |used: &UsedConfig| {
            let name = &used.annotation;
            let in_database = TemplateChecksums::find(manifest, name);
            let newest = match &used.mark {
                _ if used.is_withheld => None,
                Some(mark) => Some(mark.checksum.clone()),
                None => in_database.clone().filter(|_| !used.is_confidential),
            };
            let Some(found) = found else {
                return newest;
            };
            let LiveWorkload { live, is_ours, .. } = found;
            // Our annotation of the last checksums takes precedence over the template, which someone may have
            // edited since.
            let noted = live.checksums.as_ref().filter(|_| is_ours);
            let current = match noted.and_then(|noted| noted.0.get(name)) {
                Some(noted) => noted.clone(),
                None if is_ours && live.digest == Some(object.digest) => in_database.clone(),
                None => TemplateChecksums::find(found.value, name),
            };
            let is_named = |mark: &Arc<ContentMark>| mark.restarts.contains(&ContentMark::id(key));
            // Without that annotation, the template has the checksums of an earlier database.
            let is_outdated = is_ours && noted.is_none() && current.is_some();
            let must_restart = is_outdated || used.mark.as_ref().is_some_and(is_named);
            match must_restart && !used.is_withheld && current != in_database {
                true => newest,
                false => current,
            }
        };
        let each = self.used.iter();
        TemplateChecksums(
            each.map(|used| (used.annotation.clone(), checksum(used)))
                .collect(),
        )
    }

    /// The mark of a config that is being created. Bringing back what was deleted restarts nothing.
    pub fn mark_of_created(&self, config: &Object) -> Option<ContentMark> {
        match self.last_mark.as_deref() {
            Some(last) if last.content == content_digest(config) => Some(last.clone()),
            Some(last) => Some(self.new_mark(config, Some(last), &self.users)),
            None if self.users.is_empty() => None,
            None => Some(self.new_mark(config, None, &self.users_if_absent)),
        }
    }

    /// The mark of a config whose manifest is new to the live object.
    pub fn mark_of_updated(&self, config: &Object, write: ConfigWrite) -> Option<ContentMark> {
        let last = write.live.content.as_deref();
        if last.is_none() && self.users.is_empty() {
            return None;
        }
        let content = content_digest(config);
        let is_as_applied = write.is_ours && last.is_some_and(|last| last.content == content);
        Some(match last {
            _ if !is_as_applied && write.changes_content() => {
                self.new_mark(config, last, &self.users)
            }
            Some(last) => ContentMark {
                content,
                ..last.clone()
            },
            None => self.new_mark(config, None, &[]),
        })
    }

    /// The random key of the last mark is kept. So a rollback gives the earlier checksum and pod template again,
    /// and pods that still run on the earlier content stay.
    fn new_mark(
        &self,
        config: &Object,
        last: Option<&ContentMark>,
        restarts: &[Key],
    ) -> ContentMark {
        let content = content_digest(config);
        let key = last
            .and_then(|last| last.key.clone())
            .or(self.new_key.clone());
        ContentMark {
            checksum: match &key {
                Some(key) => Digest::of(&json!([key, content])).to_string(),
                None => content.clone(),
            },
            content,
            key,
            restarts: restarts.iter().map(ContentMark::id).collect(),
        }
    }
}

fn content_digest(config: &Object) -> String {
    config.checksum("").to_string()
}

/// An update of a ConfigMap or Secret.
#[derive(Clone, Copy)]
pub struct ConfigWrite<'a> {
    pub body: &'a Body,
    pub live: &'a Live,
    pub is_ours: bool,
    /// The live object, once the fields that we take over are ours.
    pub value: &'a Value,
}

impl ConfigWrite<'_> {
    fn changes_content(self) -> bool {
        let (body, value) = (&self.body.value, self.value);
        ["data", "binaryData"].into_iter().any(|map| {
            let place = |name: &str| path::of_keys(&[map, name]);
            let is_ours = |name: &str| we_hold(value, &place(name));
            let is_theirs = |name: &str| {
                Manager::all(value).any(|it| !it.is_ours() && it.holds(value, &place(name)))
            };
            let is_base64 = map == "binaryData" || self.live.key.kind_str() == "Secret";
            // The server drops the line breaks in base64, and stores null as empty.
            let text = |value: &Value| {
                let text = value.as_str().unwrap_or_default();
                if is_base64 {
                    text.replace(['\n', '\r'], "")
                } else {
                    text.into()
                }
            };
            let is_set = entries(&body[map]).any(|(name, wanted)| {
                // If someone has already made this edit by hand, the pods may not have seen it.
                let was_edited =
                    self.is_ours && !is_ours(name) && !self.body.left_alone.contains(&place(name));
                was_edited || value[map].get(name).map(text) != Some(text(wanted))
            });
            let is_removed =
                |name: &str| body[map].get(name).is_none() && is_ours(name) && !is_theirs(name);
            is_set || entries(&value[map]).any(|(name, _)| is_removed(name))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::object::marks;

    #[test]
    fn a_template_changes_only_for_content_that_its_pods_lack() {
        let workload = |checksum: Option<&str>| {
            let template = json!({"metadata": {"annotations": {"checksum/a": checksum}}});
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"template": template}})
        };
        let manifest = workload(Some("db"));
        let object = Object::new(&manifest, None).unwrap();
        let (named, unnamed) = (Some(true), Some(false));
        // Whose it is, its template, our note, whether the mark names it, whether it is withheld.
        for (is_ours, template, note, mark, is_withheld, expected) in [
            (false, None, None, unnamed, false, None),
            (false, Some("chart"), None, unnamed, false, Some("chart")),
            (false, None, None, named, false, Some("keyed")),
            (false, None, None, named, true, None),
            (true, None, Some(None), unnamed, false, None),
            (
                true,
                Some("edited"),
                Some(Some("noted")),
                None,
                false,
                Some("noted"),
            ),
            (
                true,
                Some("old"),
                Some(Some("old")),
                named,
                false,
                Some("keyed"),
            ),
            (true, Some("db"), None, named, false, Some("db")),
            (true, Some("old db"), None, unnamed, false, Some("keyed")),
            (true, Some("old db"), None, None, false, None),
            (true, Some("old db"), None, None, true, Some("old db")),
        ] {
            let mut value = workload(template);
            if let Some::<Option<&str>>(note) = note {
                let note = json!({"checksum/a": note}).to_string();
                value["metadata"]["annotations"] = json!({marks::CHECKSUMS: note});
            }
            let mark = mark.map(|is_named| ContentMark {
                content: "content".into(),
                checksum: "keyed".into(),
                key: None,
                restarts: BTreeSet::from_iter(is_named.then(|| ContentMark::id(&object.key))),
            });
            let configs = Configs {
                used: vec![UsedConfig {
                    annotation: "checksum/a".into(),
                    is_withheld,
                    is_confidential: true,
                    mark: mark.map(Arc::new),
                }],
                ..Configs::default()
            };
            let live = &Live::new(&object.key.kind(), &value);
            let found = LiveWorkload {
                live,
                is_ours,
                value: &value,
            };
            let checksums = configs.checksums(&object.key, &object, &manifest, Some(found));
            assert_eq!(
                checksums.0["checksum/a"].as_deref(),
                expected,
                "{value} {configs:?}"
            );
        }
    }
}
