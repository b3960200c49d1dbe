//! The annotations through which a rollout tells a `--pinned` pod what to take, and the pod answers.
//!
//! They stand on the record of a set or a platform. `Record` does not write them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

const PIN: &str = "syncpod.dev/pin";
const ROLLOUT: &str = "syncpod.dev/rollout";
const STATUS: &str = "syncpod.dev/pin-status";

/// A whole commit id, or `sha256:` and a digest, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
pub struct Pin(String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a pin is a whole commit id, as `git rev-parse` prints it, or sha256: and 64 hex digits")]
pub struct NotAPin;

impl Pin {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_digest(&self) -> bool {
        self.0.starts_with("sha256:")
    }
}

impl FromStr for Pin {
    type Err = NotAPin;

    fn from_str(text: &str) -> Result<Self, NotAPin> {
        let text = text.to_ascii_lowercase();
        let (digits, lengths) = match text.strip_prefix("sha256:") {
            Some(digits) => (digits, &[64][..]),
            None => (&*text, &[40, 64][..]),
        };
        let is_whole =
            lengths.contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_hexdigit());
        is_whole.then_some(Self(text)).ok_or(NotAPin)
    }
}

impl TryFrom<String> for Pin {
    type Error = NotAPin;

    fn try_from(text: String) -> Result<Self, NotAPin> {
        text.parse()
    }
}

/// One run of `sync rollout`. Of two runs, the greater is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RolloutId {
    /// One more than the highest that the run saw at its start. Clocks only order runs that did not see each other.
    pub generation: u64,
    pub started_ms: u64,
    pub nonce: u32,
}

/// The value of `syncpod.dev/rollout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RolloutMark {
    pub id: RolloutId,
    /// A run raises it to get a new answer, which only a running pod can give.
    pub check: u32,
}

impl fmt::Display for RolloutMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, check } = self;
        write!(
            f,
            "{}.{}.{}.{check}",
            id.generation, id.started_ms, id.nonce
        )
    }
}

impl RolloutMark {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let id = RolloutId {
            generation: parts.next()?.parse().ok()?,
            started_ms: parts.next()?.parse().ok()?,
            nonce: parts.next()?.parse().ok()?,
        };
        let check = parts.next()?.parse().ok()?;
        Some(Self { id, check })
    }
}

/// What a cluster is asked to run. People can edit it, so it is kept as it was written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PinRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
}

impl PinRequest {
    /// Longer than any valid value, so that a value that is cut stays invalid.
    const BYTES: usize = 100;

    pub fn new(pin: &Pin, mark: RolloutMark) -> Self {
        Self {
            pin: Some(pin.to_string()),
            rollout: Some(mark.to_string()),
        }
    }

    /// From the annotations of a record or a SyncTarget.
    pub fn of(object: &Value) -> Self {
        let read = |name: &str| {
            let text = object["metadata"]["annotations"][name].as_str()?;
            Some(cut(text, Self::BYTES))
        };
        Self {
            pin: read(PIN),
            rollout: read(ROLLOUT),
        }
    }

    /// Sets those annotations of which it has a value.
    pub fn write_to(&self, object: &mut Value) {
        for (name, text) in [(PIN, &self.pin), (ROLLOUT, &self.rollout)] {
            if let Some(text) = text {
                object["metadata"]["annotations"][name] = text.as_str().into();
            }
        }
    }

    pub fn pin(&self) -> Option<Result<Pin, NotAPin>> {
        self.pin.as_deref().map(str::parse)
    }

    pub fn mark(&self) -> Option<RolloutMark> {
        RolloutMark::parse(self.rollout.as_deref()?)
    }

    /// Whether a later run than that of `other` has written this, so that `other` must not replace it.
    pub fn is_later_than(&self, other: &Self) -> bool {
        self.mark().map(|it| it.id) > other.mark().map(|it| it.id)
    }
}

/// The pod's answer to one request. It says nothing of any other request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PinStatus {
    /// The process that wrote it. It counts only while that process holds the Lease.
    pub writer: String,
    pub request: PinRequest,
    pub state: PinState,
    /// The commit or digest that the cluster runs, which is another after a refusal or a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Pin>,
    /// How often the cluster has stopped being ready on this pin. A reader may miss the states between two looks.
    #[serde(default)]
    pub lapses: u32,
    /// Why it is not ready, or why it last stopped being ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PinState {
    Progressing,
    /// All that the pinned source has is applied and ready now.
    Ready,
    /// The pin was refused, or its revision has failed or was rolled back.
    Failed,
}

impl PinStatus {
    const CAUSES: usize = 5;
    const CAUSE_BYTES: usize = 300;

    /// `None` without a `--pinned` pod, or if the annotation cannot be read.
    pub fn of(record: &Value) -> Option<Self> {
        let text = record["metadata"]["annotations"][STATUS].as_str()?;
        serde_json::from_str(text).ok().map(Self::bounded)
    }

    pub fn write_to(&self, record: &mut Value) {
        let text = serde_json::json!(self.clone().bounded()).to_string();
        record["metadata"]["annotations"][STATUS] = text.into();
    }

    /// Cuts the texts to size. The status shares the limit on annotations with the record's lists, and a hub stores
    /// one for each member.
    pub fn bounded(mut self) -> Self {
        self.causes.truncate(Self::CAUSES);
        for cause in &mut self.causes {
            *cause = cut(cause, Self::CAUSE_BYTES);
        }
        let texts = [&mut self.request.pin, &mut self.request.rollout];
        for text in texts.into_iter().flatten() {
            *text = cut(text, PinRequest::BYTES);
        }
        self.writer = cut(&self.writer, Self::CAUSE_BYTES);
        self
    }
}

/// What a rollout knows of one cluster, be it through its API server or through the hub.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterPin {
    /// The annotations that a rollout writes: on the record, or on the SyncTarget.
    pub request: PinRequest,
    pub pod: PodAnswer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PodAnswer {
    /// The text says why: no answer from the cluster or its link, or no process that renews the Lease.
    Unreachable(String),
    /// The text has the cause and the remedy: no record, a pod without `--pinned`, or no right to change the pin.
    NotPinned(String),
    /// The answer of the process that holds the Lease, and renews it.
    Status(PinStatus),
}

impl Default for PodAnswer {
    fn default() -> Self {
        Self::Unreachable("it has not answered yet".into())
    }
}

fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pin_is_a_whole_commit_or_digest() {
        for (text, is_pin) in [
            ("A".repeat(40), true),
            ("a".repeat(64), true),
            (format!("sha256:{}", "a".repeat(64)), true),
            (format!("sha256:{}", "a".repeat(40)), false),
            ("a".repeat(7), false),
            ("g".repeat(40), false),
            ("main".into(), false),
        ] {
            let read = text.parse::<Pin>().ok().map(|it| it.to_string());
            assert_eq!(read, is_pin.then(|| text.to_lowercase()), "{text}");
        }
    }

    #[test]
    fn the_generation_orders_runs_before_their_clocks_do() {
        let request =
            |mark: &str| PinRequest::of(&json!({"metadata": {"annotations": {ROLLOUT: mark}}}));
        for (one, other, is_later) in [
            ("2.1.0.0", "1.9.0.0", true),
            ("10.1.0.0", "9.1.0.0", true),
            ("1.2.0.0", "1.1.7.0", true),
            ("1.1.1.1", "1.1.1.0", false),
            ("1.1.1.0", "nonsense", true),
            ("nonsense", "1.1.1.0", false),
        ] {
            assert_eq!(
                request(one).is_later_than(&request(other)),
                is_later,
                "{one} {other}"
            );
        }
    }
}
