//! Gets and lists.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    depth::decode_leniently,
    request::{Request, collection_url, decode, object_url},
    transport::too_large,
};
use crate::{
    cluster::{ApiError, Cause, Cluster, Detail, Query},
    object::{Api, Key, Live, apis},
};

pub(super) const PAGE_SIZE: usize = 500;
/// A page that is too large is asked for again with this many times fewer objects.
const PAGE_SHRINK: usize = 16;
/// After a page under this size, the next may have twice the objects, up to [`PAGE_SIZE`].
const SMALL_PAGE_BYTES: usize = 2 << 20;
/// What each page and each object costs in an [`Allowance`] beyond its bytes, so that an endless list of
/// empty ones ends too.
const PAGE_WEIGHT: usize = 16 << 10;
const OBJECT_WEIGHT: usize = 512;
const LOG_BYTES: usize = 256 << 10;

/// The bound on what one list or watch may bring in all. A store keeps each object, so a server
/// that always has more would fill the memory.
pub(in crate::cluster) struct Allowance(pub u64);

impl Allowance {
    /// Deducts the cost, and returns whether enough was left.
    pub fn spend(&mut self, bytes: usize, objects: usize) -> bool {
        let left = self.0.checked_sub((bytes + objects * OBJECT_WEIGHT) as u64);
        self.0 = left.unwrap_or(0);
        left.is_some()
    }
}

/// `metadata_only` is the media type that asks for this verb's answer without the objects' bodies.
pub(in crate::cluster) fn collection_request(
    query: &Query,
    verb: &'static str,
    metadata_only: &'static str,
) -> Request {
    let mut request = Request::get(collection_url(&query.api, query.namespace.as_deref()));
    request.verb = verb;
    if query.detail == Detail::Metadata {
        request.accept = metadata_only;
    }
    request
        .with("labelSelector", &query.labels)
        .with("fieldSelector", &query.fields)
}

pub(in crate::cluster) fn list_request(query: &Query) -> Request {
    let accept =
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
    collection_request(query, "list", accept)
}

impl Cluster {
    /// `None` only if the server says that this very object does not exist.
    pub async fn get(&self, api: &Api, key: &Key) -> Result<Option<Value>, ApiError> {
        self.fetch(api, key, |json| decode(json)).await
    }

    /// Like [`Self::get`], but drops fields that are nested too deeply instead of failing. For callers
    /// that need only the metadata.
    pub async fn get_leniently(&self, api: &Api, key: &Key) -> Result<Option<Value>, ApiError> {
        self.fetch(api, key, decode_leniently).await
    }

    /// Fails within seconds if objects of this kind cannot be read now. Callers share one request, so
    /// that many objects of a kind that hangs do not each wait for their own timeout.
    pub async fn check_kind(&self, api: &Api, key: &Key) -> Result<(), ApiError> {
        let read = async {
            match self.unqueued().get_leniently(api, key).await {
                Err(error) if error.is_transient() => Err(error),
                _ => Ok(()),
            }
        };
        self.queue_of(&api.kind).share_read(Box::pin(read)).await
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

    /// The last lines of a container's log, as they are. The caller masks them.
    pub async fn log(
        &self,
        pod: &Key,
        container: &str,
        is_previous: bool,
        lines: usize,
    ) -> Result<String, ApiError> {
        let request = Request::get(object_url(&apis::pods(), pod) + "/log")
            .with("container", container)
            .with("previous", &is_previous.to_string())
            .with("tailLines", &lines.to_string())
            .with("limitBytes", &LOG_BYTES.to_string());
        let mut log = self.send(&request).await?.to_vec();
        // Drop a last line that was cut off: the caller could not recognise half a Secret value to mask it.
        if log.len() >= LOG_BYTES {
            log.truncate(log.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
        }
        Ok(String::from_utf8_lossy(&log).into())
    }

    pub async fn list(&self, query: &Query) -> Result<Vec<Live>, ApiError> {
        let mut all = Vec::new();
        self.list_each(query, |object| all.push(query.summarize(object)))
            .await?;
        Ok(all)
    }

    /// Hands over one object at a time, and returns the list's `resourceVersion`.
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
        let cluster = self.listing(&query.api.kind);
        let mut next = String::new();
        let (mut size, mut allowance) = (PAGE_SIZE, Allowance(self.connection.list_bytes));
        loop {
            let request = list_request(query)
                .with("limit", &size.to_string())
                .with("continue", &next);
            let Some(bytes) = cluster.send_within_budget(&request).await? else {
                if size == 1 {
                    return Err(too_large("a page of a list"));
                }
                size = (size / PAGE_SHRINK).max(1);
                continue;
            };
            if bytes.len() < SMALL_PAGE_BYTES {
                size = PAGE_SIZE.min(size * 2);
            }
            let page: ListPage = decode(&bytes)?;
            let items = page.items.unwrap_or_default();
            if !allowance.spend(bytes.len() + PAGE_WEIGHT, items.len()) {
                return Err(too_large("a list"));
            }
            for item in items {
                each(decode_leniently(item.get().as_bytes())?);
            }
            let field = |name: &str| page.metadata[name].as_str().unwrap_or_default().to_owned();
            next = field("continue");
            if next.is_empty() {
                return Ok(field("resourceVersion"));
            }
        }
    }
}
