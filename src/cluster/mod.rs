//! All that talks to an API server. Every request has a deadline and bounded retries, and no
//! message leaves here with a Secret's value in it.

mod api;
mod auth;
mod cache;
mod config;
mod error;
pub mod key_files;
mod lease;
pub mod net;
mod retry;

pub use api::{
    client::{Cluster, Settings},
    depth::{MAX_DEPTH, is_too_deep},
    query::{Detail, Query},
    stream::{StreamRequest, Upgraded},
    write::Propagation,
};
pub use cache::{
    Cache, Seen,
    change::Change,
    patience::Patience,
    reflector::Reflector,
    shared::{SharedReads, Subscription},
    store::is_after,
};
pub use config::{
    KubeconfigContexts, find_config, in_pod, kubeconfig::Kubeconfig, select::ConnectError,
};
pub use error::{ApiError, Cause};
pub use lease::{
    LeaderState, Lease,
    fence::Fence,
    run::{LeaseError, RunLease},
};
pub use retry::{Backoff, poll_until, retry_on_conflict, retry_transient, retry_until_ok};
