//! One watch request, decoded into events.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{ApiError, Cluster, Query, depth::decode_leniently, read::collection_request};
use crate::object::Live;

/// The server ends each watch within this range of seconds. One that outlasts it has hung, so a
/// lost server is noticed within 30 s without any other request.
pub(super) const WATCH_SECONDS: std::ops::RangeInclusive<u64> = 16..=20;
const WATCH_GRACE: Duration = Duration::from_secs(5);

pub(super) enum WatchEvent {
    /// The watch is open.
    Started,
    Present(Live),
    Gone(Live),
    Bookmark(String),
}

impl Cluster {
    /// Runs one watch until the server ends it.
    pub(super) async fn watch(
        &self,
        query: &Query,
        since: &str,
        mut each: impl FnMut(WatchEvent),
    ) -> Result<(), ApiError> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let request = collection_request(
            query,
            "watch",
            "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
        )
        .with("watch", "true")
        .with("allowWatchBookmarks", "true")
        .with("resourceVersion", since)
        .with("timeoutSeconds", &seconds.to_string());
        let start = Instant::now();
        let mut body = timeout_at(start + WATCH_GRACE, self.open(&request))
            .await
            .map_err(|_| ApiError::timed_out(WATCH_GRACE))??;
        each(WatchEvent::Started);

        let mut deadline = start + Duration::from_secs(seconds) + WATCH_GRACE;
        let mut buffer = Vec::new();
        while let Some(frame) = timeout_at(deadline, body.frame())
            .await
            .map_err(|_| ApiError::timed_out(start.elapsed()))?
        {
            let Ok(data) = frame.map_err(|error| self.unreachable(&error))?.into_data() else {
                continue;
            };
            // Data extends the deadline: a watch that is still replaying a backlog has not hung.
            deadline = deadline.max(Instant::now() + WATCH_GRACE);
            for part in data.split_inclusive(|byte| *byte == b'\n') {
                buffer.extend_from_slice(part);
                if part.ends_with(b"\n") {
                    each(decode_event(query, &std::mem::take(&mut buffer))?);
                }
            }
        }
        Ok(())
    }
}

fn decode_event(query: &Query, line: &[u8]) -> Result<WatchEvent, ApiError> {
    #[derive(Deserialize)]
    struct WatchLine<'a> {
        r#type: Option<&'a str>,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line: WatchLine =
        serde_json::from_slice(line).map_err(|error| ApiError::undecodable(&error))?;
    let object = decode_leniently(line.object.get().as_bytes())?;
    match line.r#type {
        Some("ADDED" | "MODIFIED") => Ok(WatchEvent::Present(query.summarize(object))),
        Some("DELETED") => Ok(WatchEvent::Gone(query.summarize(object))),
        Some("BOOKMARK") => Ok(WatchEvent::Bookmark(
            object["metadata"]["resourceVersion"]
                .as_str()
                .unwrap_or_default()
                .into(),
        )),
        _ => Err(ApiError::from_status(
            serde_json::from_value(object["code"].clone()).unwrap_or(500),
            &object,
        )),
    }
}
