//! Which objects may not be written yet, and what the release is waiting for. Passes and repairs both ask here.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    object::{Key, NotReady},
    plan::{Gate, Plan},
    report::{Halt, Stall},
};

#[derive(Default)]
pub struct Gates {
    state: Mutex<GateState>,
}

#[derive(Default)]
struct GateState {
    closed: BTreeSet<Key>,
    is_releasing: bool,
    /// While the revision may not start, all that it changes.
    refused: BTreeSet<Key>,
    blockage: Option<Arc<Blockage>>,
}

/// A gate that the release has come to and has not passed.
pub struct Blockage {
    pub gate: Gate,
    /// What it waits for, with any that have failed first.
    pub blockers: Vec<(Key, NotReady)>,
    pub needs: Needs,
    /// The Job or Pod of a hook, whose key may differ from the hook's.
    pub hook_object: Option<Key>,
    /// `None` while the pass is waiting.
    pub halt: Option<Halt>,
    /// Whether a request failed, so that only another pass can tell more.
    pub needs_retry: bool,
}

/// What each object with dependencies waits for.
#[derive(Default)]
pub struct Needs {
    /// For an object whose turn comes next, those that are not ready.
    pub unready: HashMap<Key, Arc<[Key]>>,
    /// For any other, all of them.
    pub all: Arc<HashMap<Key, Arc<[Key]>>>,
}

impl Needs {
    pub fn get(&self, key: &Key) -> Option<&Arc<[Key]>> {
        self.unready.get(key).or_else(|| self.all.get(key))
    }
}

impl Blockage {
    pub fn new(gate: Gate, blockers: Vec<(Key, NotReady)>) -> Self {
        Self {
            gate,
            blockers,
            needs: Needs::default(),
            hook_object: None,
            halt: None,
            needs_retry: false,
        }
    }

    pub fn stall(&self) -> Stall {
        Stall {
            gate: self.gate,
            first: self.blockers.first().cloned(),
            others: self.blockers.len().saturating_sub(1),
            halt: self.halt,
        }
    }

    /// Whether a change to this object may open the gate.
    pub fn depends_on(&self, key: &Key) -> bool {
        self.hook_object.as_ref() == Some(key)
            || self.blockers.iter().any(|(blocker, _)| blocker == key)
    }
}

impl Gates {
    /// A new bundle has arrived. What is closed stays so until that bundle has a plan.
    pub fn begin_bundle(&self, is_ordered: bool) {
        let mut state = self.state.lock();
        state.is_releasing = is_ordered;
        state.blockage = None;
    }

    pub fn begin_plan(&self, plan: &Plan) {
        let mut state = self.state.lock();
        state.closed = plan.gated_keys();
        state.is_releasing = plan
            .revision
            .as_ref()
            .is_some_and(|revision| !revision.complete && !revision.is_uninstall());
        if !state.is_releasing {
            state.blockage = None;
        }
    }

    /// Keeps these objects from being written, because a part of their revision would be refused.
    pub fn refuse(&self, keys: BTreeSet<Key>) {
        let mut state = self.state.lock();
        state.refused = keys;
        state.is_releasing = false;
    }

    /// Returns what had been refused.
    pub fn end_refusal(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.state.lock().refused)
    }

    pub fn is_refused(&self, key: &Key) -> bool {
        self.state.lock().refused.contains(key)
    }

    pub fn has_refusal(&self) -> bool {
        !self.state.lock().refused.is_empty()
    }

    pub fn open(&self, keys: &[Key]) {
        let mut state = self.state.lock();
        for key in keys {
            state.closed.remove(key);
        }
    }

    pub fn complete(&self) {
        *self.state.lock() = GateState::default();
    }

    pub fn is_closed(&self, key: &Key) -> bool {
        self.state.lock().closed.contains(key)
    }

    pub fn closed(&self) -> BTreeSet<Key> {
        self.state.lock().closed.clone()
    }

    /// Whether a gate or a hook of the bundle is still to come.
    pub fn is_releasing(&self) -> bool {
        self.state.lock().is_releasing
    }

    pub fn set_blockage(&self, blockage: Option<Arc<Blockage>>) {
        self.state.lock().blockage = blockage;
    }

    pub fn blockage(&self) -> Option<Arc<Blockage>> {
        self.state.lock().blockage.clone()
    }

    /// The blockage, if it has failed the revision.
    pub fn failure(&self) -> Option<Arc<Blockage>> {
        self.blockage().filter(|blockage| blockage.halt.is_some())
    }
}
