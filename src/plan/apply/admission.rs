//! Decides whether a desired object is sent to the server at all.

use std::sync::Arc;

use crate::{
    inventory::Owner,
    object::{Api, Key, Object},
    plan::{DesiredSet, Outcome, Reason, State, Unserved, desired::placement::Providers},
};

#[derive(Debug, PartialEq)]
pub enum Admission {
    Send(Arc<Api>),
    /// Its kind would be served once an earlier write is real. Only a preview gets this.
    ServedLater,
    /// Writing it would make an object that a later process could not find.
    NotInRecord,
    /// A stored revision has only its key and digest.
    NoCopy(Arc<Api>),
    Refuse(Outcome),
}

pub struct AdmissionFacts<'a> {
    /// Whether the record covers the object, or need not because nothing will be written.
    pub in_record: bool,
    /// Whether a preview has found that it would write this CRD or APIService.
    pub would_write: &'a dyn Fn(&Key) -> bool,
}

pub fn admit(
    key: &Key,
    object: &Object,
    desired: &DesiredSet,
    owner: &Owner,
    facts: AdmissionFacts,
) -> Admission {
    let refuse = |state: State, reason| Admission::Refuse(state.because(reason));
    if object.directives.local {
        return refuse(State::Skipped, Reason::LocalConfig);
    }
    if !object.directives.apply {
        return refuse(State::Skipped, Reason::MarkedNotToApply);
    }
    match desired.unserved(object) {
        None => {}
        Some(Unserved::Await(Some(provider))) if (facts.would_write)(&provider) => {}
        // Another set of the platform has the CRD or APIService.
        Some(Unserved::Await(Some(provider)))
            if desired.assumes_others_kinds && !desired.wants(&provider) => {}
        Some(_) => return Admission::Refuse(Providers::not_served(object, desired.catalog())),
    }
    if let Some(field) = &object.placeholder {
        return refuse(State::Failed, Reason::Placeholder(field.clone()));
    }
    let once_served = |admission: fn(Arc<Api>) -> Admission| {
        desired
            .api(object)
            .cloned()
            .map_or(Admission::ServedLater, admission)
    };
    if !object.has_content() {
        return once_served(Admission::NoCopy);
    }
    if [owner.record_key(), owner.lease_key()].contains(key) {
        return refuse(State::Failed, Reason::ReservedName);
    }
    // The record's Namespace has to exist before the record can.
    if !facts.in_record && *key != owner.namespace_key() {
        return Admission::NotInRecord;
    }
    once_served(Admission::Send)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{self, annotated, key, manifest};

    #[test]
    fn an_object_is_sent_only_if_it_is_wanted_served_and_in_the_record() {
        let not_applied = annotated("ConfigMap/ops/a", "syncpod.dev/apply", "false");
        let optional = annotated("Other.x.test/ops/a", "syncpod.dev/if-served", "true");
        let thing = || manifest("Thing.x.test/ops/a");
        for (object, in_record, would_write, expected) in [
            (manifest("ConfigMap/ops/a"), true, false, "send"),
            (manifest("ConfigMap/ops/a"), false, false, "not in record"),
            (manifest("Namespace/ops"), false, false, "send"),
            (manifest("ConfigMap/ops/sync-web"), true, false, "failed"),
            (not_applied, true, false, "skipped"),
            (optional, true, false, "skipped"),
            (thing(), true, false, "failed"),
            (thing(), true, true, "served later"),
            (manifest("Other.x.test/ops/a"), true, true, "failed"),
        ] {
            let key = key(&object);
            let desired = testing::desired([object, testing::crd("Thing")]);
            let facts = AdmissionFacts {
                in_record,
                would_write: &|_| would_write,
            };
            let object = desired.get(&key).unwrap();
            let admission = match admit(&key, object, &desired, &testing::owner(), facts) {
                Admission::Send(_) => "send".into(),
                Admission::ServedLater => "served later".into(),
                Admission::NotInRecord => "not in record".into(),
                Admission::NoCopy(_) => "no copy".into(),
                Admission::Refuse(outcome) => outcome.state.to_string(),
            };
            assert_eq!(admission, expected, "{key}");
        }
    }
}
