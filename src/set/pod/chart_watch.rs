//! Notices when a chart may give other objects although its source is the same.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    inventory::{SeenCapabilities, SourceInfo},
    plan::{DesiredBundle, Provenance},
    reconcile::Engine,
    render::Capabilities,
};

#[derive(Default)]
pub struct ChartWatch {
    /// The hash and the source of the last load.
    loaded: Mutex<(String, Arc<SourceInfo>)>,
    /// The cluster's version and APIs at the last poll.
    seen: Mutex<Option<SeenCapabilities>>,
}

impl ChartWatch {
    pub fn note_load(&self, bundle: &DesiredBundle) {
        if let Provenance::Source(source) = &bundle.provenance {
            *self.loaded.lock() = (bundle.hash.to_string(), source.clone());
        }
    }

    /// A chart may make random passwords, so a new leader has to load again and take the recorded render.
    pub fn has_chart(&self) -> bool {
        self.loaded.lock().1.render.is_some()
    }

    /// It sends requests only for a chart that asks for the cluster's version or APIs.
    pub async fn needs_load(&self, engine: &Engine) -> bool {
        let (hash, source) = self.loaded.lock().clone();
        let Some(stamp) = &source.render else {
            return false;
        };
        let newest = engine.record(|it| it.history.revisions.last().cloned());
        let is_rendered_elsewhere = newest.flatten().is_some_and(|newest| {
            newest.hash != hash && newest.render.is_some_and(|it| it.input == stamp.input)
        });
        let mut has_other_apis = false;
        if !stamp.capabilities.is_empty()
            && let Ok(now) = Capabilities::read(engine.cluster()).await
        {
            let now = now.seen_like(&stamp.capabilities);
            let before = self.seen.lock().replace(now.clone());
            has_other_apis = now != stamp.capabilities && before.is_none_or(|it| it != now);
        }
        source.has_version_range || is_rendered_elsewhere || has_other_apis
    }
}
