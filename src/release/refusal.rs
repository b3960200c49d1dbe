//! What a pod does beside a revision that was refused: it repairs the bundle that is still in force,
//! and checks the refused one again from time to time, since new roles or a freed name may cure it.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cluster::Backoff,
    object::Digest,
    plan::{DesiredBundle, Provenance},
    reconcile::Engine,
};

const RECHECK: Backoff = Backoff::millis(5000, 30_000);

#[derive(Default)]
pub struct InForce(Mutex<State>);

#[derive(Default)]
struct State {
    /// The engine's last bundle, until its successor has passed the check.
    bundle: Option<DesiredBundle>,
    /// Set while the engine has that bundle again.
    recheck: Option<Instant>,
    /// The refused bundle, and how often it has been checked.
    checks: Option<(Digest, u32)>,
}

impl InForce {
    pub fn remember(&self, bundle: Option<DesiredBundle>) {
        self.0.lock().bundle = bundle;
    }

    /// The bundle to repair, from memory or else from the history. It prunes nothing.
    pub async fn load(&self, engine: &Engine) -> Option<DesiredBundle> {
        let history = engine.record(|it| it.history.clone())?;
        let hash = history.in_force_instead()?;
        let known = self.0.lock().bundle.clone();
        let bundle = match known.filter(|it| it.hash.to_string() == hash) {
            Some(known) => known,
            None => engine.chunks().load(history.on_cluster()?).await.ok()?,
        };
        Some(DesiredBundle {
            provenance: Provenance::Rollback { is_partial: true },
            ..bundle
        })
    }

    pub fn begin_repairs(&self, refused: Digest) {
        let mut state = self.0.lock();
        let checks = state.checks.filter(|(hash, _)| *hash == refused);
        let checks = checks.map_or(0, |(_, checks)| checks);
        state.recheck = Some(Instant::now() + RECHECK.after(checks));
        state.checks = Some((refused, checks.saturating_add(1)));
    }

    pub fn end_repairs(&self) {
        self.0.lock().recheck = None;
    }

    /// When the refused revision is checked again, if the engine has the one in force.
    pub fn recheck(&self) -> Option<Instant> {
        self.0.lock().recheck
    }
}
