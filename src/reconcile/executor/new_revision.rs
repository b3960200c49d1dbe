//! Stores the desired bundle and adds it to the history, before any of it is applied.

use std::{io, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use tokio::time::timeout;

use crate::{
    cluster::Cause,
    health,
    history::{self, CHUNK_TIMEOUT, Copies, StoreError, Succession},
    inventory::{HistoryEntry, Record, Refusal, RevisionState},
    object::{Live, Object},
    plan::{DesiredBundle, HistoryPolicy, Observed, Plan, Provenance, new_revision},
    reconcile::{Context, Mode},
};

pub struct NewRevision<'a> {
    context: &'a Context,
    policy: HistoryPolicy,
    bundle: DesiredBundle,
    entry: HistoryEntry,
    /// The record as the pass found it.
    before: Record,
    owned: Vec<Arc<Live>>,
    was_ready_before: bool,
    /// The objects whose Secret values stay in their own Namespaces, once the bundle is packed.
    outlined: Option<Vec<Arc<Object>>>,
    copies: Copies,
}

impl<'a> NewRevision<'a> {
    /// `None` unless the pass begins a revision.
    pub fn of(context: &'a Context, plan: &Plan, observed: &Observed) -> Option<Self> {
        let (config, desired) = (&context.config, context.desired());
        let (policy, is_pod) = (config.policy.history?, config.mode == Mode::Forever);
        let Provenance::Source(source) = desired.provenance() else {
            return None;
        };
        let is_rolled_back = observed.record.history.rollback.is_some();
        let came_during_rollback = is_pod
            && context
                .passes
                .note_source_bundle(desired.hash()?, is_rolled_back);
        let is_due = new_revision::is_due(&observed.record, &desired, came_during_rollback);
        let bundle =
            (is_due && context.records().writes_take_effect()).then(|| desired.bundle())??;
        let entry = HistoryEntry {
            hash: bundle.hash.to_string(),
            time: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
            source: source.description.clone(),
            source_ids: source.ids.clone(),
            unit_places: source.unit_places(),
            render: source.render.clone(),
            wait_all: bundle.wait_all,
            has_rules: bundle.health != health::built_in(),
            workloads: new_revision::count_workloads(&desired),
            partial: desired.is_in_doubt(&config.policy) && plan.orphans().next().is_some(),
            changes: (config.owner.is_member()).then(|| new_revision::changes(observed, &desired)),
            ..HistoryEntry::default()
        };
        Some(Self {
            context,
            policy,
            entry,
            before: observed.record.clone(),
            owned: observed.owned.clone(),
            outlined: None,
            copies: Copies::default(),
            was_ready_before: !is_pod
                && !bundle.wait_all
                && !desired.has_health_checks()
                && new_revision::finds_set_ready(observed, &desired),
            bundle,
        })
    }

    /// Marks the revision as refused, so that none of its objects is written.
    pub fn refuse(&mut self) {
        self.entry.refusal = Some(Refusal {
            in_force: self.before.hash_in_force(),
        });
    }

    /// Writes the chunks. A revision that is not stored is released all the same, so this returns notes.
    pub async fn store(&mut self, create_namespace: impl AsyncFn()) -> Vec<String> {
        let mut stored = self.write_chunks().await;
        if matches!(&stored, Err(StoreError::Api(error)) if error.cause == Cause::NotFound) {
            create_namespace().await;
            stored = self.write_chunks().await;
        }
        if let Some(outlined) = self.outlined.take() {
            let next = Succession {
                record: &self.before,
                owned: &self.owned,
                objects: &self.bundle.objects,
                outlined: &outlined,
            };
            self.copies = Box::pin(self.context.chunks().copy_values(&next)).await;
            self.entry.outlines = Some(outlined.len());
            self.entry.copies = std::mem::take(&mut self.copies.own);
        }
        (self.bundle.objects, self.owned) = (Vec::new(), Vec::new());
        let last = self.before.history.revisions.last();
        let was_said = |error: &StoreError| {
            matches!(error, StoreError::Denied(_)) && last.is_some_and(|it| !it.is_stored())
        };
        let note = stored.err().filter(|it| !was_said(it)).map(|error| {
            format!("this revision is not stored, so no rollback can return to it: {error}")
        });
        note.into_iter()
            .chain(self.copies.notes.drain(..))
            .collect()
    }

    async fn write_chunks(&mut self) -> Result<(), StoreError> {
        let is_whole = self
            .bundle
            .objects
            .iter()
            .all(|object| object.has_content());
        if self.policy.limit == 0 || !is_whole {
            return Ok(());
        }
        let (bundle, owner) = (self.bundle.clone(), self.context.config.owner.clone());
        let with_secrets = self.policy.with_secrets;
        let packed =
            tokio::task::spawn_blocking(move || history::pack(&bundle, &owner, with_secrets));
        let packed = packed.await.map_err(io::Error::from)??;
        self.outlined = Some(packed.outlined);
        let numbers = self.before.history.free_chunks(packed.chunks.len());
        for (number, bytes) in numbers.iter().zip(packed.chunks) {
            let chunks = self.context.chunks();
            let written = timeout(CHUNK_TIMEOUT, chunks.write(*number, &bytes)).await;
            written.map_err(|_| StoreError::TimedOut)??;
        }
        self.entry.chunks = numbers;
        Ok(())
    }

    /// Does nothing if the record has the revision already, as after a write whose answer was lost.
    pub fn add_to(&self, record: &mut Record) {
        let history = &mut record.history;
        if history.revisions.is_empty() {
            history.clone_from(&self.before.history);
        }
        if history.rollback.is_none() && history.current_with(&self.entry.hash).is_some() {
            return;
        }
        self.copies.give_to_earlier(history);
        let progressing = history
            .current_mut()
            .filter(|it| it.state == RevisionState::Progressing);
        if let Some(earlier) = progressing.filter(|_| self.was_ready_before) {
            earlier.state = RevisionState::Ready;
            earlier.was_ready = true;
        }
        let mut entry = self.entry.clone();
        // A writer without the Lease may have taken the same numbers.
        if entry.chunks.iter().any(|it| history.chunks().contains(it)) {
            entry.chunks.clear();
        }
        record.begin_revision(entry, self.policy.limit);
    }

    /// A chunk that cannot be deleted is overwritten by a later revision.
    pub async fn delete_dropped_chunks(&self) {
        let chunks = self.context.chunks();
        let kept = self.context.records().read(|it| chunks.keys(&it.history));
        let Some(kept) = kept else { return };
        let delete = async {
            for key in chunks.keys(&self.before.history).difference(&kept) {
                if let Err(error) = chunks.delete(key).await {
                    tracing::debug!("cannot delete a part of an old revision: {error}");
                }
            }
        };
        let _ = timeout(CHUNK_TIMEOUT / 2, delete).await;
    }
}
