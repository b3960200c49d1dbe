//! Bounds the open streams, each of which takes a socket. One tenant cannot take them all.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::protocol::PodRefusal;

const IN_ALL: usize = 512;
const IN_ONE_NAMESPACE: usize = 128;

/// Holds the stream's Namespace. The slot is free again once this is dropped.
pub type StreamSlot = Arc<str>;

#[derive(Default)]
pub struct StreamSlots(Mutex<Vec<Weak<str>>>);

impl StreamSlots {
    pub fn take(&self, namespace: &str) -> Result<StreamSlot, PodRefusal> {
        let mut open = self.0.lock();
        open.retain(|slot| slot.strong_count() > 0);
        let namespaces = open.iter().filter_map(Weak::upgrade);
        let in_namespace = namespaces.filter(|it| **it == *namespace).count();
        if open.len() >= IN_ALL || in_namespace >= IN_ONE_NAMESPACE {
            return Err(PodRefusal::TooManyStreams);
        }
        let slot = StreamSlot::from(namespace);
        open.push(Arc::downgrade(&slot));
        Ok(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_gets_its_share_and_a_closed_stream_makes_room() {
        let slots = StreamSlots::default();
        let fill = |name| Vec::from_iter(std::iter::from_fn(|| slots.take(name).ok()));
        let mut taken = ["a", "b", "c", "d", "e"].map(fill);
        assert_eq!(taken.each_ref().map(Vec::len), [128, 128, 128, 128, 0]);
        taken[0].pop();
        assert_eq!(fill("e").len(), 1);
    }
}
