//! Decides which hooks get a new object for each run, and the next move in one such run.

use serde_json::{Value, json};

use crate::{
    health,
    inventory::{Claim, HookRun, Owner, Ownership, RunState},
    object::{
        Health, Hook, Key, Live, NotReady, Object,
        hook::{self, HookTool, RunMark},
        is_built_in,
        json::remove,
        marks::{self, tool_marks::Meaning},
    },
    plan::{Hold, Outcome, Reason, State, apply::body::Body, update},
};

/// A Job's name becomes a label of its pods, which has at most this many characters.
const NAME_LENGTH: usize = 63;

#[derive(Debug, PartialEq, Eq)]
pub enum NextMove {
    Create,
    /// The object is from an earlier run.
    DeleteEarlier,
    Wait(NotReady),
    /// Store this state of the run.
    Record(RunState),
    /// The name is taken by an object that must stay.
    Refuse(Outcome),
}

/// Whether each run creates the hook's object afresh. Any other hook is applied in place.
pub fn is_run(key: &Key, object: &Object) -> bool {
    let directives = &object.directives;
    let Some(hook) = directives.hook.as_deref() else {
        return false;
    };
    let is_marked_to_stay = || {
        let is_marked = |meaning| directives.tool_marks.find(meaning).is_some();
        let as_live = Live::new(&key.kind(), &object.value());
        let is_left = is_marked(Meaning::NoUpdate) || is_marked(Meaning::NoCreate);
        is_left || directives.never_recreate || must_stay(&as_live)
    };
    is_always_run(key, hook)
        || (hook.tool == HookTool::ArgoCd
            && hook.is_disposable()
            && !is_built_in(key.kind().group())
            && !update::holds_data(key)
            && !is_marked_to_stay())
}

/// Whether a mark forbids deleting the object. Marks do not count on a kind that runs to completion, which can run
/// again only as a new object.
fn must_stay(live: &Live) -> bool {
    let runs_once =
        hook::runs_to_completion(live.key.kind_str()) || health::is_one_off(&live.key.kind());
    let is_kept = !live.prunable || !live.keep_marks.is_empty();
    !runs_once && (is_kept || live.tool_marks.find(Meaning::NoUpdate).is_some())
}

/// Whether the hook could not run again in place.
pub fn is_always_run(key: &Key, hook: &Hook) -> bool {
    hook.is_generated || hook::runs_to_completion(key.kind_str())
}

/// The field of `spec` that has an object deleted once it has ended.
pub fn ttl_field(key: &Key) -> &'static str {
    match key.kind_str() {
        "Workflow.argoproj.io" => "ttlStrategy",
        _ => "ttlSecondsAfterFinished",
    }
}

pub fn new_run(key: &Key, object: &Object, id: String) -> HookRun {
    let mut name = key.name().to_owned();
    if object.value()["metadata"]["name"].is_null() {
        name.truncate(name.floor_char_boundary(NAME_LENGTH - id.len()));
        name.push_str(&id);
    }
    HookRun {
        id,
        object: Key::new(&key.kind(), key.namespace(), &name),
        state: RunState::Starting,
    }
}

/// The manifest with the run's name and mark, and without a TTL.
pub fn body(run: &HookRun, mark: &RunMark, object: &Object, owner: &Owner) -> Value {
    let mut body = Body::of(&run.object, object);
    body.mark(owner, &run.object, false);
    let mut body = body.value;
    body["metadata"]["name"] = run.object.name().into();
    body["metadata"]["annotations"][marks::HOOK_RUN] = json!(mark).to_string().into();
    remove(&mut body, "/metadata", &["generateName"]);
    remove(&mut body, "/spec", &[ttl_field(&run.object)]);
    body
}

/// Whether the set may take the hook's object from this owner.
pub type Takes<'a> = &'a dyn Fn(&Claim) -> bool;

/// An object of a hook, and its health.
pub struct HookObject {
    pub value: Value,
    pub health: Health,
}

impl HookObject {
    /// Whether it may still be at work. A Job is for as long as it has pods that have not ended.
    pub fn is_running(&self, key: &Key) -> bool {
        let status = &self.value["status"];
        match key.kind_str() {
            "Job.batch" => status["active"].as_u64() > Some(0),
            "Pod" => status["phase"] == "Pending" || status["phase"] == "Running",
            _ => matches!(self.health, Health::Progressing(_)),
        }
    }
}

/// `found` is the object that has the run's name now.
pub fn next(run: &HookRun, found: Option<&HookObject>, owner: &Owner, takes: Takes) -> NextMove {
    let is_of_run =
        |value: &Value| RunMark::read(&value["metadata"]).is_some_and(|mark| mark.id == run.id);
    match found {
        Some(found) if is_of_run(&found.value) => follow(run, found),
        _ if run.state == RunState::Running => {
            NextMove::Record(RunState::Failed("it was deleted before it ended".into()))
        }
        Some(HookObject { value, .. }) => {
            make_room(&Live::new(&run.object.kind(), value), value, owner, takes)
        }
        None => NextMove::Create,
    }
}

fn follow(run: &HookRun, found: &HookObject) -> NextMove {
    // A Pod is healthy while it runs, but as a hook it has to end.
    let is_running_pod =
        run.object.kind_str() == "Pod" && found.value["status"]["phase"] != "Succeeded";
    match &found.health {
        Health::Failed(why) => NextMove::Record(RunState::Failed(why.to_string())),
        Health::Ready | Health::Probe(_) | Health::Unbound(_) if !is_running_pod => {
            NextMove::Record(RunState::Succeeded)
        }
        _ if run.state == RunState::Starting => NextMove::Record(RunState::Running),
        Health::Progressing(why) => NextMove::Wait(why.clone()),
        _ => NextMove::Wait(NotReady::JobRunning),
    }
}

/// What a new run does about the object that has its name. Helm leaves its hooks without an owner, so
/// an object that is marked as a hook is replaced too.
pub fn make_room(live: &Live, found: &Value, owner: &Owner, takes: Takes) -> NextMove {
    let refuse = |state: State, reason| NextMove::Refuse(state.because(reason));
    let held = |hold| refuse(State::Failed, Reason::RecreationHeld(hold));
    match owner.ownership(live) {
        _ if live.terminating => NextMove::Wait(NotReady::Terminating),
        Ownership::Other(claim) if !takes(&claim) => refuse(
            State::Conflict,
            Reason::OwnedBy {
                claim,
                can_be_taken: true,
            },
        ),
        Ownership::Nobody if !Hook::is_marked(&found["metadata"]) => {
            refuse(State::Conflict, Reason::NameInUse)
        }
        _ if live.protected && live.protectable => refuse(State::Failed, Reason::Protected),
        _ if must_stay(live) && !live.allows_delete => held(Hold::MarkedToStay),
        _ => match live.controller() {
            Some(controller) => held(Hold::controlled_by(controller)),
            None => NextMove::DeleteEarlier,
        },
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::{
        health,
        plan::testing::{self, annotated, hook, manifest},
    };

    const JOB: &str = "Job.batch/a/migrate";

    #[test]
    fn argo_cd_makes_a_custom_resource_afresh_unless_its_policy_keeps_it() {
        let (argo, helm) = (
            ("argocd.argoproj.io/hook", "PreSync"),
            ("helm.sh/hook", "pre-install"),
        );
        for (key, (annotation, event), policy, name, expected) in [
            (JOB, helm, "hook-failed", "name", true),
            ("Workflow.argoproj.io/a/w", helm, "", "name", false),
            ("Workflow.argoproj.io/a/w", argo, "", "name", true),
            (
                "Workflow.argoproj.io/a/w",
                argo,
                "HookSucceeded",
                "name",
                true,
            ),
            (
                "Workflow.argoproj.io/a/w",
                argo,
                "HookFailed",
                "name",
                false,
            ),
            (
                "Deployment.apps/a/d",
                argo,
                "BeforeHookCreation",
                "name",
                false,
            ),
            ("Secret/a/s", argo, "", "generateName", true),
        ] {
            let annotations =
                json!({annotation: event, "argocd.argoproj.io/hook-delete-policy": policy});
            let mut manifest = crate::plan::testing::manifest(key);
            manifest["metadata"] = json!({name: "x", "annotations": annotations});
            let hook = Hook::read(&manifest["metadata"]).unwrap();
            manifest["metadata"]["name"] = "x".into();
            let mut object = Object::new(&manifest, None).unwrap();
            object.directives.hook = hook.map(Box::new);
            let is_run = is_run(&Key::parse(key).unwrap(), &object);
            assert_eq!(is_run, expected, "{key} {annotations}");
        }
    }

    #[test]
    fn a_run_creates_its_object_once_and_replaces_only_an_earlier_hook() {
        let ours = |condition: &str| {
            let mut job = annotated(
                JOB,
                marks::HOOK_RUN,
                &json!({"id": "1a", "hook": JOB, "event": "pre-install", "bundle": ""}).to_string(),
            );
            job["status"] = json!({"conditions": [{"type": condition, "status": "True"}]});
            Some(job)
        };
        let mut protected = hook(JOB, "pre-install");
        protected["metadata"]["labels"] = json!({"syncpod.dev/protect": "true"});
        for (state, found, expected) in [
            (RunState::Starting, None, "Create"),
            (RunState::Starting, ours("Other"), "Record(Running)"),
            (RunState::Starting, ours("Complete"), "Record(Succeeded)"),
            (
                RunState::Starting,
                Some(hook(JOB, "pre-install")),
                "DeleteEarlier",
            ),
            (RunState::Starting, Some(manifest(JOB)), "Refuse"),
            (
                RunState::Starting,
                Some(annotated(JOB, "meta.helm.sh/release-name", "other")),
                "Refuse",
            ),
            (RunState::Starting, Some(protected), "Refuse"),
            (RunState::Running, ours("Other"), "Wait"),
            (RunState::Running, ours("Failed"), "Record(Failed"),
            (RunState::Running, None, "Record(Failed"),
            (
                RunState::Running,
                Some(hook(JOB, "pre-install")),
                "Record(Failed",
            ),
        ] {
            let run = HookRun {
                id: "1a".into(),
                object: Key::parse(JOB).unwrap(),
                state,
            };
            let found = found.map(|value| HookObject {
                health: health::judge("Job.batch", &value),
                value,
            });
            let next = next(&run, found.as_ref(), &testing::owner(), &|_| false);
            assert!(
                format!("{next:?}").starts_with(expected),
                "{run:?}: {next:?}, not {expected}"
            );
        }
    }
}
