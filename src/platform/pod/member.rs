//! One set in a platform's pod. It has its source's bundle once it has had its turn, and until then its last revision.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::Instrument;

use crate::{
    inventory::Owner,
    notify::CurrentEvents,
    plan::{
        DesiredSet, SourceEvent, Trust,
        platform::{Stage, start},
    },
    platform::{
        loaded::LoadedSet,
        members::{MemberSettings, Members, StartSlot},
    },
    reconcile::Engine,
    report::{Metrics, Role},
    set::{Fatal, KeptSet, failure},
};

const RETRY: Duration = Duration::from_secs(3);
const PANIC_RETRY: Duration = Duration::from_secs(30);
const PANICKED: &str = "sync failed while releasing it; see the log";

pub struct Member {
    pub kept: KeptSet,
    pub settings: MemberSettings,
    pub metrics: Arc<Metrics>,
    pub turn: Mutex<Turn>,
    slot: Arc<StartSlot>,
    has_bundle: Notify,
}

#[derive(Default)]
pub struct Turn {
    /// The set that was last offered to the engine, and why it was refused, if it was.
    offered: Option<(Arc<LoadedSet>, Option<String>)>,
    pub waits_for: Vec<String>,
    /// A load from before the set's dependencies were ready. It is not applied, and another is under way.
    pub too_early: Option<Arc<LoadedSet>>,
    has_panicked: bool,
}

impl Member {
    pub fn new(members: &Members, owner: Owner, settings: MemberSettings) -> Self {
        let spec = members.set_spec(&settings, members.spec.set.task);
        let (cluster, mut config) = members.setup(owner, &spec, &settings, false);
        let (metrics, slot) = (Arc::<Metrics>::default(), Arc::<StartSlot>::default());
        config.metrics = metrics.clone();
        config.listener = Box::new({
            let slot = slot.clone();
            move |notice| slot.note(notice)
        });
        Self {
            kept: KeptSet::new(cluster, &members.cluster, config, spec.rollback_on_failure),
            turn: Mutex::default(),
            has_bundle: Notify::new(),
            settings,
            metrics,
            slot,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.kept.controller.engine
    }

    pub fn span(&self) -> tracing::Span {
        tracing::error_span!("set", set = %self.engine().owner().set_name())
    }

    pub fn has_panicked(&self) -> bool {
        self.turn.lock().has_panicked
    }

    pub fn was_offered(&self, set: &Arc<LoadedSet>) -> bool {
        let turn = self.turn.lock();
        turn.offered
            .as_ref()
            .is_some_and(|(it, _)| Arc::ptr_eq(it, set))
    }

    /// Why it does not have this bundle of its source.
    pub fn error(&self, set: Option<&Arc<LoadedSet>>) -> Option<String> {
        let turn = self.turn.lock();
        let offered = turn
            .offered
            .as_ref()
            .filter(|(it, _)| set.is_some_and(|set| Arc::ptr_eq(it, set)));
        let refusal = || offered?.1.clone();
        let panic = turn.has_panicked.then(|| PANICKED.into());
        panic
            .or_else(|| set?.error().map(Into::into))
            .or_else(refusal)
    }

    /// With `refusal`, or if the set has failed to load, it keeps the bundle that it has.
    pub fn offer(&self, set: &Arc<LoadedSet>, refusal: Option<String>) {
        let _span = self.span().entered();
        let take = || {
            let warnings = set.bundle().map_or(&[][..], |it| &it.warnings);
            let taken = set
                .desired()
                .map(|bundle| self.kept.reload(bundle, warnings));
            taken.and_then(Result::err).map(|it| it.to_string())
        };
        let refusal = refusal.or_else(|| {
            std::panic::catch_unwind(AssertUnwindSafe(take)).unwrap_or(Some(PANICKED.into()))
        });
        let earlier = self.turn.lock().offered.replace((set.clone(), refusal));
        let earlier = earlier.and_then(|(set, refusal)| refusal.or(set.error().map(Into::into)));
        let error = self.error(Some(set));
        self.metrics.set_bundle_valid(error.is_none());
        if let Some(error) = error.filter(|it| Some(it) != earlier.as_ref()) {
            self.kept.journal.warn(
                "BundleRejected",
                &format!("the set stays as it is: {error}"),
            );
        }
        self.has_bundle.notify_one();
    }

    /// How far it has come with this bundle, and not with an earlier one.
    pub fn stage_with(&self, set: &Arc<LoadedSet>) -> Stage {
        let (engine, hash) = (self.engine(), set.hash().unwrap_or_default());
        let is_applied = self.was_offered(set)
            && self.error(Some(set)).is_none()
            && engine.hash().is_some_and(|it| it.to_string() == hash)
            && !engine.desired(DesiredSet::is_rollback)
            && engine.has_tried_bundle()
            && engine
                .current_with(&hash)
                .is_some_and(|it| it.applied || engine.lacks_exempt_object());
        match is_applied {
            true if self.kept.controller.problems().is_empty() => Stage::Ready,
            true => Stage::Applied,
            false => Stage::NotApplied,
        }
    }

    /// `set` is what its source has now. The platform's record says why that could not be loaded.
    pub fn add_events(&self, set: Option<&Arc<LoadedSet>>, current: &mut CurrentEvents) {
        let engine = self.engine();
        if engine.role() != Role::Writer {
            return;
        }
        let (name, set) = (
            engine.owner().set_name(),
            set.filter(|it| it.error().is_none()),
        );
        self.kept.add_events(Some(name), current);
        if let Some(refusal) = self.error(set) {
            return current.add_refusal(Some(name), &refusal);
        }
        let is_next = set.is_some_and(|it| !self.was_offered(it));
        current.is_releasing |= is_next && self.turn.lock().waits_for.is_empty();
        current.is_releasing |= engine.hash().is_some() && !engine.has_tried_bundle();
    }

    pub fn trust(&self, trust: &Trust) {
        let events: &[SourceEvent] = match trust {
            _ if self.engine().desired(|it| it.trust == *trust) => &[],
            Trust::Full => &[SourceEvent::Loaded, SourceEvent::Settled],
            Trust::Settling => &[SourceEvent::Loaded],
            Trust::Changing => &[SourceEvent::Changed],
            _ => &[SourceEvent::LoadFailed],
        };
        events
            .iter()
            .for_each(|it| self.engine().note_source(it.clone()));
    }

    /// Returns only after a panic and a pause. The supervisor then starts the set again.
    pub async fn run(&self, members: &Members<'_>) {
        let keep = Box::pin(self.keep(members)).instrument(self.span());
        let _ = AssertUnwindSafe(keep).catch_unwind().await;
        self.turn.lock().has_panicked = true;
        self.slot.release();
        sleep(PANIC_RETRY).await;
    }

    async fn keep(&self, members: &Members<'_>) {
        let (engine, controller) = (self.engine(), &self.kept.controller);
        let mut last_error = None;
        while engine.hash().is_none() {
            let error = self
                .take_stored(members)
                .await
                .err()
                .map(|it| it.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("its last revision cannot be kept: {error}");
            }
            last_error = error;
            if engine.hash().is_none() {
                let _ = timeout(RETRY, self.has_bundle.notified()).await;
            }
        }
        members.wait_for_slot(&self.slot).await;
        let follow_stored = async {
            loop {
                sleep(RETRY).await;
                let _ = controller.follow_stored_revision().await;
            }
        };
        tokio::select! {
            never = engine.run() => never,
            never = self.kept.follow() => never,
            never = follow_stored => never,
        }
    }

    async fn take_stored(&self, members: &Members<'_>) -> Result<(), Fatal> {
        let engine = self.engine();
        engine.load_record().await.map_err(failure)?;
        let account = self.settings.record.service_account.as_ref();
        let newest = engine.record(|it| start::revision_to_keep(it, account).cloned());
        let Some(newest) = newest.flatten() else {
            return Ok(());
        };
        let mut bundle = engine.chunks().load(&newest).await.map_err(failure)?;
        bundle.no_hooks = members.spec.set.bundle.no_hooks;
        if engine.hash().is_none() {
            self.kept.controller.offer(bundle).map_err(failure)?;
        }
        Ok(())
    }
}
