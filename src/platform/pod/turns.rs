//! Gives a set its source's bundle once the sets that it follows are ready.

use std::sync::Arc;

use super::{member::Member, source::FollowedSource, view::PlatformPod};
use crate::{
    cluster::Subscription,
    inventory::{Owner, Record},
    plan::platform::{Stage, start},
    platform::{
        loaded::{LoadedSet, Platform},
        members::Members,
        removal::is_tenants,
    },
    report::Role,
};

pub struct Turns<'a> {
    pub members: &'a Members<'a>,
    pub source: &'a FollowedSource,
    pub pod: &'a PlatformPod,
    pub platform: &'a Platform,
    pub records: &'a Subscription,
}

pub fn record_of(records: &Subscription, owner: &Owner) -> Option<Record> {
    Record::read(owner, &records.get(&owner.record_key())?.value()).ok()
}

impl Turns<'_> {
    /// Offers the set its bundle if it is its turn. Returns whether it was.
    pub fn give(
        &self,
        member: &Member,
        set: &Arc<LoadedSet>,
        stage_of: &impl Fn(&str) -> Stage,
    ) -> bool {
        let (name, record) = (set.name(), record_of(self.records, &set.owner));
        let has_begun = |(record, hash): (&Record, String)| {
            start::has_begun(record, &hash) || record.history.rejects(&hash)
        };
        let mut waits_for = Vec::new();
        if !record.as_ref().zip(set.hash()).is_some_and(has_begun) {
            let stage_of = |it: &str| stage_of(it).max(self.stage_elsewhere(it));
            waits_for = self.pod.0.lock().order.waits_for(name, stage_of);
            waits_for.extend(self.leaving_tenants(name));
        }
        let mut turn = member.turn.lock();
        let earlier = std::mem::replace(&mut turn.waits_for, waits_for.clone());
        if !waits_for.is_empty() {
            if earlier != waits_for {
                member
                    .span()
                    .in_scope(|| tracing::info!("waiting for {}", waits_for.join(", ")));
            }
            return false;
        } else if !earlier.is_empty() && set.may_depend_on_cluster() {
            turn.too_early = set.bundle().map(|_| set.clone());
            self.source.render_again(name);
        }
        if turn.too_early.take_if(|it| !Arc::ptr_eq(it, set)).is_none() && turn.too_early.is_some()
        {
            return false;
        }
        drop(turn);
        let form = record
            .zip(set.bundle())
            .map(|(record, bundle)| record.history.check_form(&bundle.source));
        let refusal = form
            .filter(|_| !set.spec.may_be_empty)
            .and_then(Result::err);
        member.offer(set, refusal.map(|it| it.to_string()));
        true
    }

    /// A set outside `--only` has no engine here, so its stage is read from its record.
    fn stage_elsewhere(&self, name: &str) -> Stage {
        let set = self
            .platform
            .sets
            .get(name)
            .filter(|_| !self.platform.is_chosen(name));
        match set.and_then(|it| record_of(self.records, &it.owner).zip(it.hash())) {
            Some((record, hash))
                if start::has_begun(&record, &hash)
                    && record.ready_hash.as_ref() == Some(&hash) =>
            {
                Stage::Ready
            }
            Some((record, hash)) if start::has_applied(&record, &hash) => Stage::Applied,
            _ => Stage::NotApplied,
        }
    }

    /// The tenants' sets that follow this one, and whose uninstall has yet to be tried.
    fn leaving_tenants(&self, name: &str) -> Vec<String> {
        let leaving = self.members.root.record(|record| {
            let sets = record.platform.iter().flat_map(|it| it.leaving());
            Vec::from_iter(
                sets.filter(|(_, it)| it.needs.contains(name))
                    .map(|(name, _)| name.clone()),
            )
        });
        let mut leaving = leaving
            .filter(|_| self.members.root.role() == Role::Writer && self.platform.only.is_none())
            .unwrap_or_default();
        leaving.retain(|it| {
            let record = record_of(self.records, &self.members.owner().member(it));
            record.is_some_and(|it| is_tenants(&it)) && !self.pod.0.lock().leaving.contains_key(it)
        });
        leaving
    }
}
