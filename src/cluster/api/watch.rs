//! One watch request, decoded into events.

use std::{ops::RangeInclusive, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{
    depth::decode_leniently,
    read::{Allowance, collection_request},
    transport::too_large,
};
use crate::{
    cluster::{
        ApiError, Cause, Cluster, Query,
        api::request::decode,
        net::{Body, NetError},
    },
    object::{Live, json},
};

/// The server ends a short watch within this range of seconds. One that outlasts it has hung, so a
/// lost server is noticed within 30 s without any other request. Over HTTP/1.1 all watches are short.
const SHORT_SECONDS: RangeInclusive<u64> = 16..=20;
/// Over HTTP/2 all watches but the sentinel last this long, because the sentinel and the pings notice a hang.
/// A thousand watches then take one renewal every 7 s.
const LONG_SECONDS: RangeInclusive<u64> = 5400..=9000;
const WATCH_GRACE: Duration = Duration::from_secs(5);

/// How a watch ended, if not with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cluster) enum WatchEnd {
    /// The watch's `timeoutSeconds` had passed, or we ended it.
    Planned,
    /// The server or a proxy ended it before its time.
    Early,
}

pub(in crate::cluster) enum WatchEvent {
    /// The watch is open.
    Started,
    Present(Live),
    Gone(Live),
    Bookmark(String),
}

impl Cluster {
    /// Runs one watch to its end.
    pub(in crate::cluster) async fn watch(
        &self,
        query: &Query,
        since: &str,
        mut each: impl FnMut(WatchEvent),
    ) -> Result<WatchEnd, ApiError> {
        let sentinel = &self.connection.sentinel;
        let is_multiplexed = self.connection.pool.is_multiplexed();
        let role = is_multiplexed.then(|| sentinel.take_role()).flatten();
        let is_long = is_multiplexed && role.is_none();
        let seconds = fastrand::u64(if is_long { LONG_SECONDS } else { SHORT_SECONDS });
        let start = Instant::now();
        let body = self.open_watch(query, since, seconds).await?;
        if is_long && matches!(body, Body::Http1(_)) {
            // The server has stopped offering HTTP/2. The next watch will be short.
            return Ok(WatchEnd::Planned);
        }
        each(WatchEvent::Started);

        let period = WatchPeriod {
            start,
            end: start + Duration::from_secs(seconds),
            is_sentinel: role.is_some(),
        };
        tokio::select! {
            biased;
            result = self.read_events(query, body, period, each) => result,
            () = sentinel.vacancy(), if is_long => Ok(WatchEnd::Planned),
        }
    }

    async fn open_watch(&self, query: &Query, since: &str, seconds: u64) -> Result<Body, ApiError> {
        let request = collection_request(
            query,
            "watch",
            "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
        )
        .with("watch", "true")
        .with("allowWatchBookmarks", "true")
        .with("resourceVersion", since)
        .with("timeoutSeconds", &seconds.to_string());
        timeout_at(Instant::now() + WATCH_GRACE, self.open(&request))
            .await
            .map_err(|_| self.timed_out(WATCH_GRACE))?
    }

    async fn read_events(
        &self,
        query: &Query,
        mut body: Body,
        period: WatchPeriod,
        mut each: impl FnMut(WatchEvent),
    ) -> Result<WatchEnd, ApiError> {
        let mut deadline = period.end + WATCH_GRACE;
        let mut buffer = self.connection.budget.buffer();
        let mut allowance = Allowance(self.connection.list_bytes);
        while let Ok(chunk) = timeout_at(deadline, body.chunk()).await {
            let is_old = period.start.elapsed().as_secs() > *SHORT_SECONDS.end();
            let data = match chunk {
                Ok(Some(data)) => data,
                Ok(None) if Instant::now() >= period.end => return Ok(WatchEnd::Planned),
                Ok(None) => return Ok(WatchEnd::Early),
                // Proxies reset a stream that has been quiet for a minute or so. That is no fault,
                // and if there is one, the next watch fails to open.
                Err(NetError::StreamReset(_)) if is_old => return Ok(WatchEnd::Early),
                Err(error) => return Err(self.unreachable(&error)),
            };
            // Data extends the deadline: a watch that is still replaying a backlog has not hung.
            deadline = deadline.max(Instant::now() + WATCH_GRACE);
            for part in data.split_inclusive(|byte| *byte == b'\n') {
                buffer.push(part).map_err(|_| too_large("a watch event"))?;
                if part.ends_with(b"\n") {
                    let line = buffer.take();
                    // The list that follows an error replaces the store, and has a bound of its own.
                    if !allowance.spend(line.len(), 1) {
                        return Err(ApiError::new(
                            Cause::Expired,
                            "the watch has brought more than a list may; listing again",
                        ));
                    }
                    each(decode_event(query, &line)?);
                }
            }
        }
        let error = self.timed_out(period.start.elapsed());
        if period.is_sentinel {
            self.connection.stores.invalidate_all(&error);
        }
        Err(error)
    }
}

/// When a watch began, and when the server should end it.
struct WatchPeriod {
    start: Instant,
    end: Instant,
    is_sentinel: bool,
}

fn decode_event(query: &Query, line: &[u8]) -> Result<WatchEvent, ApiError> {
    #[derive(Deserialize)]
    struct WatchLine<'a> {
        r#type: Option<&'a str>,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line: WatchLine = decode(line)?;
    let object = decode_leniently(line.object.get().as_bytes())?;
    match line.r#type {
        Some("ADDED" | "MODIFIED") => Ok(WatchEvent::Present(query.summarize(object))),
        Some("DELETED") => Ok(WatchEvent::Gone(query.summarize(object))),
        Some("BOOKMARK") => Ok(WatchEvent::Bookmark(json::resource_version(&object).into())),
        _ => Err(ApiError::from_status(
            serde_json::from_value(object["code"].clone()).unwrap_or(500),
            &object,
        )),
    }
}
