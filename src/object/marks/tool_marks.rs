//! The marks by which users of other tools say what may be done to an object.

use itertools::Itertools;
use serde_json::Value;

use crate::object::marks::{self, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Meaning {
    /// Neither a prune nor an uninstall deletes it.
    Keep,
    /// A person has to confirm its deletion.
    Confirm,
    NoCreate,
    NoUpdate,
    /// It is updated when its manifest changes, but its drift stays.
    NoRepair,
    /// It is deleted and created again when an immutable field changes.
    Replace,
    NoReplace,
}

use Meaning::*;

/// The values that make a label or annotation count.
#[derive(Clone, Copy)]
enum MarkValues {
    /// Any of these in a list with commas, in any letter case, as an annotation or a label. Flux
    /// reads its marks so, and for a mark that only holds us back, a loose match does no harm.
    AnyOf(&'static [&'static str]),
    /// An annotation that lists all of these, spelt just so.
    AllOf(&'static [&'static str]),
    /// An annotation with any value.
    Present,
    /// An annotation with any value but `false`.
    NotFalse,
}

use MarkValues::*;

struct MarkRow {
    name: &'static str,
    values: MarkValues,
    in_manifest: &'static [Meaning],
    on_live: &'static [Meaning],
}

const fn row(
    name: &'static str,
    values: MarkValues,
    in_manifest: &'static [Meaning],
    on_live: &'static [Meaning],
) -> MarkRow {
    MarkRow {
        name,
        values,
        in_manifest,
        on_live,
    }
}

const ARGO: &str = "argocd.argoproj.io/sync-options";
const NO_WRITE: &[Meaning] = &[NoCreate, NoUpdate];
const DISABLED: MarkValues = AnyOf(&["disabled"]);
const ENABLED: MarkValues = AnyOf(&["enabled"]);
/// As Go's `ParseBool` spells it.
const TRUE: MarkValues = AnyOf(&["true", "t", "1"]);

/// Each row is a name, its values, and what it means in a manifest and on a live object. A mark
/// that keeps an object needs no meaning in the manifest, which is gone when that matters.
#[rustfmt::skip]
static TABLE: &[MarkRow] = &[
    // Argo CD has one option for pruning and one for the deletion of an application. Either counts
    // for both here. `Replace=true` alone is an update that deletes nothing.
    row(ARGO, AnyOf(&["Prune=false", "Delete=false"]), &[], &[Keep]),
    row(ARGO, AnyOf(&["Prune=confirm", "Delete=confirm"]), &[], &[Confirm]),
    row(ARGO, AllOf(&["Force=true", "Replace=true"]), &[Replace], &[]),
    // Flux and the Flux Operator. The operator's `reconcile` key suspends its own resources.
    row("kustomize.toolkit.fluxcd.io/prune", DISABLED, &[], &[Keep]),
    row("kustomize.toolkit.fluxcd.io/reconcile", DISABLED, NO_WRITE, &[Keep, NoUpdate]),
    row("kustomize.toolkit.fluxcd.io/ssa", AnyOf(&["Ignore"]), NO_WRITE, &[Keep, NoUpdate]),
    row("kustomize.toolkit.fluxcd.io/ssa", AnyOf(&["IfNotPresent"]), &[NoUpdate], &[]),
    row("kustomize.toolkit.fluxcd.io/force", ENABLED, &[Replace], &[Replace]),
    row("helm.toolkit.fluxcd.io/driftDetection", DISABLED, &[NoRepair], &[NoRepair]),
    row("fluxcd.controlplane.io/prune", DISABLED, &[], &[Keep]),
    row("fluxcd.controlplane.io/force", ENABLED, &[Replace], &[Replace]),
    // Timoni and the Flux Operator apply with Flux's library.
    row("action.timoni.sh/prune", DISABLED, &[], &[Keep]),
    row("action.timoni.sh/one-off", ENABLED, &[NoUpdate], &[]),
    row("action.timoni.sh/force", ENABLED, &[Replace], &[Replace]),
    // kpt and Config Sync.
    row("configmanagement.gke.io/managed", DISABLED, NO_WRITE, &[Keep]),
    row("cli-utils.sigs.k8s.io/on-remove", AnyOf(&["keep"]), &[], &[Keep]),
    row("client.lifecycle.config.k8s.io/deletion", AnyOf(&["detach"]), &[], &[Keep]),
    row("client.lifecycle.config.k8s.io/mutation", AnyOf(&["ignore"]), &[NoUpdate], &[]),
    // kapp. With `noop` or `exists`, an object is no part of the application.
    row("kapp.k14s.io/delete-strategy", AnyOf(&["orphan"]), &[], &[Keep]),
    row("kapp.k14s.io/noop", Present, NO_WRITE, &[Keep]),
    row("kapp.k14s.io/exists", Present, NO_WRITE, &[Keep]),
    row("kapp.k14s.io/update-strategy", AnyOf(&["skip"]), &[NoUpdate], &[]),
    row("kapp.k14s.io/update-strategy", AllOf(&["fallback-on-replace"]), &[Replace], &[]),
    row("kapp.k14s.io/update-strategy", AllOf(&["always-replace"]), &[Replace], &[]),
    // Kluctl never applies a manifest that has `kluctl.io/delete`, so such a manifest may be incomplete and is not
    // written.
    row("kluctl.io/skip-delete", TRUE, &[], &[Keep]),
    row("kluctl.io/ignore", TRUE, NO_WRITE, &[]),
    row("kluctl.io/delete", TRUE, NO_WRITE, &[]),
    row("werf.io/ownership", AnyOf(&["anyone"]), &[], &[Keep]),
    row("werf.io/resource-policy", AnyOf(&["keep", "skip-delete"]), &[], &[Keep]),
    row("werf.io/resource-policy", AnyOf(&["skip-create"]), &[NoCreate], &[]),
    row("werf.io/resource-policy", AnyOf(&["skip-update"]), &[NoUpdate], &[]),
    row("werf.io/resource-policy", AnyOf(&["skip-recreate"]), &[NoReplace], &[]),
    row("werf.io/delete-policy", AllOf(&["before-creation"]), &[Replace], &[]),
    row("werf.io/delete-policy", AllOf(&["before-creation-if-immutable"]), &[Replace], &[]),
    row("resources.gardener.cloud/keep-object", TRUE, &[], &[Keep]),
    row("resources.gardener.cloud/mode", AnyOf(&["Ignore"]), NO_WRITE, &[Keep]),
    row("resources.gardener.cloud/ignore", TRUE, &[NoUpdate], &[]),
    row("resources.gardener.cloud/delete-on-invalid-update", TRUE, &[Replace], &[]),
    row("harness.io/skipPruning", AnyOf(&["true"]), &[], &[Keep]),
    row("addon.open-cluster-management.io/deletion-orphan", Present, &[], &[Keep]),
    // The loader skips a manifest that has it.
    row(marks::LOCAL_CONFIG, NotFalse, &[], &[Keep]),
];

impl MarkRow {
    fn is_on(&self, metadata: &Value) -> bool {
        let annotation = metadata["annotations"][self.name].as_str();
        match self.values {
            AnyOf(values) => {
                let label = metadata["labels"][self.name].as_str();
                let mut words = annotation.into_iter().chain(label).flat_map(words);
                words.any(|word| values.iter().any(|value| word.eq_ignore_ascii_case(value)))
            }
            AllOf(values) => {
                annotation.is_some_and(|text| values.iter().all(|it| words(text).contains(it)))
            }
            Present => annotation.is_some(),
            NotFalse => annotation.is_some_and(|text| marks::boolean(text) != Some(false)),
        }
    }
}

/// What the marks of one manifest or live object mean, each with its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToolMarks(Box<[(Meaning, &'static str)]>);

impl ToolMarks {
    pub fn of_manifest(metadata: &Value) -> Self {
        Self::read(metadata, |row| row.in_manifest)
    }

    pub fn of_live(metadata: &Value) -> Self {
        Self::read(metadata, |row| row.on_live)
    }

    fn read(metadata: &Value, meanings: impl Fn(&MarkRow) -> &'static [Meaning]) -> Self {
        let rows = TABLE
            .iter()
            .filter(|row| !meanings(row).is_empty() && row.is_on(metadata));
        let marks = rows.flat_map(|row| meanings(row).iter().map(|meaning| (*meaning, row.name)));
        Self(marks.collect())
    }

    pub fn without(&self, is_dropped: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|(_, name)| !is_dropped(name));
        Self(kept.copied().collect())
    }

    /// The names of the marks with this meaning.
    pub fn all(&self, wanted: Meaning) -> impl Iterator<Item = &'static str> {
        let found = self.0.iter().filter(move |(meaning, _)| *meaning == wanted);
        found.map(|(_, name)| *name)
    }

    pub fn find(&self, wanted: Meaning) -> Option<&'static str> {
        self.all(wanted).next()
    }
}

/// Whether a label or annotation of this name can stand in the way of a delete.
pub fn can_keep(name: &str) -> bool {
    let keeps = |row: &MarkRow| row.on_live.iter().any(|it| matches!(it, Keep | Confirm));
    TABLE.iter().any(|row| row.name == name && keeps(row))
}

/// Whether a manager with this `fieldsV1` set the label or annotation.
pub fn is_in(name: &str, fields: &Value) -> bool {
    holds(fields, "annotations", name) || holds(fields, "labels", name)
}

/// Whether a manager with this `fieldsV1` set `name` in `map`, which is `labels` or `annotations`.
pub(super) fn holds(fields: &Value, map: &str, name: &str) -> bool {
    let held = &fields["f:metadata"][format!("f:{map}")];
    held.get(format!("f:{name}")).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mark_means_what_its_value_and_its_place_say() {
        const SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
        const NONE: &[Meaning] = &[];
        let meanings = |marks: ToolMarks| Vec::from_iter(marks.0.iter().map(|mark| mark.0));
        for (map, name, value, in_manifest, on_live) in [
            (
                "annotations",
                ARGO,
                "Replace=true, Prune=false",
                NONE,
                &[Keep][..],
            ),
            (
                "annotations",
                ARGO,
                "Prune=confirm,Delete=false",
                NONE,
                &[Keep, Confirm],
            ),
            ("annotations", ARGO, "PruneLast=true,Force=true", NONE, NONE),
            (
                "annotations",
                ARGO,
                "Replace=true, Force=true",
                &[Replace],
                NONE,
            ),
            ("labels", SSA, "ignore", NO_WRITE, &[Keep, NoUpdate]),
            ("annotations", SSA, "IfNotPresent", &[NoUpdate], NONE),
            ("annotations", SSA, "Merge", NONE, NONE),
            (
                "annotations",
                "kustomize.toolkit.fluxcd.io/force",
                "disabled",
                NONE,
                NONE,
            ),
            (
                "annotations",
                "kapp.k14s.io/delete-strategy",
                "",
                NONE,
                NONE,
            ),
            ("annotations", "kapp.k14s.io/noop", "", NO_WRITE, &[Keep]),
            (
                "annotations",
                "werf.io/resource-policy",
                "skip-update,keep",
                &[NoUpdate],
                &[Keep],
            ),
            ("annotations", marks::LOCAL_CONFIG, "", NONE, &[Keep]),
            ("annotations", marks::LOCAL_CONFIG, "false", NONE, NONE),
        ] {
            let metadata = json!({map: {name: value}});
            assert_eq!(
                meanings(ToolMarks::of_manifest(&metadata)),
                in_manifest,
                "{metadata}"
            );
            assert_eq!(
                meanings(ToolMarks::of_live(&metadata)),
                on_live,
                "{metadata}"
            );
        }
    }
}
