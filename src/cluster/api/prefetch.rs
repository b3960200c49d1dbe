//! Reads that are sent before the pass asks for them, while its bundle loads.
//!
//! The first request that equals one of them gets its answer. Any write drops the answers that are
//! left, and so does the end of the pass's first lists.

use futures::FutureExt;
use http::Method;

use super::{
    client::{Prefetch, PrefetchedAnswer},
    read::{PAGE_SIZE, list_request},
    request::Request,
};
use crate::cluster::{ApiError, Cause, Cluster, Query};

impl Cluster {
    /// A handle that shares prefetched answers with its clones, and with no other set's.
    pub fn with_prefetch(&self) -> Self {
        self.with(Some(Prefetch::default()))
    }

    /// A handle whose reads are prefetches: their answers are kept for the handles that it was cloned from or into.
    pub fn prefetching(&self) -> Self {
        self.with(
            self.prefetch
                .clone()
                .map(|it| Prefetch { adds: true, ..it }),
        )
    }

    fn with(&self, prefetch: Option<Prefetch>) -> Self {
        let mut cluster = self.clone();
        cluster.prefetch = prefetch;
        cluster
    }

    /// Requests the first page of a list, and does not wait for it.
    pub fn prefetch_list(&self, query: &Query) {
        let request = list_request(query).with("limit", &PAGE_SIZE.to_string());
        self.prefetching()
            .listing(&query.api.kind)
            .prefetched(&request);
    }

    pub fn drop_prefetched(&self) {
        if let Some(prefetch) = &self.prefetch {
            prefetch.answers.lock().clear();
        }
    }

    /// `None` if the request is to be sent as usual.
    pub(super) fn prefetched(&self, request: &Request) -> Option<PrefetchedAnswer> {
        let Prefetch { answers, adds } = self.prefetch.as_ref()?;
        if request.method != Method::GET {
            self.drop_prefetched();
            return None;
        }
        let key = (request.url.clone(), request.accept);
        if !adds {
            return answers.lock().remove(&key);
        }
        // The request has its own task, so that it goes on if the bundle finishes loading first.
        let (cluster, request) = (self.with(None), request.clone());
        let task = tokio::spawn(async move { cluster.send_within_budget(&request).await });
        let lost = |_| Err(ApiError::new(Cause::Busy, "the request was given up"));
        let answer = task.map(move |it| it.unwrap_or_else(lost)).boxed().shared();
        answers.lock().insert(key, answer.clone());
        Some(answer)
    }
}
