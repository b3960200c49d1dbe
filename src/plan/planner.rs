//! The planner: from what is desired and what was seen, to the steps of a pass.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    coverage::Widening,
    desired::DesiredSet,
    orphans::{Orphan, orphans},
    phase::Stage,
    policy::Policy,
    prune::{self, PruneAction, PruneFacts},
    step::{Plan, Step},
};
use crate::{
    inventory::{Owner, Record},
    object::{Key, Kind, Live},
};

/// What a pass found on the cluster before its first write.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The stored record or, if that is lost, one rebuilt from the cluster.
    pub record: Record,
    pub record_lost: bool,
    /// The listed objects that are provably ours.
    pub owned: Vec<Arc<Live>>,
    /// Whether a kind of the record could not be listed for a reason that may pass.
    pub is_partial: bool,
}

impl Observed {
    /// The size against which the guard on mass deletion counts orphans.
    pub fn size(&self) -> usize {
        let remembered = self.record.size_before.unwrap_or(usize::MAX);
        self.owned.len().min(remembered)
    }
}

#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub owner: &'a Owner,
    pub policy: &'a Policy,
    pub desired: &'a DesiredSet,
    pub observed: &'a Observed,
    /// Kinds to keep in the record even while nothing of them is desired.
    pub always_tracked: &'a [Kind],
    /// Whether no later pass or retry will follow.
    pub is_only_pass: bool,
}

impl PlanInput<'_> {
    /// The steps that make the cluster match the desired set.
    pub fn plan_sync(self) -> Plan {
        let orphans = orphans(&self.observed.owned, self.desired, self.owner);
        let mut steps = vec![Step::WidenRecord(self.widening(&orphans))];

        let stages = by_stage(self.desired, self.desired.all().map(|(key, _)| key));
        let (gating, monitoring) = stages
            .into_iter()
            .partition(|(stage, _)| stage.phase().gates_readiness());
        steps.extend(apply_in_phases(gating));
        steps.push(Step::OpenReadiness);
        steps.extend(apply_in_phases(monitoring));
        steps.extend(self.is_only_pass.then_some(Step::RetryFailed));

        steps.push(Step::CheckOrphans);
        steps.extend(prune_in_order(orphans));
        steps.extend([Step::FindUnseenKinds, Step::NarrowRecord]);
        Plan { steps }
    }

    /// The steps that remove the whole set. The record is deleted last, so that a run that stops
    /// halfway can be repeated. With `keep_objects`, only our marks are removed.
    pub fn plan_uninstall(self, keep_objects: bool) -> Plan {
        let mut orphans = orphans(&self.observed.owned, self.desired, self.owner);
        for orphan in &mut orphans {
            if keep_objects || prune::is_system_namespace(&orphan.live.key) {
                orphan.action = PruneAction::Release;
            }
        }
        let namespace_key = self.owner.namespace_key();
        let is_record_namespace = |orphan: &mut Orphan| orphan.live.key == namespace_key;
        let record_namespace = orphans.extract_if(.., is_record_namespace).next();

        let mut steps: Vec<_> = prune_in_order(orphans).collect();
        steps.push(Step::FindUnseenKinds);
        steps.extend(record_namespace.map(Step::PruneRecordNamespace));
        steps.push(Step::DeleteRecord);
        Plan { steps }
    }

    fn widening(self, orphans: &[Orphan]) -> Widening {
        let observed = self.observed;
        let facts = PruneFacts {
            count: orphans
                .iter()
                .filter(|orphan| orphan.is_to_be_deleted())
                .count(),
            size: observed.size(),
            ..PruneFacts::default()
        };
        // The orphans that a failed list hides may turn out to be many.
        let keeps_stored_size = facts.holds_many(self.policy) || observed.is_partial;
        let widening = Widening::new(
            &observed.record,
            self.desired,
            self.owner,
            self.always_tracked,
        )
        .remembering_size(keeps_stored_size.then_some(facts.size));
        match observed.record_lost {
            true => widening.restoring_jobs(&observed.record),
            false => widening,
        }
    }
}

impl DesiredSet {
    /// The steps that apply only these objects, which the record already covers. The keys are sorted.
    pub fn plan_changes<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Plan {
        let stages = by_stage(self, keys).into_values();
        Plan {
            steps: stages.map(Step::Apply).collect(),
        }
    }
}

fn by_stage<'a>(
    desired: &DesiredSet,
    keys: impl IntoIterator<Item = &'a Key>,
) -> BTreeMap<Stage, Vec<Key>> {
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for key in keys {
        if let Some(object) = desired.get(key) {
            let stage = desired.providers().stage(object, desired.catalog());
            stages.entry(stage).or_default().push(key.clone());
        }
    }
    stages
}

fn apply_in_phases(stages: Vec<(Stage, Vec<Key>)>) -> Vec<Step> {
    let mut steps = Vec::new();
    for phase in stages.chunk_by(|(a, _), (b, _)| a.phase() == b.phase()) {
        steps.push(Step::BeginPhase {
            phase: phase[0].0.phase(),
            objects: phase.iter().map(|(_, keys)| keys.len()).sum(),
        });
        steps.extend(phase.iter().map(|(_, keys)| Step::Apply(keys.clone())));
    }
    steps
}

/// In the reverse order of writing, so that each guard knows what has been deleted before it.
fn prune_in_order(orphans: Vec<Orphan>) -> impl Iterator<Item = Step> {
    // An APIService is named VERSION.GROUP.
    let aggregated_groups: HashSet<_> = orphans
        .iter()
        .map(|orphan| &orphan.live.key)
        .filter(|key| key.kind_str() == "APIService.apiregistration.k8s.io")
        .filter_map(|key| Some(key.name().split_once('.')?.1.to_owned()))
        .collect();
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for orphan in orphans {
        let key = &orphan.live.key;
        let stage = match aggregated_groups.contains(key.kind().group()) {
            true => Stage::Aggregated,
            false => Stage::of(key),
        };
        stages.entry(stage).or_default().push(orphan);
    }
    stages.into_values().rev().map(Step::Prune)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::plan::testing::{self, annotated, manifest, outline, owned_object};

    fn plan(desired: Vec<Value>, owned: &[&str], plan: impl Fn(PlanInput) -> Plan) -> Plan {
        plan(PlanInput {
            owner: &testing::owner(),
            policy: &Policy::default(),
            desired: &testing::desired(desired),
            observed: &Observed {
                owned: owned.iter().copied().map(owned_object).collect(),
                ..Observed::default()
            },
            always_tracked: &[],
            is_only_pass: false,
        })
    }

    fn manifests(keys: &[&str]) -> Vec<Value> {
        keys.iter().copied().map(manifest).collect()
    }

    #[test]
    fn a_sync_widens_applies_in_stages_prunes_in_reverse_and_narrows() {
        let service = "APIService.apiregistration.k8s.io/v1.apps";
        let not_applied = annotated("Secret/ops/s", "syncpod.dev/apply", "false");
        for (desired, owned, expected) in [
            (vec![], vec![], "widen; first run; check; unseen; narrow"),
            (
                manifests(&[
                    "Deployment.apps/a/d",
                    "Secret/a/s",
                    "ConfigMap/a/c",
                    "Namespace/a",
                ]),
                vec!["Secret/a/s"],
                "widen; apply a; apply c s; apply d; first run; check; unseen; narrow",
            ),
            (
                manifests(&["Probe.monitoring.coreos.com/a/p", "Service/a/s"]),
                vec![],
                "widen; apply s; first run; apply p; check; unseen; narrow",
            ),
            (
                vec![],
                vec!["Namespace/a", "Secret/a/s", "Deployment.apps/a/d"],
                "widen; first run; check; prune d; prune s; prune a; unseen; narrow",
            ),
            // A kind that an APIService serves is pruned before that APIService.
            (
                vec![],
                vec!["Deployment.apps/a/d", service],
                "widen; first run; check; prune d; prune v1.apps; unseen; narrow",
            ),
            // The scope of a kind that is not served is unknown, so it may be desired under another key.
            (
                vec![],
                vec!["Unknown.x.test/a/u"],
                "widen; first run; check; unseen; narrow",
            ),
            (
                vec![not_applied],
                vec!["Secret/ops/s"],
                "widen; apply s; first run; check; prune s; unseen; narrow",
            ),
        ] {
            let plan = plan(desired, &owned, |input| input.plan_sync());
            assert_eq!(outline(&plan), expected);
        }
    }

    #[test]
    fn an_uninstall_deletes_the_record_and_its_namespace_last() {
        let owned = ["Namespace/ops", "Namespace/default", "Secret/ops/s"];
        for (keep_objects, expected) in [
            (
                false,
                "prune s; prune default(release); unseen; record namespace; delete record",
            ),
            (
                true,
                "prune s(release); prune default(release); unseen; record namespace; delete record",
            ),
        ] {
            let plan = plan(vec![], &owned, |input| input.plan_uninstall(keep_objects));
            assert_eq!(outline(&plan), expected);
        }
    }

    #[test]
    fn the_size_is_stored_before_a_wrong_bundle_can_dilute_it() {
        let secrets: Vec<_> = (0..6).map(|n| format!("Secret/a/s{n}")).collect();
        let secrets: Vec<_> = secrets.iter().map(String::as_str).collect();
        for (orphans, expected) in [(5, None), (6, Some(6))] {
            let plan = plan(manifests(&secrets[orphans..]), &secrets, |input| {
                input.plan_sync()
            });
            let Step::WidenRecord(widening) = &plan.steps[0] else {
                panic!("{plan:?}")
            };
            let mut record = Record::default();
            widening.apply_to(&mut record);
            assert_eq!(record.size_before, expected);
        }
    }

    #[test]
    fn single_changes_keep_their_stages() {
        let keys = ["ConfigMap/a/c", "Deployment.apps/a/d", "Namespace/a"];
        let desired = testing::desired(manifests(&keys));
        let changed = [keys[1], keys[2], "Secret/a/removed"].map(|key| Key::parse(key).unwrap());
        assert_eq!(outline(&desired.plan_changes(&changed)), "apply a; apply d");
    }

    #[test]
    fn an_object_may_be_written_from_its_own_step_on() {
        let desired = manifests(&["Namespace/a", "Secret/a/s"]);
        let plan = plan(desired, &[], |input| input.plan_sync());
        let first_step = |key| {
            let key = Key::parse(key).unwrap();
            (0..plan.steps.len()).find(|index| plan.has_reached(&key, *index))
        };
        let steps = ["Namespace/a", "Secret/a/s", "Secret/a/other"].map(first_step);
        assert_eq!(steps, [Some(2), Some(4), None]);
    }
}
