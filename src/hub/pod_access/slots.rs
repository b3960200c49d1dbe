//! Bounds the open streams, each of which takes a socket. One tenant cannot take them all.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::protocol::PodRefusal;

const IN_ALL: usize = 512;
const IN_ONE_NAMESPACE: usize = 128;

/// How many each Namespace has open.
#[derive(Clone, Default)]
pub struct StreamSlots(Arc<Mutex<HashMap<String, usize>>>);

pub struct StreamSlot {
    slots: StreamSlots,
    namespace: String,
}

impl StreamSlots {
    pub fn take(&self, namespace: &str) -> Result<StreamSlot, PodRefusal> {
        let mut open = self.0.lock();
        if open.values().sum::<usize>() >= IN_ALL || open.get(namespace) >= Some(&IN_ONE_NAMESPACE)
        {
            return Err(PodRefusal::TooManyStreams);
        }
        *open.entry(namespace.into()).or_default() += 1;
        Ok(StreamSlot {
            slots: self.clone(),
            namespace: namespace.into(),
        })
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        let mut open = self.slots.0.lock();
        if let Some(count @ 2..) = open.remove(&self.namespace) {
            open.insert(self.namespace.clone(), count - 1);
        }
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
