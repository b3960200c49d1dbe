//! What a reflector requests next, and after what delay.

use std::time::Duration;

use crate::{
    cluster::{ApiError, Backoff, Detail, Query, api::watch::WatchEnd},
    object::is_built_in,
};

const RECONNECT: Backoff = Backoff::millis(100, 5000);
/// The least time between the starts of two watches, in case a proxy ends every watch at once.
const WATCH_SPACING: Duration = Duration::from_millis(250);

/// The request that a reflector makes next. `failures` counts the failed requests since a watch last
/// ended cleanly, and sets the backoff.
///
/// | State | Result | Next |
/// |---|---|---|
/// | `List` | success | `Watch` |
/// | `List` | error | `List`, after a backoff |
/// | `Watch` | the server ends it | `Watch`, or `List` if a CRD may have changed |
/// | `Watch` | error | `List`, after a backoff |
///
/// A watch is not resumed after a lost connection: the server that comes back may have been restored
/// from a snapshot, and would accept a version of the history that it has lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListWatch {
    /// List everything, and replace the store.
    List { failures: u32 },
    /// Watch from the store's `resourceVersion`.
    Watch { failures: u32 },
}

impl ListWatch {
    pub const START: Self = Self::List { failures: 0 };

    /// The next state and the delay before its request, given how this state's request ended and how long it took.
    pub fn step(
        self,
        query: &Query,
        result: &Result<WatchEnd, ApiError>,
        took: Duration,
    ) -> (Self, Duration) {
        match (self, result) {
            (Self::List { failures }, Ok(_)) => (Self::Watch { failures }, Duration::ZERO),
            (Self::Watch { .. }, Ok(end)) => {
                let next = if may_have_lost_fields(query, *end) {
                    Self::START
                } else {
                    Self::Watch { failures: 0 }
                };
                (next, WATCH_SPACING.saturating_sub(took))
            }
            (Self::List { failures } | Self::Watch { failures }, Err(error)) => {
                // A request that outlasted the longest delay is no tight loop, so the backoff starts over.
                let earlier = if took > RECONNECT.cap { 0 } else { failures };
                let failures = earlier.saturating_add(1);
                let delay = RECONNECT.after(earlier).max(error.retry_after());
                (Self::List { failures }, delay)
            }
        }
    }
}

/// When a CRD changes, the server ends the watches of its kind early. Until then their events lack
/// the new fields, so whole objects must be listed again.
fn may_have_lost_fields(query: &Query, end: WatchEnd) -> bool {
    let is_custom = !is_built_in(query.api.kind.group());
    is_custom && query.detail == Detail::Whole && end == WatchEnd::Early
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cluster::Cause::*,
        object::{Api, identity::apis},
    };

    #[test]
    fn each_result_leads_to_the_next_request_and_its_delay() {
        let list = |failures| ListWatch::List { failures };
        let watch = |failures| ListWatch::Watch { failures };
        let widgets = Api::v1("Widget.example.test", "widgets", true);
        let pods = &Query::all(&apis::pods(), None, Detail::Whole);
        let custom = &Query::all(&widgets, None, Detail::Whole);
        let custom_metadata = &Query::all(&widgets, None, Detail::Metadata);
        // Times are in milliseconds. Jitter shortens a delay by up to a quarter.
        for (state, query, failure, took, next, delay) in [
            (list(0), pods, None, 10, watch(0), 0),
            (list(3), pods, None, 10, watch(3), 0),
            (list(0), pods, Some(Unreachable), 10, list(1), 100),
            (list(2), pods, Some(Forbidden), 10, list(3), 400),
            (list(30), pods, Some(Busy), 10, list(31), 5000),
            (watch(3), pods, None, 18_000, watch(0), 0),
            (watch(0), pods, None, 50, watch(0), 200),
            (watch(1), pods, Some(Unreachable), 10, list(2), 200),
            (watch(9), pods, Some(Unreachable), 6000, list(1), 100),
            (watch(0), pods, Some(Expired), 10, list(1), 100),
            (watch(0), custom, None, 18_000, watch(0), 0),
            (watch(2), custom, None, 3000, list(0), 0),
            (watch(0), custom_metadata, None, 3000, watch(0), 0),
        ] {
            let end = if took < 16_000 {
                WatchEnd::Early
            } else {
                WatchEnd::Planned
            };
            let result = failure.map_or(Ok(end), |cause| Err(ApiError::new(cause, "")));
            let (found, waited) = state.step(query, &result, Duration::from_millis(took));
            let case = format!("{state:?}, {failure:?} after {took} ms");
            assert_eq!(found, next, "{case}");
            let jittered = delay * 74 / 100..=delay;
            assert!(jittered.contains(&waited.as_millis()), "{case}: {waited:?}");
        }
    }

    #[test]
    fn a_longer_retry_after_replaces_the_backoff() {
        let mut error = ApiError::new(Busy, "");
        error.retry_after = Some(Duration::from_secs(7));
        let query = Query::all(&apis::pods(), None, Detail::Whole);
        let (_, delay) = ListWatch::START.step(&query, &Err(error), Duration::ZERO);
        assert_eq!(delay, Duration::from_secs(7));
    }
}
