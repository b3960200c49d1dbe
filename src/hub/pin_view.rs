//! What a SyncTarget and its heartbeat tell a rollout of one record on the member. All of it is pure.

use super::api::{PIN_RECORD, PinChange, PinOrder, RecordName, SyncTarget};
use crate::inventory::{PinRequest, PodAnswer};

/// The state of the link's heartbeat Lease on the hub.
#[derive(Clone, Debug)]
pub enum Heartbeat {
    Fresh,
    Stopped,
    /// The Lease could not be judged, for this reason.
    Unknown(String),
}

#[derive(Debug, PartialEq)]
pub enum TargetAnswer {
    Given(PodAnswer),
    /// The link should report soon. If it does not, the member counts as unreachable with this message.
    Awaited(String),
}

/// Whether to write `record` into the target's `pin-record` annotation. Another record there stays once a rollout
/// has pinned it or a `--pinned` pod keeps it, so only a mistyped name is replaced.
pub fn should_name(target: &SyncTarget, record: &RecordName) -> bool {
    let Some(order) = &target.pin_order else {
        return target.pin_report(record).is_none();
    };
    let is_unused = || {
        let report = target.pin_report(&order.record);
        order.change.is_none() && report.is_none_or(|it| matches!(it.pod, PodAnswer::NotPinned(_)))
    };
    order.record != *record && is_unused()
}

pub fn naming_command(target: &str, record: &RecordName) -> String {
    format!("kubectl annotate synctarget {target} {PIN_RECORD}={record} --overwrite")
}

/// The remedy, if the target serves another record.
pub fn other_record(target: &SyncTarget, record: &RecordName) -> Option<String> {
    let other = &target.pin_order.as_ref()?.record;
    (other != record && !should_name(target, record)).then(|| {
        let command = naming_command(target.name(), record);
        format!("its SyncTarget carries the pin of {other}, not of {record}; correct the fleet's name and namespace, or run `{command}`")
    })
}

/// The request that a new one must be later than: the target's until the link has handled it, then the member's.
pub fn standing_request(target: &SyncTarget, record: &RecordName) -> PinRequest {
    let order = target.pin_order.as_ref().filter(|it| it.record == *record);
    let asked = order.and_then(|it| Some(&it.change.as_ref()?.request));
    match (asked, target.pin_report(record)) {
        (Some(asked), Some(report))
            if *asked != report.settled && !report.request.is_later_than(asked) =>
        {
            asked.clone()
        }
        (_, Some(report)) => report.request,
        (asked, None) => asked.cloned().unwrap_or_default(),
    }
}

pub fn order_for(target: &SyncTarget, record: &RecordName, request: &PinRequest) -> PinOrder {
    let report = target.pin_report(record);
    PinOrder {
        record: record.clone(),
        change: Some(PinChange {
            request: request.clone(),
            replaces: report.map(|it| it.request).unwrap_or_default(),
        }),
    }
}

/// `heartbeat_in` looks for the target's Lease in a Namespace of the hub.
pub fn answer(
    target: &SyncTarget,
    record: &RecordName,
    heartbeat_in: impl FnOnce(&str) -> Heartbeat,
) -> TargetAnswer {
    let unreachable = |why: &str| TargetAnswer::Given(PodAnswer::Unreachable(why.into()));
    if let Some(remedy) = other_record(target, record) {
        return TargetAnswer::Given(PodAnswer::NotPinned(remedy));
    } else if target.deleting {
        return unreachable("its SyncTarget is being deleted");
    } else if target.spec.paused {
        return unreachable("its SyncTarget is paused");
    } else if target.spec_error.is_some() {
        return unreachable("its SyncTarget is not valid; `sync status` says why");
    } else if target.is_stale() {
        return unreachable("its link is down, or cannot reach it; `sync status` says why");
    }
    let Some(report) = target.pin_report(record) else {
        return TargetAnswer::Awaited(format!(
            "its link has not reported on {record}; check that `sync hub` and any agent run, and are of this release"
        ));
    };
    match heartbeat_in(&report.heartbeat_namespace) {
        Heartbeat::Fresh => TargetAnswer::Given(report.pod),
        Heartbeat::Stopped => {
            unreachable("its link's heartbeat has stopped, by this machine's clock")
        }
        Heartbeat::Unknown(why) => TargetAnswer::Awaited(why),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        hub::api::{PinReport, StoredPinReport},
        inventory::{PinState, PinStatus},
    };

    fn record(name: &str) -> RecordName {
        format!("sync-system/{name}").parse().unwrap()
    }

    fn request(generation: u32) -> PinRequest {
        PinRequest {
            pin: Some("a".repeat(40)),
            rollout: Some(format!("{generation}.1.1.0")),
        }
    }

    fn ready() -> PodAnswer {
        PodAnswer::Status(PinStatus {
            writer: "pod".into(),
            request: request(1),
            state: PinState::Ready,
            source: None,
            lapses: 0,
            causes: Vec::new(),
        })
    }

    /// It names `prod`. The numbers are generations.
    fn target(asked: Option<u32>, settled: u32, on_member: u32, pod: PodAnswer) -> SyncTarget {
        let mut target = SyncTarget::for_test("east", &json!({}));
        target.pin_order = Some(PinOrder {
            record: record("prod"),
            change: asked.map(|asked| PinChange {
                request: request(asked),
                replaces: PinRequest::default(),
            }),
        });
        target.status.pin = Some(StoredPinReport::new(PinReport {
            record: record("prod"),
            heartbeat_namespace: "sync-system".into(),
            settled: request(settled),
            request: request(on_member),
            pod,
        }));
        target
    }

    #[test]
    fn a_report_counts_only_for_its_record_and_with_a_heartbeat() {
        let mut east = target(Some(1), 1, 1, ready());
        let given = |target: &SyncTarget, name, heartbeat| {
            let answer = answer(target, &record(name), |_| heartbeat);
            format!("{answer:?}")
        };
        for (name, heartbeat, expected) in [
            ("prod", Heartbeat::Fresh, "Given(Status"),
            ("prod", Heartbeat::Stopped, "Given(Unreachable"),
            ("prod", Heartbeat::Unknown(String::new()), "Awaited"),
            ("apps", Heartbeat::Fresh, "Given(NotPinned"),
        ] {
            let answer = given(&east, name, heartbeat);
            assert!(answer.starts_with(expected), "{answer}");
        }
        east.spec.paused = true;
        assert!(given(&east, "prod", Heartbeat::Fresh).contains("paused"));
    }

    #[test]
    fn the_members_request_stands_unless_a_later_one_is_on_its_way() {
        for (asked, settled, on_member, standing) in [
            (None, 0, 3, 3),
            (Some(2), 1, 1, 2),
            (Some(2), 1, 3, 3),
            (Some(2), 2, 3, 3),
            (Some(2), 2, 1, 1),
        ] {
            let target = target(asked, settled, on_member, ready());
            assert_eq!(
                standing_request(&target, &record("prod")),
                request(standing)
            );
        }
    }

    #[test]
    fn only_a_record_that_is_not_in_use_is_replaced() {
        let absent = || PodAnswer::NotPinned("no record".into());
        for (target, name, is_named) in [
            (SyncTarget::for_test("east", &json!({})), "apps", true),
            (target(None, 0, 0, absent()), "apps", true),
            (target(None, 0, 0, absent()), "prod", false),
            (target(None, 0, 0, ready()), "apps", false),
            (target(Some(1), 0, 0, absent()), "apps", false),
        ] {
            assert_eq!(should_name(&target, &record(name)), is_named, "{target:?}");
        }
    }
}
