//! Gets, lists and watches.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, timeout_at};

use super::{
    ApiError, Cause, Cluster,
    depth::decode_leniently,
    transport::{Request, collection_url, decode, object_url},
};
use crate::{
    health,
    object::{Api, Key, Live},
};

const PAGE: &str = "500";
/// The server ends each watch within this range of seconds. One that outlasts it has hung, so a
/// lost server is noticed within 30 s without any other request.
pub(super) const WATCH_SECONDS: std::ops::RangeInclusive<u64> = 16..=20;
const WATCH_GRACE: u64 = 5;

/// How much of each object to fetch and keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Metadata,
    /// Fetch it all, and keep a verdict on its status.
    Health,
    Whole,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub api: Arc<Api>,
    /// `None` for all of them.
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    pub detail: Detail,
}

pub(super) enum Event {
    /// The watch is open.
    Started,
    Present(Live),
    Gone(Live),
    Bookmark(String),
}

impl Query {
    pub fn all(api: &Arc<Api>, namespace: Option<&str>, detail: Detail) -> Self {
        Self {
            api: api.clone(),
            namespace: namespace.map(Into::into),
            labels: String::new(),
            fields: String::new(),
            detail,
        }
    }

    pub fn one(api: &Arc<Api>, key: &Key) -> Self {
        Self {
            fields: format!("metadata.name={}", key.name()),
            ..Self::all(api, key.namespace(), Detail::Whole)
        }
    }

    pub fn labelled(self, labels: impl Into<String>) -> Self {
        Self {
            labels: labels.into(),
            ..self
        }
    }

    fn request(&self, verb: &'static str, metadata_only: &'static str) -> Request {
        let mut request = Request::get(collection_url(&self.api, self.namespace.as_deref()));
        request.verb = verb;
        if self.detail == Detail::Metadata {
            request.accept = metadata_only;
        }
        request
            .with("labelSelector", &self.labels)
            .with("fieldSelector", &self.fields)
    }
}

impl Detail {
    pub fn summarize(self, api: &Api, mut object: Value) -> Live {
        let mut live = Live::new(&api.kind, &object);
        if self >= Self::Health {
            live.health = Some(health::judge(api.kind.as_str(), &object));
        }
        if let (Self::Whole, Some(map)) = (self, object.as_object_mut()) {
            map.insert("apiVersion".into(), api.api_version().into());
            map.insert("kind".into(), api.kind.name().into());
            map.get_mut("metadata")
                .and_then(Value::as_object_mut)
                .map(|metadata| metadata.remove("managedFields"));
            live.json = Some(object.to_string().into());
        }
        live
    }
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
        self.list_each(query, |object| {
            all.push(query.detail.summarize(&query.api, object))
        })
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
        struct Page<'a> {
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
                    &query
                        .request("list", accept)
                        .with("limit", PAGE)
                        .with("continue", &next),
                )
                .await?;
            let page: Page =
                serde_json::from_slice(&bytes).map_err(|error| ApiError::garbled(&error))?;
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
        mut each: impl FnMut(Event),
    ) -> Result<(), ApiError> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let request = query
            .request(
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
            .map_err(|_| ApiError::silent(grace))??;
        each(Event::Started);

        let mut deadline = start + Duration::from_secs(seconds) + grace;
        let mut buffer = Vec::new();
        while let Some(frame) = timeout_at(deadline, body.frame())
            .await
            .map_err(|_| ApiError::silent(start.elapsed()))?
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

fn event(query: &Query, line: &[u8]) -> Result<Event, ApiError> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: Option<&'a str>,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line: Line = serde_json::from_slice(line).map_err(|error| ApiError::garbled(&error))?;
    let object = decode_leniently(line.object.get().as_bytes())?;
    match line.r#type {
        Some("ADDED" | "MODIFIED") => {
            Ok(Event::Present(query.detail.summarize(&query.api, object)))
        }
        Some("DELETED") => Ok(Event::Gone(query.detail.summarize(&query.api, object))),
        Some("BOOKMARK") => Ok(Event::Bookmark(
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
