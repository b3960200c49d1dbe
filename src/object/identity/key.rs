//! The identity of an object, which does not depend on its API version.

use std::{ops::Range, sync::Arc};

use derive_more::{Display, From};
use serde::{Deserialize, Serialize};

/// A kind and its API group, written `Kind.group`, or `Kind` in the core group.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, From,
)]
#[serde(transparent)]
#[from(&str)]
pub struct Kind(Arc<str>);

impl Kind {
    pub fn new(group: &str, name: &str) -> Self {
        match group {
            "" => Self(name.into()),
            _ => Self([name, group].join(".").into()),
        }
    }

    /// The kind of a manifest with this `apiVersion` and `kind`.
    pub fn of(api_version: &str, name: &str) -> Self {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Self::new(group, name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(name, _)| name)
    }

    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }
}

/// Whether the text is an RFC 1123 label, as a Namespace's name must be.
pub fn is_dns_label(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len()) && text.chars().all(is_allowed) && text.trim_matches('-') == text
}

/// `Kind.group/namespace/name`, without the parts that are empty. Keys sort as their text does.
///
/// Kubernetes allows a slash in none of the parts, so the text alone is unambiguous.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(transparent)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(kind: &Kind, namespace: Option<&str>, name: &str) -> Self {
        match namespace {
            None | Some("") => Self([kind.as_str(), name].join("/").into()),
            Some(namespace) => Self([kind.as_str(), namespace, name].join("/").into()),
        }
    }

    /// Reads a key as it is displayed; `None` unless it has two or three parts, none empty.
    pub fn parse(text: &str) -> Option<Self> {
        let well_formed =
            matches!(text.split('/').count(), 2 | 3) && !text.split('/').any(str::is_empty);
        well_formed.then(|| Self(text.into()))
    }

    /// The keys of one kind in one Namespace, or anywhere.
    pub fn span(kind: &Kind, namespace: Option<&str>) -> Range<Self> {
        let stem = namespace.map_or_else(
            || kind.to_string(),
            |namespace| format!("{kind}/{namespace}"),
        );
        // `0` is the character after the slash.
        Self(format!("{stem}/").into())..Self(format!("{stem}0").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The kind as text, such as `Deployment.apps`, to match on.
    pub fn kind_str(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(kind, _)| kind)
    }

    pub fn kind(&self) -> Kind {
        self.kind_str().into()
    }

    /// `namespace/name`, or `name`.
    pub fn path(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, path)| path)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.path().split_once('/').map(|(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, name)| name)
    }

    /// Whether Kubernetes or OpenShift puts this object in every Namespace.
    pub fn is_cluster_made(&self) -> bool {
        matches!(
            (self.kind_str(), self.name()),
            ("ConfigMap", "kube-root-ca.crt" | "openshift-service-ca.crt")
                | ("ServiceAccount", "default")
        )
    }

    /// The key under which the object is stored. OpenShift's Projects, roles and bindings are
    /// views of Namespaces and of RBAC's objects, so deleting one deletes the other.
    pub fn as_stored(&self) -> Self {
        let kind = match self.kind_str().split_once('.') {
            Some(("Project", "project.openshift.io")) => "Namespace".into(),
            Some((
                name @ ("Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding"),
                "authorization.openshift.io",
            )) => Kind::new("rbac.authorization.k8s.io", name),
            _ => return self.clone(),
        };
        Self::new(&kind, self.namespace(), self.name())
    }

    pub fn in_namespace(&self, namespace: Option<&str>) -> Self {
        if self.namespace() == namespace {
            return self.clone();
        }
        Self::new(&self.kind(), namespace, self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_parts_drop_out_of_a_key() {
        for (api_version, kind, namespace, text) in [
            ("v1", "Namespace", None, "Namespace/a"),
            ("v1", "Secret", Some("web"), "Secret/web/a"),
            (
                "apps/v1",
                "Deployment",
                Some("web"),
                "Deployment.apps/web/a",
            ),
            ("x.example.test/v2", "Thing", None, "Thing.x.example.test/a"),
        ] {
            let key = Key::new(&Kind::of(api_version, kind), namespace, "a");
            assert_eq!(key.as_str(), text);
            assert_eq!(
                (key.kind().name(), key.namespace(), key.name()),
                (kind, namespace, "a")
            );
            assert_eq!(Key::parse(text), Some(key));
        }
    }

    #[test]
    fn a_span_leaves_out_names_that_only_begin_alike() {
        let keys = [
            "Pod/web",
            "Pod/web-2/a",
            "Pod/web/a",
            "Pod/web/~",
            "Pod/web0/a",
            "Pod.x/web/a",
            "Pods/web/a",
        ];
        let inside = |namespace| {
            let span = Key::span(&"Pod".into(), namespace);
            Vec::from_iter(
                keys.into_iter()
                    .filter(|key| span.contains(&Key::parse(key).unwrap())),
            )
        };
        assert_eq!(inside(Some("web")), ["Pod/web/a", "Pod/web/~"]);
        assert_eq!(inside(None), keys[..5]);
    }

    #[test]
    fn malformed_keys_do_not_parse() {
        for text in ["", "Secret", "Secret/", "Secret//a", "Secret/a/b/c"] {
            assert_eq!(Key::parse(text), None, "{text}");
        }
    }
}
