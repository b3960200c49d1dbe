//! Requests to an API server: the handle, its queue, and each verb.

pub(super) mod client;
pub(super) mod depth;
pub(super) mod discovery;
pub(super) mod own_queue;
pub(super) mod prefetch;
pub(super) mod query;
pub(super) mod read;
pub(super) mod request;
pub(super) mod review;
pub(super) mod stream;
pub(super) mod throttle;
pub(super) mod transport;
pub(super) mod typed;
pub(super) mod watch;
pub(super) mod write;
