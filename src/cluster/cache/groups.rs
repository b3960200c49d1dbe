//! Splits a store among the sets that share it, so that each reads and hears only its own objects.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use tokio::sync::mpsc::UnboundedSender;

use super::change::Change;
use crate::object::{Key, Live};

/// The names of the groups that an object is in.
pub type GroupsOf = fn(&Live) -> Vec<&str>;

#[derive(Default)]
pub struct Groups {
    /// `None` for a store that is not shared.
    groups_of: Option<GroupsOf>,
    keys: HashMap<Box<str>, BTreeSet<Key>>,
    listeners: HashMap<Box<str>, Vec<Weak<UnboundedSender<Change>>>>,
}

impl Groups {
    pub fn new(groups_of: GroupsOf) -> Self {
        Self {
            groups_of: Some(groups_of),
            ..Self::default()
        }
    }

    fn of<'a>(&self, live: &'a Live) -> Vec<&'a str> {
        self.groups_of.map(|it| it(live)).unwrap_or_default()
    }

    pub fn subscribe(&mut self, group: &str, listener: &Arc<UnboundedSender<Change>>) {
        let listeners = self.listeners.entry(group.into()).or_default();
        listeners.retain(|it| it.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
    }

    pub fn has(&self, group: &str, key: &Key) -> bool {
        self.keys.get(group).is_some_and(|keys| keys.contains(key))
    }

    pub fn keys(&self, group: &str) -> impl Iterator<Item = &Key> {
        self.keys.get(group).into_iter().flatten()
    }

    /// Files the object under its groups. A group that it has left gets `Change::Gone`, as from a watch with
    /// a label selector.
    pub fn put(&mut self, old: Option<&Arc<Live>>, new: &Live) {
        if let Some(old) = old {
            if self.of(old) == self.of(new) {
                return;
            }
            self.notify_left(old, new, &Change::Gone(old.clone()));
            self.remove(old);
        }
        for group in self.of(new) {
            let keys = self.keys.entry(group.into()).or_default();
            keys.insert(new.key.clone());
        }
    }

    pub fn remove(&mut self, live: &Live) {
        for group in self.of(live) {
            if let Some(keys) = self.keys.get_mut(group)
                && keys.remove(&live.key)
                && keys.is_empty()
            {
                self.keys.remove(group);
            }
        }
    }

    pub fn notify(&self, live: &Live, change: &Change) {
        for group in self.of(live) {
            self.send(group, change);
        }
    }

    /// Tells the groups that `old` is in, and `new` is not.
    pub fn notify_left(&self, old: &Live, new: &Live, change: &Change) {
        let staying = self.of(new);
        for group in self.of(old).iter().filter(|it| !staying.contains(it)) {
            self.send(group, change);
        }
    }

    pub fn notify_all(&self, change: &Change) {
        for group in self.listeners.keys() {
            self.send(group, change);
        }
    }

    fn send(&self, group: &str, change: &Change) {
        let listeners = self.listeners.get(group).into_iter().flatten();
        for listener in listeners.filter_map(Weak::upgrade) {
            // Sending fails only if the listener has ended.
            let _ = listener.send(change.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::object::marks;

    #[test]
    fn an_object_that_changes_its_group_is_gone_from_the_old_one() {
        let of_set = |set: &str| {
            let metadata = json!({"name": "a", "labels": {marks::PART_OF: set}});
            Arc::new(Live::new(&"Secret".into(), &json!({"metadata": metadata})))
        };
        let mut groups = Groups::new(|live| Vec::from_iter(live.part_of.as_deref()));
        let (sender, mut heard) = unbounded_channel();
        let listener = Arc::new(sender);
        groups.subscribe("one", &listener);
        let (first, second) = (of_set("one"), of_set("two"));

        groups.put(None, &first);
        assert!(groups.has("one", &first.key));
        groups.put(Some(&first), &second);
        groups.notify(&second, &Change::Object(second.key.clone()));

        assert!(!groups.has("one", &first.key) && groups.has("two", &first.key));
        assert!(matches!(heard.try_recv(), Ok(Change::Gone(_))));
        assert!(heard.try_recv().is_err());
    }
}
