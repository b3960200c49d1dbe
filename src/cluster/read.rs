//! Gets, lists and watches.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, timeout_at};

use super::{
    ApiError, Cause, Cluster, Detail, Query,
    depth::decode_leniently,
    transport::{Request, collection_url, decode, object_url},
};
use crate::object::{Api, Key, Live};

const PAGE_SIZE: &str = "500";
/// The server ends each watch within this range of seconds. One that outlasts it has hung, so a
/// lost server is noticed within 30 s without any other request.
pub(super) const WATCH_SECONDS: std::ops::RangeInclusive<u64> = 16..=20;
const WATCH_GRACE: u64 = 5;

pub(super) enum WatchEvent {
    /// The watch is open.
    Started,
    Present(Live),
    Gone(Live),
    Bookmark(String),
}

/// `metadata_only` is the media type that asks for this verb's answer without the objects' bodies.
fn collection_request(query: &Query, verb: &'static str, metadata_only: &'static str) -> Request {
    let mut request = Request::get(collection_url(&query.api, query.namespace.as_deref()));
    request.verb = verb;
    if query.detail == Detail::Metadata {
        request.accept = metadata_only;
    }
    request
        .with("labelSelector", &query.labels)
        .with("fieldSelector", &query.fields)
}

impl Cluster {
    /// `None` only if the server says that this very object does not exist.
    pub async fn get(&self, api: &Api, key: &Key) -> Result<Option<Value>, ApiError> {
        self.fetch(api, key, decode).await
    }

    /// For a caller that needs only the metadata, and so can do with an object that is too deep.
    pub async fn get_leniently(&self, api: &Api, key: &Key) -> Result<Option<Value>, ApiError> {
        self.fetch(api, key, decode_leniently).await
    }

    async fn fetch(
        &self,
        api: &Api,
        key: &Key,
        decode: fn(&[u8]) -> Result<Value, ApiError>,
    ) -> Result<Option<Value>, ApiError> {
        match self.send(&Request::get(object_url(api, key))).await {
            Ok(bytes) => decode(&bytes).map(Some),
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn list(&self, query: &Query) -> Result<Vec<Live>, ApiError> {
        let mut all = Vec::new();
        self.list_each(query, |object| all.push(query.summarize(object)))
            .await?;
        Ok(all)
    }

    /// Hands over one object at a time, and returns the version that the list was at.
    pub async fn list_each(
        &self,
        query: &Query,
        mut each: impl FnMut(Value),
    ) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct ListPage<'a> {
            metadata: Value,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let accept =
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        let mut next = String::new();
        loop {
            let bytes = self
                .send(
                    &collection_request(query, "list", accept)
                        .with("limit", PAGE_SIZE)
                        .with("continue", &next),
                )
                .await?;
            let page: ListPage =
                serde_json::from_slice(&bytes).map_err(|error| ApiError::undecodable(&error))?;
            for item in page.items.unwrap_or_default() {
                each(decode_leniently(item.get().as_bytes())?);
            }
            let field = |name: &str| page.metadata[name].as_str().unwrap_or_default().to_owned();
            next = field("continue");
            if next.is_empty() {
                return Ok(field("resourceVersion"));
            }
        }
    }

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
        let (start, grace) = (Instant::now(), Duration::from_secs(WATCH_GRACE));
        let mut body = timeout_at(start + grace, self.open(&request))
            .await
            .map_err(|_| ApiError::timed_out(grace))??;
        each(WatchEvent::Started);

        let mut deadline = start + Duration::from_secs(seconds) + grace;
        let mut buffer = Vec::new();
        while let Some(frame) = timeout_at(deadline, body.frame())
            .await
            .map_err(|_| ApiError::timed_out(start.elapsed()))?
        {
            let Ok(data) = frame.map_err(|error| self.unreachable(&error))?.into_data() else {
                continue;
            };
            // A watch that is still catching up has not hung.
            deadline = deadline.max(Instant::now() + grace);
            for part in data.split_inclusive(|byte| *byte == b'\n') {
                buffer.extend_from_slice(part);
                if part.ends_with(b"\n") {
                    each(event(query, &std::mem::take(&mut buffer))?);
                }
            }
        }
        Ok(())
    }
}

fn event(query: &Query, line: &[u8]) -> Result<WatchEvent, ApiError> {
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
