//! Finds the Kustomization, HelmRelease or Application that manages an object, and whether it still reconciles.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use itertools::Itertools;
use serde_json::Value;

use super::tool::{INSTANCE, Tool};
use crate::object::{Key, Kind, is_dns_label, json::non_empty};

/// A message gives one `kubectl patch` for each of up to this many units. For more, it gives a command that stops all
/// of their kind.
const SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnitKind {
    Kustomization,
    HelmRelease,
    Application,
}

impl UnitKind {
    pub const ALL: [Self; 3] = [Self::Kustomization, Self::HelmRelease, Self::Application];

    pub fn tool(self) -> Tool {
        match self {
            Self::Kustomization | Self::HelmRelease => Tool::Flux,
            Self::Application => Tool::Argo,
        }
    }

    fn group(self) -> &'static str {
        match self {
            Self::Kustomization => "kustomize.toolkit.fluxcd.io",
            Self::HelmRelease => "helm.toolkit.fluxcd.io",
            Self::Application => "argoproj.io",
        }
    }

    pub fn kind(self) -> Kind {
        Kind::new(self.group(), &format!("{self:?}"))
    }

    /// `plural.group`
    pub fn resource(self) -> String {
        format!("{self:?}s.{}", self.group()).to_lowercase()
    }

    /// An Application is sought in all Namespaces, unless the mark names one.
    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Kustomization | Self::HelmRelease => &["get"],
            Self::Application => &["get", "list"],
        }
    }

    /// Why an object of this kind still reconciles, if it does.
    pub fn activity(self, object: &Value) -> Option<Activity> {
        if self != Self::Application {
            return (object["spec"]["suspend"] != true).then_some(Activity::NotSuspended);
        }
        let automated = &object["spec"]["syncPolicy"]["automated"];
        let phase = &object["status"]["operationState"]["phase"];
        if automated.is_object() && automated["enabled"] != false {
            Some(Activity::Automated)
        } else if object["operation"].is_object() || phase == "Running" || phase == "Terminating" {
            Some(Activity::Operating)
        } else {
            None
        }
    }

    /// The flags of the `kubectl patch` that stops a unit. Flux gets its own field manager, because a parent
    /// Kustomization undoes what kubectl's managers write.
    fn stop_flags(self) -> &'static str {
        match self {
            Self::Kustomization | Self::HelmRelease => {
                r#"--field-manager flux-client-side-apply --type merge -p '{"spec":{"suspend":true}}'"#
            }
            Self::Application => r#"--type merge -p '{"spec":{"syncPolicy":{"automated":null}}}'"#,
        }
    }
}

/// A Kustomization, HelmRelease or Application.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unit {
    pub kind: UnitKind,
    /// `None` if the marks do not say.
    pub namespace: Option<String>,
    pub name: String,
}

impl Unit {
    /// The units that manage a live object, by its labels and annotations.
    pub fn all_of(object: &Value) -> impl Iterator<Item = Self> {
        let kinds = UnitKind::ALL.into_iter();
        let kinds = kinds.filter(|kind| kind.tool().claims(object));
        kinds.filter_map(|kind| Self::named_by(kind, &object["metadata"]))
    }

    fn named_by(kind: UnitKind, metadata: &Value) -> Option<Self> {
        let mark = |name: &str| {
            non_empty(&metadata["labels"][name]).or(non_empty(&metadata["annotations"][name]))
        };
        let (namespace, name) = if kind == UnitKind::Application {
            let id = mark("argocd.argoproj.io/tracking-id");
            let instance = id.and_then(|id| id.split(':').next());
            let instance = instance
                .or(mark("argocd.argoproj.io/instance"))
                .or(mark(INSTANCE))?;
            let qualified = instance.split_once('_');
            qualified.map_or((None, instance), |(namespace, name)| {
                (Some(namespace), name)
            })
        } else {
            let label = |name| mark(&format!("{}/{name}", kind.group()));
            (label("namespace"), label("name")?)
        };
        // Anyone can write a mark, and its text goes into a URL and into a command to paste.
        let is_name =
            |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || ".-".contains(it);
        let starts_well = name.starts_with(|it: char| it.is_ascii_alphanumeric());
        let is_valid =
            starts_well && name.chars().all(is_name) && namespace.is_none_or(is_dns_label);
        is_valid.then(|| Self {
            kind,
            namespace: namespace.map(Into::into),
            name: name.into(),
        })
    }

    pub fn key(&self) -> Key {
        Key::new(&self.kind.kind(), self.namespace.as_deref(), &self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Activity {
    #[display("is not suspended")]
    NotSuspended,
    #[display("syncs by itself")]
    Automated,
    #[display("has an operation under way")]
    Operating,
    /// The unit could not be read. This holds the server's message.
    #[display("cannot be read ({_0})")]
    Unknown(String),
}

/// The units that stand in the way of a take-over. Its text says how to stop them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ActiveUnits(pub BTreeMap<Unit, Activity>);

impl ActiveUnits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a preview.
    pub fn note(&self) -> Option<String> {
        (!self.is_empty()).then(|| format!("a real run would be refused: {self}"))
    }

    fn has(&self, is_it: fn(&Activity) -> bool) -> bool {
        self.0.values().any(is_it)
    }

    fn commands(&self) -> Vec<String> {
        let is_on = |it: &Activity| matches!(it, Activity::NotSuspended | Activity::Automated);
        let units = self.0.iter().filter(|(_, activity)| is_on(activity));
        let units = Vec::from_iter(units.map(|(unit, _)| unit));
        let for_one = |unit: &&Unit| {
            let (resource, flags) = (unit.kind.resource(), unit.kind.stop_flags());
            let namespace = unit.namespace.as_deref().unwrap_or_default();
            format!(
                "kubectl patch {resource} {} -n {namespace} {flags}",
                unit.name
            )
        };
        let for_all = |kind: UnitKind| {
            let (resource, flags) = (kind.resource(), kind.stop_flags());
            format!("kubectl get {resource} -A -o yaml | kubectl patch -f - {flags}")
        };
        if units.len() <= SHOWN {
            return units.iter().map(for_one).collect();
        }
        let kinds = BTreeSet::from_iter(units.iter().map(|unit| unit.kind));
        kinds.into_iter().map(for_all).collect()
    }
}

impl fmt::Display for ActiveUnits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tools = self.0.keys().map(|unit| unit.kind.tool()).dedup();
        let verb = match self.has(|it| !matches!(it, Activity::Unknown(_))) {
            true => "still reconciles",
            false => "may still reconcile",
        };
        let describe = |(unit, activity): (&Unit, &Activity)| {
            format!("{:?} {} {activity}", unit.kind, unit.key().path())
        };
        let shown = self.0.iter().take(SHOWN).map(describe).join(", ");
        write!(f, "{} {verb} these objects, as {shown}", tools.join(" or "))?;
        if self.0.len() > SHOWN {
            write!(f, " (and {} more)", self.0.len() - SHOWN)?;
        }
        if self.has(|it| matches!(it, Activity::Unknown(_))) {
            f.write_str("; --print-rbac with --take-ownership grants the read")?;
        }
        if self.has(|it| *it == Activity::Operating) {
            f.write_str("; wait for the operation to end")?;
        }
        let commands = self.commands();
        if commands.is_empty() {
            return Ok(());
        }
        f.write_str("; to stop it without a delete, ")?;
        if self.has(|it| *it == Activity::Automated) {
            f.write_str("first stop any parent Application or ApplicationSet, and then ")?;
        }
        write!(f, "run: {}", commands.join(" && "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn marks_name_their_units() {
        let flux = |tool: &str, name: &str| {
            let label = |key| format!("{tool}.toolkit.fluxcd.io/{key}");
            json!({"labels": {label("name"): name, label("namespace"): "ops"}})
        };
        let tracked = |id: &str| json!({"annotations": {"argocd.argoproj.io/tracking-id": id}, "labels": {INSTANCE: "chart"}});
        let by_argo =
            json!([{"manager": "argocd-controller", "fieldsV1": {"f:data": {"f:a": {}}}}]);
        let (ks, hr) = (UnitKind::Kustomization, UnitKind::HelmRelease);
        let app = UnitKind::Application;
        for (metadata, expected) in [
            (flux("kustomize", "apps"), Some((ks, "ops/apps"))),
            (flux("helm", "db.v2"), Some((hr, "ops/db.v2"))),
            (flux("helm", "../secrets"), None),
            (tracked("web:/ConfigMap:a/b"), Some((app, "web"))),
            (tracked("ops_web:/ConfigMap:a/b"), Some((app, "ops/web"))),
            (tracked("a;b:/ConfigMap:a/b"), None),
            (
                json!({"labels": {"argocd.argoproj.io/instance": "web", INSTANCE: "chart"}}),
                Some((app, "web")),
            ),
            (
                json!({"labels": {INSTANCE: "ops_web"}, "managedFields": by_argo}),
                Some((app, "ops/web")),
            ),
            (json!({"labels": {INSTANCE: "web"}}), None),
        ] {
            let object = json!({"metadata": metadata});
            let found = Unit::all_of(&object).map(|it| (it.kind, it.key().path().to_owned()));
            let expected = expected.map(|(kind, path)| (kind, path.to_owned()));
            assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{object}");
        }
    }

    #[test]
    fn a_unit_is_active_as_its_tool_reads_it() {
        use {Activity::*, UnitKind::*};
        let automated = |it: Value| json!({"spec": {"syncPolicy": {"automated": it}}});
        let in_phase = |it: &str| json!({"status": {"operationState": {"phase": it}}});
        for (kind, object, expected) in [
            (Kustomization, json!({"spec": {}}), Some(NotSuspended)),
            (
                HelmRelease,
                json!({"spec": {"suspend": false}}),
                Some(NotSuspended),
            ),
            (HelmRelease, json!({"spec": {"suspend": true}}), None),
            (Application, json!({"spec": {}}), None),
            (Application, automated(json!({})), Some(Automated)),
            (
                Application,
                automated(json!({"enabled": true})),
                Some(Automated),
            ),
            (Application, automated(json!({"enabled": false})), None),
            (
                Application,
                json!({"operation": {"sync": {}}}),
                Some(Operating),
            ),
            (Application, in_phase("Running"), Some(Operating)),
            (Application, in_phase("Terminating"), Some(Operating)),
            (Application, in_phase("Failed"), None),
        ] {
            assert_eq!(kind.activity(&object), expected, "{object}");
        }
    }

    #[test]
    fn many_units_get_one_command_for_each_kind() {
        let unit = |number: usize| Unit {
            kind: UnitKind::HelmRelease,
            namespace: Some("ops".into()),
            name: format!("r{number}"),
        };
        let units = (0..5).map(|number| (unit(number), Activity::NotSuspended));
        let text = ActiveUnits(units.collect()).to_string();
        assert!(
            text.contains("ops/r2 is not suspended (and 2 more)"),
            "{text}"
        );
        assert!(
            text.contains("run: kubectl get helmreleases.helm.toolkit.fluxcd.io -A"),
            "{text}"
        );
        assert_eq!(text.matches("kubectl patch").count(), 1);
    }
}
