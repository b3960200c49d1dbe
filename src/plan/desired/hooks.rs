//! Which desired objects are hooks, and the order in which they run.

use std::cmp::Reverse;

use super::DesiredSet;
use crate::{
    object::{
        Hook, HookEvent, Key,
        hook::{self, HookTool},
    },
    plan::{Stage, rbac::bindings::AccountRights},
};

impl DesiredSet {
    /// An object that is marked `apply: "false"` is no hook, whatever else it says.
    pub fn hook(&self, key: &Key) -> Option<&Hook> {
        let directives = &self.get(key)?.directives;
        directives.hook.as_deref().filter(|_| directives.apply)
    }

    pub fn has_hooks(&self) -> bool {
        self.is_ordered && self.runs_hooks() && self.all().any(|(key, _)| self.hook(key).is_some())
    }

    pub fn runs_hooks(&self) -> bool {
        !self.no_hooks
    }

    /// The hooks to run for this event, in their order.
    pub fn hooks_of(&self, event: HookEvent) -> Vec<Key> {
        self.hooks_of_any(&[event])
    }

    pub fn hooks_of_any(&self, events: &[HookEvent]) -> Vec<Key> {
        let is_of_events = |key: &&Key| {
            let hook = self.hook(key);
            hook.is_some_and(|hook| events.iter().any(|event| hook.events.contains(event)))
        };
        let keys = self
            .objects
            .keys()
            .filter(|_| self.runs_hooks() && self.is_ordered);
        let mut hooks = Vec::from_iter(keys.filter(is_of_events));
        hooks.sort_by_cached_key(|key| self.hook_position(events[0], key));
        hooks.into_iter().cloned().collect()
    }

    /// The hooks of an event run in this order. Records rely on it, through `Revision::succeeded_to`.
    ///
    /// Within one weight Helm goes by name and Argo CD by kind. For both, accounts and their rights come first.
    pub fn hook_position<'k>(&self, event: HookEvent, key: &'k Key) -> impl Ord + use<'k> {
        let (hook, stage) = (self.hook(key), Stage::of(key));
        let wave = self.get(key).filter(|_| event == HookEvent::Sync);
        let (is_last, group) = match hook.map(|hook| hook.tool) {
            Some(HookTool::ArgoCd) => (hook::runs_to_completion(key.kind_str()), stage),
            _ if AccountRights::is_account_or_rbac(key) => (false, stage),
            _ => (false, Stage::Workloads),
        };
        (
            wave.map(|object| object.directives.wave()),
            hook.map(|hook| hook.weight),
            (is_last, group.min(Stage::Workloads)),
            (key.name(), stage, Reverse(key.kind_str()), key),
        )
    }
}
