//! Decides the next move in one run of a hook that is a Job or a Pod.

use serde_json::{Value, json};

use super::{
    body::Body,
    hold::Hold,
    outcome::{Outcome, State},
    policy::Policy,
    reason::Reason,
};
use crate::{
    health,
    inventory::{HookRun, Owner, Ownership, RunState},
    object::{Health, Hook, Key, Live, NotReady, Object, hook::RunMark, marks},
};

/// A Job's name becomes a label of its pods, which has at most this many characters.
const NAME_LENGTH: usize = 63;
pub const TTL: &str = "ttlSecondsAfterFinished";

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Create,
    /// The object is from an earlier run.
    DeleteEarlier,
    Wait(NotReady),
    /// Store this state of the run.
    Record(RunState),
    /// The name is taken by an object that must stay.
    Refuse(Outcome),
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
    let mut body = Body::new(&run.object, object, &[], &Value::Null);
    body.mark(owner, &run.object, false);
    let mut body = body.value;
    body["metadata"]["name"] = run.object.name().into();
    body["metadata"]["annotations"][marks::HOOK_RUN] = json!(mark).to_string().into();
    for (map, field) in [("metadata", "generateName"), ("spec", TTL)] {
        body.get_mut(map)
            .and_then(Value::as_object_mut)
            .map(|map| map.remove(field));
    }
    body
}

/// Whether a Job has pods that have not ended, or a Pod has not.
pub fn is_running(object: &Value) -> bool {
    let status = &object["status"];
    status["active"].as_u64() > Some(0)
        || status["phase"] == "Pending"
        || status["phase"] == "Running"
}

/// `found` is the object that has the run's name now.
pub fn next(run: &HookRun, found: Option<&Value>, owner: &Owner, policy: &Policy) -> Next {
    match found {
        Some(found) if RunMark::read(&found["metadata"]).is_some_and(|mark| mark.id == run.id) => {
            follow(run, found)
        }
        _ if run.state == RunState::Running => {
            Next::Record(RunState::Failed("it was deleted before it ended".into()))
        }
        Some(found) => make_room(&Live::new(&run.object.kind(), found), found, owner, policy),
        None => Next::Create,
    }
}

fn follow(run: &HookRun, found: &Value) -> Next {
    let kind = run.object.kind_str();
    // A Pod is healthy while it runs, but as a hook it has to end.
    let is_running_pod = kind == "Pod" && found["status"]["phase"] != "Succeeded";
    match health::judge(kind, found) {
        Health::Failed(why) => Next::Record(RunState::Failed(why.to_string())),
        Health::Ready if !is_running_pod => Next::Record(RunState::Succeeded),
        _ if run.state == RunState::Starting => Next::Record(RunState::Running),
        Health::Progressing(why) => Next::Wait(why),
        _ => Next::Wait(NotReady::JobRunning),
    }
}

/// Helm leaves its hooks without an owner, so an object that is marked as a hook is replaced too.
fn make_room(live: &Live, found: &Value, owner: &Owner, policy: &Policy) -> Next {
    let refuse = |state: State, reason| Next::Refuse(state.because(reason));
    match owner.ownership(live) {
        _ if live.terminating => Next::Wait(NotReady::Terminating),
        Ownership::Other(claim) if !policy.take.iter().any(|name| claim.is_named(name)) => refuse(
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
        _ => match live.controller() {
            Some(controller) => refuse(
                State::Failed,
                Reason::RecreationHeld(Hold::controlled_by(controller)),
            ),
            None => Next::DeleteEarlier,
        },
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::plan::testing::{self, annotated, hook, manifest};

    const JOB: &str = "Job.batch/a/migrate";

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
            let next = next(&run, found.as_ref(), &testing::owner(), &Policy::default());
            assert!(
                format!("{next:?}").starts_with(expected),
                "{run:?} {found:?}: {next:?}"
            );
        }
    }
}
