//! A verdict for which no Route is probed and no StorageClass is read.

use serde_json::Value;

use super::condition::require;
use crate::object::{Health, NotReady, pod::items};

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Ready,
    Progressing(NotReady),
    Failed(NotReady),
}

impl Verdict {
    /// Settles from the object alone what `health` leaves to a further check.
    pub fn offline(health: Health, object: &Value) -> Self {
        match health {
            Health::Ready => Self::Ready,
            Health::Progressing(why) => Self::Progressing(why),
            Health::Failed(why) => Self::Failed(why),
            Health::Probe(_) => not_admitted(object).map_or(Self::Ready, Self::Progressing),
            Health::Unbound(_) => Self::Progressing(NotReady::NotBound),
        }
    }
}

/// One router that admits a Route is enough.
fn not_admitted(route: &Value) -> Option<NotReady> {
    let routers = items(&route["status"]["ingress"]);
    let refusals = routers.map(|router| require(route, router, "Admitted"));
    let first = refusals.collect::<Option<Vec<_>>>()?.into_iter().next();
    first.or_else(|| Some(NotReady::NoCondition("Admitted".into())))
}
