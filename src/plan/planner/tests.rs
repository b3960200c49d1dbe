//! The planner's decisions, as tables of bundles and steps.

use serde_json::{Value, json};

use crate::{
    inventory::{JobRun, Record, Revision},
    object::{HookEvent, Key},
    plan::{
        Observed, Plan, PlanInput, Policy, Step,
        testing::{self, annotated, hook, manifest, outline, owned_from, owned_object},
    },
};

const WAVE: &str = "syncpod.dev/wave";
const DEPENDS_ON: &str = "syncpod.dev/depends-on";
const WEBHOOK: &str = "ValidatingWebhookConfiguration.admissionregistration.k8s.io/w";

fn plan(desired: Vec<Value>, observed: &Observed, is_uninstall: bool) -> Plan {
    let mut desired = testing::desired(desired);
    if is_uninstall {
        desired.begin_uninstall();
    }
    let input = PlanInput {
        owner: &testing::owner(),
        policy: &Policy::default(),
        desired: &desired,
        observed,
        always_tracked: &[],
        is_only_pass: false,
        retries_failures: false,
    };
    if is_uninstall {
        input.plan_uninstall(false)
    } else {
        input.plan_sync()
    }
}

fn owning(keys: &[&str]) -> Observed {
    Observed {
        owned: keys.iter().copied().map(owned_object).collect(),
        ..Observed::default()
    }
}

fn manifests(keys: &[&str]) -> Vec<Value> {
    keys.iter().copied().map(manifest).collect()
}

fn webhook(mut configuration: Value) -> Value {
    let rule = json!({"apiGroups": ["x.test"], "resources": ["things"], "operations": ["*"]});
    configuration["webhooks"] =
        json!([{"rules": [rule], "clientConfig": {"service": {"namespace": "a", "name": "s"}}}]);
    configuration
}

fn using_config(mut workload: Value, name: &str) -> Value {
    workload["spec"] = json!({"template": {"spec": {"volumes": [{"configMap": {"name": name}}]}}});
    workload
}

#[test]
fn a_plain_bundle_is_applied_in_stages_and_pruned_in_reverse() {
    let not_applied = annotated("Secret/ops/s", "syncpod.dev/apply", "false");
    for (desired, owned, expected) in [
        (vec![], vec![], ""),
        (
            manifests(&[
                "Deployment.apps/a/d",
                "Secret/a/s",
                "ConfigMap/a/c",
                "Namespace/a",
            ]),
            vec!["Secret/a/s"],
            "apply a; apply c s; apply d",
        ),
        (
            manifests(&["Probe.monitoring.coreos.com/a/p", "Service/a/s"]),
            vec![],
            "apply s; apply p",
        ),
        (
            vec![],
            vec!["Namespace/a", "Secret/a/s", "Deployment.apps/a/d"],
            "prune d; prune s; prune a",
        ),
        // The scope of a kind that is not served is unknown, so it may be desired under another key.
        (vec![], vec!["Unknown.x.test/a/u"], ""),
        (vec![not_applied], vec!["Secret/ops/s"], "apply s; prune s"),
        (
            vec![
                testing::crd("Thing"),
                webhook(manifest(WEBHOOK)),
                manifest("Thing.x.test/a/t"),
                manifest("Deployment.apps/a/d"),
            ],
            vec![],
            "apply things.x.test; apply d; apply w; apply t",
        ),
    ] {
        let plan = plan(desired, &owning(&owned), false);
        assert_eq!(outline(&plan), expected);
        assert!(matches!(
            plan.steps[..],
            [Step::WidenRecord(_), .., Step::NarrowRecord]
        ));
        assert!(plan.revision.is_none() && plan.gated_keys().is_empty());
    }
}

#[test]
fn waves_dependencies_and_hooks_become_gates() {
    let in_wave = |key, wave| annotated(key, WAVE, wave);
    let argo = |key, event| annotated(key, "argocd.argoproj.io/hook", event);
    let mut heavy = hook("Job.batch/a/a", "pre-install");
    heavy["metadata"]["annotations"]["helm.sh/hook-weight"] = "1".into();
    for (desired, expected) in [
        (
            vec![
                in_wave("Secret/a/late", "2"),
                manifest("Secret/a/s"),
                in_wave("Job.batch/a/j", "-1"),
            ],
            "apply j; wait j; apply s; wait s; apply late",
        ),
        (
            vec![
                using_config(in_wave("Job.batch/a/j", "-1"), "c"),
                manifest("ConfigMap/a/c"),
                manifest("Namespace/a"),
            ],
            "create a; create c; apply j; wait j; apply a; apply c",
        ),
        (
            vec![
                annotated("Secret/a/app", DEPENDS_ON, "Secret/a/db"),
                manifest("Secret/a/db"),
            ],
            "apply db; when ready app<db",
        ),
        (
            vec![
                heavy,
                hook("Job.batch/a/b", "pre-install"),
                hook("Job.batch/a/u", "pre-upgrade"),
                manifest("Secret/a/s"),
            ],
            "pre-install b a; apply s",
        ),
        (
            vec![
                hook("Job.batch/a/j", "post-install"),
                manifest("Secret/a/s"),
            ],
            "apply s; wait s; post-install j",
        ),
        (
            vec![
                argo("Job.batch/a/a", "PreSync"),
                argo("Secret/a/z", "PreSync"),
            ],
            "pre-install z a",
        ),
        (
            vec![argo("Job.batch/a/j", "Sync"), in_wave("Secret/a/s", "1")],
            "sync j; wait ; apply s",
        ),
        // A resource follows its webhook into a later wave, with what depends on it, unless it names its own.
        (
            vec![
                testing::crd("Thing"),
                webhook(in_wave(WEBHOOK, "1")),
                manifest("Thing.x.test/a/t"),
                in_wave("Thing.x.test/a/early", "0"),
                annotated("Secret/a/s", DEPENDS_ON, "Thing.x.test/a/t"),
            ],
            "apply things.x.test; apply early; wait things.x.test early; apply w; when ready s<t t<w",
        ),
        // It does not wait for a configuration that depends on it.
        (
            vec![
                testing::crd("Thing"),
                webhook(annotated(WEBHOOK, DEPENDS_ON, "Thing.x.test/a/t")),
                manifest("Thing.x.test/a/t"),
            ],
            "apply things.x.test; apply t; when ready w<t",
        ),
    ] {
        let observed = Observed {
            is_first_install: true,
            ..Observed::default()
        };
        assert_eq!(outline(&plan(desired, &observed, false)), expected);
    }
}

#[test]
fn a_revision_resumes_after_the_gates_that_it_has_passed() {
    let bundle = || {
        vec![
            hook("Job.batch/a/pre", "pre-upgrade"),
            manifest("Secret/a/s0"),
            annotated("Secret/a/s1", WAVE, "1"),
            hook("Job.batch/a/post", "post-upgrade"),
        ]
    };
    let hash = testing::desired(bundle()).hash().unwrap().to_string();
    let new = Revision::new(hash, HookEvent::PreUpgrade, HookEvent::PostUpgrade);
    let after_hooks = Revision {
        done: [HookEvent::PreUpgrade].into(),
        ..new.clone()
    };
    let in_wave_1 = Revision {
        wave: Some(1),
        ..after_hooks.clone()
    };
    let ready = Revision {
        ready: true,
        ..in_wave_1.clone()
    };
    let complete = Revision {
        complete: true,
        ..new.clone()
    };
    for (revision, expected, gated) in [
        (
            new,
            "pre-upgrade pre; apply s0; wait s0; apply s1; wait s1; post-upgrade post",
            2,
        ),
        (
            after_hooks,
            "apply s0; wait s0; apply s1; wait s1; post-upgrade post",
            1,
        ),
        (
            in_wave_1,
            "apply s0; apply s1; wait s1; post-upgrade post",
            0,
        ),
        (ready, "apply s0; apply s1; post-upgrade post", 0),
        (complete, "apply s0; apply s1", 0),
    ] {
        let mut observed = Observed::default();
        observed.record.revision = Some(revision);
        let plan = plan(bundle(), &observed, false);
        assert_eq!(outline(&plan), expected);
        assert_eq!(plan.gated_keys().len(), gated, "{expected}");
    }
}

#[test]
fn an_upgrade_that_owes_post_install_hooks_runs_its_own_post_hooks_too() {
    let mut earlier = Revision::new(
        "earlier".into(),
        HookEvent::PreInstall,
        HookEvent::PostInstall,
    );
    earlier.done.insert(HookEvent::PreInstall);
    let mut observed = Observed::default();
    observed.record.revision = Some(earlier);
    let upgraded = || hook("Job.batch/a/u", "post-upgrade");
    for (desired, expected) in [
        (vec![upgraded()], "wait ; post-upgrade u"),
        (
            vec![upgraded(), hook("Job.batch/a/i", "post-install")],
            "wait ; post-install i u",
        ),
    ] {
        assert_eq!(outline(&plan(desired, &observed, false)), expected);
    }
}

#[test]
fn teardown_goes_backwards_and_keeps_an_operator_until_its_resources_are_gone() {
    let operator = || manifest("Deployment.apps/a/operator");
    let thing = || manifest("Served.x.test/a/t");
    let dependent_operator = || {
        annotated(
            "Deployment.apps/a/operator",
            DEPENDS_ON,
            "Served.x.test/cert",
        )
    };
    let mut finalized = thing();
    finalized["metadata"]["finalizers"] = json!(["x.test/clean-up"]);
    for (live, desired, expected) in [
        (
            vec![
                operator(),
                thing(),
                manifest(WEBHOOK),
                testing::crd("Served"),
                manifest("Namespace/a"),
            ],
            vec![],
            "prune t; gone; prune w; prune operator; prune a; prune serveds.x.test",
        ),
        (
            vec![thing(), testing::crd("Served")],
            vec![],
            "prune t; gone; prune serveds.x.test",
        ),
        (
            vec![
                annotated("Secret/a/late", WAVE, "1"),
                operator(),
                annotated("Namespace/a", WAVE, "2"),
            ],
            vec![],
            "prune late; gone; prune operator; prune a",
        ),
        (
            vec![
                annotated("Secret/a/app", DEPENDS_ON, "Served.x.test/t"),
                thing(),
                operator(),
            ],
            vec![],
            "prune app; gone; prune t; gone; prune operator",
        ),
        (
            vec![
                annotated("Service/a/s", WAVE, "1"),
                webhook(manifest(WEBHOOK)),
            ],
            vec![],
            "prune w; prune s",
        ),
        (
            vec![
                annotated("Service/a/other", WAVE, "1"),
                webhook(manifest(WEBHOOK)),
                thing(),
            ],
            vec![],
            "prune other; gone; prune t; gone; prune w",
        ),
        // An operator that depends on one resource still outlives the others.
        (
            vec![
                dependent_operator(),
                thing(),
                manifest("Served.x.test/a/cert"),
            ],
            vec![],
            "prune t; gone; prune operator; gone; prune cert",
        ),
        (
            vec![
                dependent_operator(),
                finalized,
                manifest("Served.x.test/a/cert"),
                annotated("Secret/a/app", DEPENDS_ON, "Served.x.test/t"),
            ],
            vec![],
            "prune app; gone; prune t; gone; prune operator; gone; prune cert",
        ),
        (
            vec![operator(), manifest("ConfigMap/a/c")],
            vec![
                hook("Job.batch/a/pre", "pre-delete"),
                using_config(hook("Job.batch/a/post", "post-delete"), "c"),
            ],
            "check guards; pre-delete pre; prune operator; post-delete post; prune c",
        ),
        (
            manifests(&["Namespace/ops", "Namespace/default", "Secret/ops/s"]),
            vec![],
            "prune s; prune default(release); record namespace",
        ),
    ] {
        let observed = Observed {
            owned: live.into_iter().map(owned_from).collect(),
            ..Observed::default()
        };
        let plan = plan(desired, &observed, true);
        assert_eq!(outline(&plan), expected);
        assert!(matches!(plan.steps.last(), Some(Step::DeleteRecord)));
    }
}

fn widened(plan: &Plan, mut record: Record) -> Record {
    let Step::WidenRecord(widening) = &plan.steps[0] else {
        panic!("{plan:?}")
    };
    widening.apply_to(&mut record);
    record
}

#[test]
fn the_size_is_stored_before_a_wrong_bundle_can_dilute_it() {
    let secrets: Vec<_> = (0..6).map(|n| format!("Secret/a/s{n}")).collect();
    let secrets: Vec<_> = secrets.iter().map(String::as_str).collect();
    for (orphans, expected) in [(5, None), (6, Some(6))] {
        let plan = plan(manifests(&secrets[orphans..]), &owning(&secrets), false);
        assert_eq!(widened(&plan, Record::default()).size_before, expected);
    }
}

#[test]
fn a_failed_job_that_is_gone_runs_again_with_the_next_bundle() {
    const JOB: &str = "Job.batch/a/j";
    let this = testing::desired([]).hash().map(|hash| hash.to_string());
    let other = || Some("other".to_owned());
    for (succeeded, bundle, is_kept) in [
        (Some(false), this, true),
        (Some(false), other(), false),
        (Some(true), other(), true),
        (None, other(), true),
    ] {
        let mut observed = Observed::default();
        let run = JobRun {
            digest: String::new(),
            succeeded,
            message: String::new(),
            bundle,
        };
        observed.record.jobs.insert(Key::parse(JOB).unwrap(), run);
        let plan = plan(manifests(&[JOB]), &observed, false);
        assert_eq!(
            widened(&plan, observed.record).jobs.len(),
            usize::from(is_kept),
            "{succeeded:?}"
        );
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
    let plan = plan(
        manifests(&["Namespace/a", "Secret/a/s"]),
        &Observed::default(),
        false,
    );
    let first_step = |key| {
        let key = Key::parse(key).unwrap();
        (0..plan.steps.len()).find(|index| plan.has_reached(&key, *index))
    };
    let steps = ["Namespace/a", "Secret/a/s", "Secret/a/other"].map(first_step);
    assert_eq!(steps, [Some(2), Some(4), None]);
}
