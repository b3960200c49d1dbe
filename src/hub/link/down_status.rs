//! Status flows back: this member's entry in each SyncStatus, and `copyStatus`.

use serde_json::json;

use super::{
    context::{WatchedResource, copy_status},
    down::Down,
};
use crate::{
    cluster::{ApiError, Cause, Seen},
    hub::{
        api::{self, MemberEntry, MemberState, SourceRef, SyncStatus},
        namespace_key,
    },
    object::{Health, Key, Live, Object},
    plan::{Outcome, State},
};

impl Down {
    pub(super) async fn report_copy(
        &self,
        watched: &WatchedResource,
        source: &Live,
        copy: &Object,
    ) -> Result<(), ApiError> {
        // Until the engine has tried this version, or while it cannot see, the last word stands.
        let Some(outcome) = self.engine.outcome(&copy.key) else {
            return Ok(());
        };
        let live = match self.engine.cache().get(&copy.key) {
            Seen::Present(live) => Some(live),
            Seen::Absent => None,
            Seen::Unknown(_) => return Ok(()),
        };
        if outcome.is_transient() || outcome.state == State::Pending {
            return Ok(());
        }
        let is_current = outcome.state.is_applied()
            && live
                .as_ref()
                .is_some_and(|live| live.digest == Some(copy.digest));
        let mut entry = judge(&outcome, live.as_deref());
        entry.namespace = copy.key.namespace().map(Into::into);
        entry.applied_generation = match is_current {
            true => source.generation,
            false => self
                .entry(&source.key)
                .and_then(|(_, entry)| entry?.applied_generation),
        };
        let object = live
            .filter(|_| outcome.state != State::Conflict)
            .map(|live| live.value())
            .unwrap_or_default();
        if watched.synced.collect_status {
            entry.set_status(&object["status"]);
        }
        if watched.synced.copy_status && !object.is_null() && self.is_sole_target(watched, source) {
            let written = copy_status(
                &self.context.clusters.hub,
                &watched.synced.hub,
                &object,
                source,
                is_current,
            )
            .await?;
            written
                .into_iter()
                .for_each(|written| self.context.hub.watches.note(&watched.synced.hub, written));
        }
        self.report(watched, source, Some(entry)).await
    }

    pub(super) async fn report(
        &self,
        watched: &WatchedResource,
        source: &Live,
        entry: Option<MemberEntry>,
    ) -> Result<(), ApiError> {
        let entry = entry.filter(|entry| watched.synced.collect_status || entry.state.is_failure());
        self.write_entry(&source.key, entry.map(|entry| (source, entry)))
            .await
    }

    fn is_sole_target(&self, watched: &WatchedResource, source: &Live) -> bool {
        let (context, name) = (&self.context, source.key.namespace().unwrap_or_default());
        let Some(namespace) = context.hub_namespaces.get(&namespace_key(name)) else {
            return false;
        };
        let recipients = context
            .hub
            .recipients(&watched.synced.hub.resource(), source, &namespace);
        recipients
            .iter()
            .all(|target| target.uid == context.target.uid)
    }

    /// An entry for a resource that is merely blocked stays; one for a resource that was dropped goes.
    pub(super) async fn withdraw_if_dropped(&self, source: &Key) -> Result<(), ApiError> {
        if self.entry(source).is_none_or(|(_, entry)| entry.is_none())
            || self.is_named(&source.kind())
        {
            return Ok(());
        }
        if !self.engine.is_first_run_done() {
            return Err(ApiError::new(
                Cause::Busy,
                "the member's kinds are not known yet",
            ));
        }
        self.write_entry(source, None).await
    }

    fn is_named(&self, kind: &crate::object::Kind) -> bool {
        self.engine
            .desired(|desired| desired.catalog().clone())
            .preferred(kind)
            .is_some_and(|api| self.context.target.rule(&api.resource()).is_some())
    }

    /// The source that the SyncStatus is about, and our entry in it.
    fn entry(&self, source: &Key) -> Option<(SourceRef, Option<MemberEntry>)> {
        let mut status = SyncStatus::read(&*self.statuses.get(&SyncStatus::key_for(source))?)?;
        Some((
            status.source,
            status.members.remove(self.context.target.name()),
        ))
    }

    /// Applies or removes our own entry, and only on change.
    pub(super) async fn write_entry(
        &self,
        source_key: &Key,
        entry: Option<(&Live, MemberEntry)>,
    ) -> Result<(), ApiError> {
        if self.statuses.check().is_err() {
            return Ok(());
        }
        let (api, key, name) = (
            api::statuses(),
            SyncStatus::key_for(source_key),
            self.context.target.name(),
        );
        let (cluster, stored) = (
            self.context
                .clusters
                .hub
                .managed_by(&format!("sync-link-{name}")),
            self.entry(source_key),
        );
        let written = match entry {
            None if stored.as_ref().is_none_or(|(_, entry)| entry.is_none()) => return Ok(()),
            None => {
                cluster
                    .edit(
                        &api,
                        &key,
                        "",
                        &json!({"members": {name: {}}}),
                        &json!({"members": {}}),
                    )
                    .await
            }
            Some((source, entry)) => {
                let api_version = source.value()["apiVersion"]
                    .as_str()
                    .unwrap_or_default()
                    .into();
                let source = SourceRef {
                    api_version,
                    kind: source_key.kind().name().into(),
                    name: source_key.name().into(),
                    uid: source.uid.to_string(),
                };
                if stored.is_some_and(|(about, stored)| {
                    about.uid == source.uid && stored.as_ref() == Some(&entry)
                }) {
                    return Ok(());
                }
                let metadata = json!({"name": key.name(), "ownerReferences": [source]});
                let body = json!({"apiVersion": api.api_version(), "kind": api.kind.name(), "metadata": metadata, "source": source, "members": {name: entry}});
                cluster.apply(&api, &key, &body).await
            }
        };
        match written {
            Ok(written) => self.context.hub.watches.note(&api, written),
            Err(error) if error.cause == Cause::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn judge(outcome: &Outcome, live: Option<&Live>) -> MemberEntry {
    let why = &outcome
        .reason
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    match (outcome.state, live.map(|live| live.health.as_ref())) {
        (State::Conflict | State::Protected | State::Contested, _) => {
            MemberState::Conflict.because(why)
        }
        (state, _) if !state.is_applied() => MemberState::Failed.because(why),
        (_, None) => MemberState::Missing.because("the copy was deleted on the member"),
        (_, Some(Some(Health::Progressing(why)))) => {
            MemberState::Progressing.because(&why.in_words())
        }
        (_, Some(Some(Health::Unbound(_)))) => MemberState::Progressing.because("it is not bound"),
        (_, Some(Some(Health::Failed(why)))) => MemberState::Failed.because(&why.in_words()),
        (_, Some(_)) => MemberState::Ready.because(""),
    }
}
