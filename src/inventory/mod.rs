//! Knows what is ours: the proof on each object, and the record of where to look.

mod deletions;
mod goal;
mod history;
mod owner;
mod pin;
mod platform;
mod record;
mod revision;
mod source;
mod transitions;

pub use deletions::{RecentDeletions, Tally};
pub use goal::{Goal, Replacement};
pub use history::{Attempt, Changes, History, HistoryEntry, Refusal, RevisionState};
pub use owner::{Claim, Owner, Ownership};
pub use pin::{
    ClusterPin, NotAPin, Pin, PinRequest, PinState, PinStatus, PodAnswer, RolloutId, RolloutMark,
};
#[cfg(test)]
pub use platform::PlatformSize;
pub use platform::{ListedSet, MemberRecord, PlatformRecord, platform_hash};
pub use record::{JobRun, Record, RecordError, SourceError};
pub use revision::{HookRun, Revision, RunState};
pub use source::{AskedGroups, LostUnit, RenderStamp, SeenCapabilities, SourceInfo, has_id};
#[cfg(test)]
pub use transitions::tests::played;
