//! Which revision of `-f` a `--pinned` pod is asked for, and which one it holds.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    address::Location,
    git::{host_and_path, is_commit, short_ref},
};
use crate::inventory::{NotAPin, Pin};

/// `None` until there is a pin.
pub type WantedPin = Option<Result<Pin, NotAPin>>;

/// It is filled before the first pull of a `--pinned` pod.
pub type PinSlot = Arc<OnceLock<Arc<SourcePin>>>;

pub struct SourcePin {
    location: Location,
    pub(super) wanted: watch::Sender<WantedPin>,
    held: Mutex<Option<Pin>>,
    failure: Mutex<Option<PinFailure>>,
}

/// Whether another address follows the pin too.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    Yes,
    No,
    /// One address names this branch and the other names none, so they match only if it is the default branch.
    IfDefaultBranch(String),
}

/// Why a pin could not be pulled or loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinFailure {
    pub message: String,
    /// Whether the fault lies with the pin or its content, and not with the network.
    pub is_refusal: bool,
}

impl PinFailure {
    pub fn new(message: impl ToString, is_refusal: bool) -> Self {
        Self {
            message: message.to_string(),
            is_refusal,
        }
    }
}

impl SourcePin {
    pub(super) fn new(location: Location) -> Self {
        Self {
            location,
            wanted: watch::Sender::default(),
            held: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    /// Sets the wanted pin, and returns whether a pull is needed. If the pin is removed, the source stays at the
    /// revision that it holds.
    pub fn ask_for(&self, pin: WantedPin) -> bool {
        let had_failed = self.failure.lock().take().is_some();
        let has_changed = self.wanted.send_if_modified(|wanted| {
            let pin = pin.or_else(|| wanted.as_ref().and(self.held()).map(Ok));
            std::mem::replace(wanted, pin.clone()) != pin
        });
        had_failed || has_changed
    }

    /// The commit or digest that was pulled last.
    pub fn held(&self) -> Option<Pin> {
        self.held.lock().clone()
    }

    /// Why the last pull failed, if it has ended since the last [`Self::ask_for`].
    pub fn failure(&self) -> Option<PinFailure> {
        self.failure.lock().clone()
    }

    pub(super) fn note_pull(&self, held: Option<Pin>, failure: Option<PinFailure>) {
        (*self.held.lock(), *self.failure.lock()) = (held, failure);
    }

    /// Whether this is the repository of `-f`, at the same ref or tag.
    pub(super) fn covers(&self, other: &Location) -> Coverage {
        match (&self.location, other) {
            (Location::Artifact(own), Location::Artifact(other)) if own == other => Coverage::Yes,
            (
                Location::Git { url, reference },
                Location::Git {
                    url: other_url,
                    reference: other_reference,
                },
            ) if host_and_path(url.for_git()) == host_and_path(other_url.for_git()) => {
                let name = |it| short_ref(it).map(|it| it.trim_start_matches("refs/tags/"));
                match (name(reference), name(other_reference)) {
                    (own, other) if own == other => Coverage::Yes,
                    (Some(name), None) | (None, Some(name)) if !is_commit(name) => {
                        Coverage::IfDefaultBranch(name.into())
                    }
                    _ => Coverage::No,
                }
            }
            _ => Coverage::No,
        }
    }
}
