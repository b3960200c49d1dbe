//! The start of a pass: what the cluster serves, and what of ours it has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;

use super::{Engine, Mode, PassError, ledger::Ledger};
use crate::{
    cluster::{Detail, Query},
    health,
    inventory::Record,
    object::{Api, Kind, is_built_in},
    plan::prune::{PruneAction, PruneFacts},
};

/// What was found before the first write.
pub(super) struct Survey {
    /// The stored record or, if that is lost, one rebuilt from the cluster.
    pub record: Record,
    pub circumstances: PruneFacts,
}

impl Engine {
    /// Learns what the cluster serves and what of ours it has. `thorough` looks in every kind if
    /// there is no record, even when nothing suggests that there was one.
    pub(super) async fn survey(&self, thorough: bool) -> Result<Survey, PassError> {
        let remembered = self.record();
        tokio::try_join!(self.discover(), self.load_record())?;
        if self.config.mode == Mode::Forever {
            self.ledger.lock().forget_writes();
        }
        let (owner, stored) = (&self.config.owner, self.record());
        let mut record = stored.clone().or(remembered.clone()).unwrap_or_default();
        self.track(&record).await;

        // The record's own Namespace is made before the record.
        let has_members = || {
            self.members()
                .iter()
                .any(|live| live.key != owner.namespace_key())
        };
        let record_lost = stored.is_none() && (remembered.is_some() || has_members());
        if stored.is_none() && remembered.is_none() && (record_lost || thorough) {
            let kinds = self
                .ledger
                .lock()
                .catalog
                .stored()
                .map(|api| api.kind.clone())
                .collect();
            self.track(&Record {
                kinds,
                ..Record::default()
            })
            .await;
            self.members()
                .iter()
                .for_each(|live| record.cover(owner, &live.key));
            self.track(&record).await;
        }
        let size = self
            .members()
            .len()
            .min(record.size_before.unwrap_or(usize::MAX));
        let count = self
            .orphans()
            .iter()
            .filter(|(_, action)| *action == PruneAction::Delete)
            .count();
        Ok(Survey {
            record,
            circumstances: PruneFacts {
                record_lost,
                count,
                size,
                ..Default::default()
            },
        })
    }

    pub(super) async fn discover(&self) -> Result<(), PassError> {
        let catalog = self
            .cluster
            .catalog()
            .await
            .map_err(PassError::during("discover the cluster's APIs"))?;
        Ok(self.ledger.lock().learn(catalog, &self.config.owner)?)
    }

    /// Lists the kinds of the record and of the bundle.
    async fn track(&self, record: &Record) {
        let (queries, namespaces) = {
            let ledger = self.ledger.lock();
            let mut kinds = self.kinds_to_list(&ledger);
            for api in record
                .kinds
                .iter()
                .filter_map(|kind| ledger.catalog.preferred(kind))
            {
                kinds
                    .entry(api.kind.clone())
                    .or_insert_with(|| self.query(api, Detail::Metadata));
            }
            (
                kinds.into_values().collect(),
                self.namespaces(&ledger, record),
            )
        };
        self.cache.track(queries, &namespaces).await;
    }

    /// Adds the kinds that have come to be served since the survey.
    pub(super) async fn track_new_kinds(&self) {
        let record = self.record().unwrap_or_default();
        let (queries, namespaces) = {
            let ledger = self.ledger.lock();
            (
                self.kinds_to_list(&ledger),
                self.namespaces(&ledger, &record),
            )
        };
        let new = queries
            .into_values()
            .filter(|query| self.cache.api(&query.api.kind).is_none());
        join_all(new.map(|query| self.cache.add(query, &namespaces))).await;
    }

    fn kinds_to_list(&self, ledger: &Ledger) -> BTreeMap<Kind, Query> {
        let leader_state = self.config.standing_kinds.iter();
        let mut kinds: BTreeMap<_, _> = leader_state
            .map(|(api, detail)| (api.kind.clone(), self.query(api, *detail)))
            .collect();
        for (key, slot) in ledger.wanted() {
            let Some(api) = ledger.api(&slot.object) else {
                continue;
            };
            // Drift in a custom resource does not always show in its metadata.
            let needs_body = health::is_awaited(key, &slot.object)
                || !is_built_in(api.kind.group())
                || key.kind_str() == "Job.batch";
            let detail = if needs_body {
                Detail::Summary
            } else {
                Detail::Metadata
            };
            let query: &mut Query = kinds
                .entry(api.kind.clone())
                .or_insert_with(|| self.query(api, detail));
            query.detail = query.detail.max(detail);
        }
        kinds
    }

    fn query(&self, api: &Arc<Api>, detail: Detail) -> Query {
        Query::all(api, None, detail)
            .labelled(self.config.owner.selector())
            .with_health(health::built_in())
    }

    fn namespaces(&self, ledger: &Ledger, record: &Record) -> BTreeSet<String> {
        let desired: BTreeSet<_> = ledger
            .wanted()
            .filter_map(|(key, _)| key.namespace())
            .collect();
        let recorded = record
            .namespaces
            .iter()
            .chain([&self.config.owner.namespace])
            .cloned();
        recorded
            .chain(desired.into_iter().map(Into::into))
            .collect()
    }
}
