//! What a SyncTarget holds for a rollout: the order in its annotations, and the link's report in its status.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    inventory::{Owner, PinRequest, PodAnswer},
    object::is_dns_label,
};

/// The annotation that names the record on which the link reports.
pub const PIN_RECORD: &str = "syncpod.dev/pin-record";
const PIN_REPLACES: &str = "syncpod.dev/pin-replaces";
const REASON_BYTES: usize = 600;

/// The set or platform on a member whose record holds the pin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "String", into = "String")]
#[display("{namespace}/{name}")]
pub struct RecordName {
    namespace: String,
    name: String,
}

#[derive(Debug, thiserror::Error)]
#[error("expected NAMESPACE/NAME of a set or platform, such as sync-system/prod")]
pub struct NotARecordName;

impl RecordName {
    pub fn of(owner: &Owner) -> Self {
        Self {
            namespace: owner.namespace.clone(),
            name: owner.name.clone(),
        }
    }

    pub fn owner(&self) -> Owner {
        Owner::new(&self.name, &self.namespace)
    }
}

impl FromStr for RecordName {
    type Err = NotARecordName;

    fn from_str(text: &str) -> Result<Self, NotARecordName> {
        match text.split_once('/') {
            Some((namespace, name)) if is_dns_label(namespace) && is_dns_label(name) => Ok(Self {
                namespace: namespace.into(),
                name: name.into(),
            }),
            _ => Err(NotARecordName),
        }
    }
}

impl TryFrom<String> for RecordName {
    type Error = NotARecordName;

    fn try_from(text: String) -> Result<Self, NotARecordName> {
        text.parse()
    }
}

impl From<RecordName> for String {
    fn from(record: RecordName) -> Self {
        record.to_string()
    }
}

/// What a target asks of its link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinOrder {
    pub record: RecordName,
    /// `None` until a rollout has reached this target.
    pub change: Option<PinChange>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinChange {
    pub request: PinRequest,
    /// The request on the member's record when the rollout wrote this change, according to the link's last report.
    pub replaces: PinRequest,
}

/// The value of `syncpod.dev/pin-replaces`.
#[derive(Serialize, Deserialize)]
struct Replaced {
    /// Keeps a pin from going to another record when someone edits [`PIN_RECORD`].
    record: RecordName,
    request: PinRequest,
}

impl PinOrder {
    pub fn of(target: &Value) -> Option<Self> {
        let read = |name: &str| target["metadata"]["annotations"][name].as_str();
        let record: RecordName = read(PIN_RECORD)?.parse().ok()?;
        let change = read(PIN_REPLACES)
            .and_then(|text| serde_json::from_str::<Replaced>(text).ok())
            .filter(|replaced| replaced.record == record)
            .map(|replaced| PinChange {
                request: PinRequest::of(target),
                replaces: replaced.request,
            });
        Some(Self { record, change })
    }

    pub fn write_to(&self, target: &mut Value) {
        target["metadata"]["annotations"][PIN_RECORD] = self.record.to_string().into();
        if let Some(change) = &self.change {
            change.request.write_to(target);
            let replaced = Replaced {
                record: self.record.clone(),
                request: change.replaces.clone(),
            };
            target["metadata"]["annotations"][PIN_REPLACES] = json!(replaced).to_string().into();
        }
    }
}

/// What a link has found on its member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PinReport {
    pub record: RecordName,
    /// The Namespace of the link's Lease on the hub.
    pub heartbeat_namespace: String,
    /// The last request on the target that the link has written to the member, or has skipped. Each is handled only once.
    pub settled: PinRequest,
    /// The request that is on the member's record now.
    pub request: PinRequest,
    pub pod: PodAnswer,
}

/// A [`PinReport`] as a JSON string, so that a later release can add fields without changing the CRD's schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredPinReport(String);

impl StoredPinReport {
    /// Room for a report whose every character needs an escape.
    pub const BYTES: usize = 16_384;

    pub fn new(report: PinReport) -> Self {
        Self(json!(report.bounded()).to_string())
    }

    /// An agent can write any status, so the size limits are applied on reading too.
    pub fn read(&self) -> Option<PinReport> {
        let report: PinReport = serde_json::from_str(&self.0).ok()?;
        is_dns_label(&report.heartbeat_namespace).then(|| report.bounded())
    }
}

impl PinReport {
    fn bounded(mut self) -> Self {
        for request in [&mut self.settled, &mut self.request] {
            let mut object = json!({});
            request.write_to(&mut object);
            *request = PinRequest::of(&object);
        }
        let cut = |why: &str| why[..why.floor_char_boundary(REASON_BYTES)].into();
        self.pod = match self.pod {
            PodAnswer::Unreachable(why) => PodAnswer::Unreachable(cut(&why)),
            PodAnswer::NotPinned(why) => PodAnswer::NotPinned(cut(&why)),
            PodAnswer::Status(status) => PodAnswer::Status(status.bounded()),
        };
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::{PinState, PinStatus};

    #[test]
    fn a_pin_is_only_for_the_record_that_it_was_written_for() {
        let order = PinOrder {
            record: "sync-system/prod".parse().unwrap(),
            change: Some(PinChange {
                request: PinRequest {
                    pin: Some("a".repeat(40)),
                    rollout: Some("1.1.1.0".into()),
                },
                replaces: PinRequest::default(),
            }),
        };
        let mut target = json!({});
        order.write_to(&mut target);
        assert_eq!(PinOrder::of(&target), Some(order));

        target["metadata"]["annotations"][PIN_RECORD] = "sync-system/apps".into();
        assert_eq!(PinOrder::of(&target).unwrap().change, None);
        for bad in ["prod", "a/b/c", "../b", "a/link.east", "/"] {
            target["metadata"]["annotations"][PIN_RECORD] = bad.into();
            assert_eq!(PinOrder::of(&target), None, "{bad}");
        }
    }

    #[test]
    fn any_answer_of_a_member_fits_the_schema() {
        let long = "\u{1b}".repeat(100_000);
        let request = PinRequest {
            pin: Some(long.clone()),
            rollout: Some(long.clone()),
        };
        let status = PinStatus {
            writer: long.clone(),
            request: request.clone(),
            state: PinState::Failed,
            source: None,
            lapses: 0,
            causes: vec![long.clone(); 20],
        };
        for pod in [PodAnswer::Status(status), PodAnswer::NotPinned(long)] {
            let stored = StoredPinReport::new(PinReport {
                record: "a/b".parse().unwrap(),
                heartbeat_namespace: "sync-system".into(),
                settled: request.clone(),
                request: request.clone(),
                pod,
            });
            assert!(stored.0.len() <= StoredPinReport::BYTES);
            assert_eq!(StoredPinReport::new(stored.read().unwrap()), stored);
        }
    }
}
