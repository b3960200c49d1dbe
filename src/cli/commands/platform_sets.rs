//! The sets of a platform as its record lists them, for the subcommands that need no source.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};
use itertools::Itertools;
use tokio::sync::OnceCell;

use super::return_to::{SetInPlatform, refuse_paused};
use crate::{
    cli::{
        exit::{Fatal, bad_input, failure},
        flags::set::Set,
    },
    inventory::{HistoryEntry, PlatformRecord, Record},
    plan::{
        DesiredBundle,
        platform::{Claims, SetOutline},
    },
    platform::{self, Platform},
    release::platform_status::in_order,
};

pub struct PlatformSets<'a> {
    pub platform: &'a Set,
    record: &'a Record,
    pub listed: &'a PlatformRecord,
    /// The source of `-f`. Only a rollback or a retry loads it.
    source: OnceCell<Platform>,
}

impl<'a> PlatformSets<'a> {
    /// `None` for a single set. Fails if `--only` does not fit the record.
    pub fn of(set: &'a Set, record: &'a Record) -> Result<Option<Self>, Fatal> {
        let Some(listed) = &record.platform else {
            return set.refuse_only().map(|()| None);
        };
        set.check_only(&listed.sets.keys().cloned().collect())?;
        Ok(Some(Self {
            platform: set,
            record,
            listed,
            source: OnceCell::new(),
        }))
    }

    /// The sets that `--only` chooses, each after those that it depends on.
    pub fn chosen(&self) -> impl Iterator<Item = &'a str> {
        let only = &self.platform.only;
        let all = in_order(self.listed).into_iter();
        all.filter(|name| only.is_empty() || only.contains(*name))
    }

    pub fn staying(&self) -> impl Iterator<Item = &'a str> {
        self.listed.staying().map(|(name, _)| name.as_str())
    }

    pub fn is_suspended(&self, name: &str) -> bool {
        self.listed.sets.get(name).is_some_and(|it| it.is_suspended)
    }

    pub async fn records(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> Vec<(&'a str, Result<Option<Record>, Fatal>)> {
        let read = async |name| (name, self.platform.member(name).find_record().await);
        let reads = stream::iter(names).map(read);
        let bound = self.platform.cluster.concurrency();
        Box::pin(reads.buffered(bound).collect()).await
    }

    pub fn check_writable(&self) -> Result<(), Fatal> {
        match self.record.is_uninstalling {
            true => Err(failure(
                "an uninstall of the platform has begun; run it again, or apply its source",
            )),
            false => refuse_paused(self.record, "platform"),
        }
    }

    /// A set that may be rolled back or retried, and its record.
    pub async fn open(&self, name: &str) -> Result<(Set, Record), Fatal> {
        if !self.staying().contains(name) {
            return Err(bad_input(format!(
                "the set {name} has left the platform's list; put it back there first"
            )));
        } else if self.is_suspended(name) {
            return Err(bad_input(format!(
                "the set {name} is suspended; change that in its source first"
            )));
        }
        let set = self.platform.member(name);
        let record = set.find_record().await?;
        let no_revision = || bad_input(format!("the set {name} has no revision yet"));
        Ok((set, record.ok_or_else(no_revision)?))
    }

    async fn source(&self) -> Result<Option<&Platform>, Fatal> {
        let Some(given) = &self.platform.platform else {
            return Ok(None);
        };
        let load = || Box::pin(platform::load(&given.spec, &[]));
        Ok(Some(self.source.get_or_try_init(load).await?))
    }

    /// The bundle that `-f` has for this set.
    pub async fn given(&self, name: &str) -> Result<Option<DesiredBundle>, Fatal> {
        let Some(source) = self.source().await? else {
            return Ok(self.platform.given.clone());
        };
        let set = source.sets.get(name);
        Ok(set.and_then(|set| Some(set.spec.desired(set.bundle()?.clone()))))
    }

    pub async fn in_platform(&self, set: &Set, record: &Record) -> Result<SetInPlatform, Fatal> {
        // Without the account in this part of the record, a tenant's set would be written with this user's rights.
        let member = record.member.clone().ok_or_else(|| {
            failure(format!(
                "{} does not say as whom the set is written; apply the platform's source",
                set.owner.record_key()
            ))
        })?;
        let claims = match self.source().await?.filter(|it| self.is_recorded(it)) {
            Some(source) => source.claims.clone(),
            None => self.possible_claims(set.owner.set_name(), record).await,
        };
        Ok(SetInPlatform { member, claims })
    }

    fn is_recorded(&self, source: &Platform) -> bool {
        let loaded = source.sets.iter();
        let loaded = loaded.map(|(name, set)| (name, set.bundle().map(|it| it.hash.to_string())));
        let listed = self.listed.staying();
        loaded.eq(listed.map(|(name, set)| (name, set.hash.clone())))
    }

    /// Without the source, any set that has yet to apply its bundle may want what this one has dropped.
    async fn possible_claims(&self, name: &str, record: &Record) -> Arc<Claims> {
        let wanted = |name: &str| self.listed.sets.get(name)?.hash.as_deref();
        let may_have_dropped = may_have_dropped(record, wanted(name));
        let others = self.staying().filter(|it| may_have_dropped && *it != name);
        let others = self.records(others).await.into_iter();
        let others = others.map(|(name, found)| (name, found.ok().flatten().unwrap_or_default()));
        let behind = Vec::from_iter(others.filter(|(name, it)| !has_applied(it, wanted(name))));
        let outlines = Vec::from_iter(behind.iter().map(|(name, record)| SetOutline {
            name,
            account: (record.member.as_ref()).and_then(|it| it.service_account.as_ref()),
            contents: None,
        }));
        if !outlines.is_empty() {
            let names = BTreeSet::from_iter(outlines.iter().map(|it| it.name));
            tracing::warn!(
                "an object that {name} no longer wants may be moving to {}, so without a pod none is deleted; give the platform's source with -f",
                names.iter().join(", ")
            );
        }
        Arc::new(Claims::new(&outlines, &self.platform.owner.namespace))
    }
}

fn newest_with<'a>(record: &'a Record, wanted: Option<&str>) -> Option<&'a HistoryEntry> {
    let newest = record.history.revisions.last();
    newest.filter(|it| Some(&*it.hash) == wanted)
}

/// Whether the set has taken every object that its source gives it.
fn has_applied(record: &Record, wanted: Option<&str>) -> bool {
    newest_with(record, wanted).is_some_and(|it| it.applied)
}

/// Whether the set may own an object that its source no longer gives it.
fn may_have_dropped(record: &Record, wanted: Option<&str>) -> bool {
    let changes = newest_with(record, wanted).and_then(|it| it.changes.as_ref());
    changes.is_none_or(|it| it.removed.count > 0)
}
