//! How the sets of a `--pinned` platform are doing with the last load.

use std::{future::pending, sync::Arc};

use futures::future::select_all;

use super::{member::Member, source::FollowedSource, view::PlatformPod};
use crate::{
    platform::loaded::LoadedSet,
    report::{Role, SetState},
    set::PinVerdict,
};

/// The most causes of one set that an answer has room for.
const CAUSES: usize = 5;

/// Judges all sets from memory, without a request.
pub fn verdict(pod: &PlatformPod, source: &FollowedSource) -> PinVerdict {
    let state = pod.0.lock();
    let loaded = source.platform();
    let followed = state.source.platform.as_ref().zip(loaded.as_ref());
    let is_running = state.has_started && state.heading.role != Role::Standby;
    let platform = match (followed, &state.obstacle) {
        (_, Some(obstacle)) => return PinVerdict::waiting(obstacle),
        (Some((followed, loaded)), None) if is_running && Arc::ptr_eq(followed, loaded) => loaded,
        _ => return PinVerdict::waiting("its sets are being started"),
    };
    let (mut failed, mut retrying, mut progressing) = (Vec::new(), Vec::new(), Vec::new());
    for set in platform.chosen().filter(|it| !it.is_suspended()) {
        let name = set.name();
        let found = match state.members.get(name) {
            Some(member) => of_member(member, set, source.is_loading(name)),
            None => PinVerdict::waiting("it is being started"),
        };
        let (all, causes) = match found {
            PinVerdict::Ready => continue,
            PinVerdict::Failed(causes) => (&mut failed, causes),
            PinVerdict::Retrying(causes) => (&mut retrying, causes),
            PinVerdict::Progressing(causes) => (&mut progressing, causes),
        };
        let causes = causes.iter().take(CAUSES);
        all.extend(causes.map(|cause| format!("{name}: {cause}")));
    }
    // A removal that a guard holds waits for a person, as a held orphan does.
    for (name, set) in state.just_left.iter().chain(&state.leaving) {
        match set.row.status {
            SetState::Leaving => progressing.push(format!("{name}: it is being removed")),
            SetState::Failed => failed.push(format!("{name}: {}", set.row.message)),
            _ => {}
        }
    }
    if !failed.is_empty() {
        PinVerdict::Failed(failed)
    } else if !retrying.is_empty() {
        PinVerdict::Retrying(retrying)
    } else if !progressing.is_empty() {
        PinVerdict::Progressing(progressing)
    } else {
        PinVerdict::Ready
    }
}

/// Until a set has had its turn, its engine has an earlier bundle, and its load may have come too early.
fn of_member(member: &Member, set: &Arc<LoadedSet>, is_loading: bool) -> PinVerdict {
    if !member.was_offered(set) {
        return match member.turn.lock().waits_for.join(", ") {
            others if others.is_empty() => PinVerdict::waiting("it has not had its turn"),
            others => PinVerdict::waiting(format!("waits for {others}")),
        };
    }
    match member.error(Some(set)) {
        Some(error) if is_loading => PinVerdict::Retrying(vec![error]),
        Some(error) => PinVerdict::Failed(vec![error]),
        None if set.bundle().is_none() => PinVerdict::waiting("its source is being read"),
        None => PinVerdict::of_set(&member.kept),
    }
}

/// Ends when the engine of any set reports a change.
pub async fn changed(pod: &PlatformPod) {
    let members = pod.running();
    if members.is_empty() {
        return pending().await;
    }
    let changes = members.values().map(|it| it.engine().something_changed());
    select_all(changes.map(Box::pin)).await;
}
