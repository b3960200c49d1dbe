//! All that talks to an API server. Every request has a deadline and bounded retries, and no
//! message leaves here with a Secret's value in it.

mod cache;
mod connect;
mod depth;
mod discovery;
mod error;
mod lease;
mod query;
mod read;
mod reflector;
mod retry;
mod throttle;
mod transport;
mod write;

use std::{collections::HashSet, sync::Arc, time::Duration};

pub use cache::{Cache, Seen};
pub use connect::{ConnectError, in_pod, kubeconfig};
pub use depth::{MAX_DEPTH, is_too_deep};
pub use error::{ApiError, Cause, root_cause};
pub use lease::{Fence, LeaderState, Lease};
use parking_lot::Mutex;
pub use query::{Detail, Query};
pub use reflector::{Change, Reflector};
pub use retry::{Backoff, poll_until, retry_on_conflict, retry_transient};
use serde_json::Value;
pub use write::Propagation;

use crate::object::{fields::MANAGER, secret::Redactor};

/// A handle on one API server. Clones share its connections and its bound on concurrency.
#[derive(Clone)]
pub struct Cluster {
    connection: Arc<Connection>,
    redactor: Option<Arc<Redactor>>,
    fence: Option<Fence>,
    manager: Arc<str>,
    dry_run: bool,
    unqueued: bool,
}

struct Connection {
    config: kube::Config,
    client: Mutex<kube::Client>,
    throttle: throttle::Throttle,
    timeout: Duration,
    on_request: RequestObserver,
    warned: Mutex<HashSet<String>>,
}

#[derive(Clone)]
pub struct Settings {
    pub concurrency: usize,
    /// The bound on one request, its retries included.
    pub timeout: Duration,
    pub on_request: RequestObserver,
}

/// Called after each attempt at a request, with its verb and the status code, if there was an answer.
pub type RequestObserver = Arc<dyn Fn(&str, Option<u16>) + Send + Sync>;

impl Cluster {
    pub fn new(mut config: kube::Config, settings: &Settings) -> Result<Self, ConnectError> {
        config.default_retry = false;
        let connection = Connection {
            client: Mutex::new(
                connect::client(&config)
                    .map_err(|error| ConnectError::Client(error::chain(&error)))?,
            ),
            config,
            throttle: throttle::Throttle::new(settings.concurrency),
            timeout: settings.timeout,
            on_request: settings.on_request.clone(),
            warned: Mutex::default(),
        };
        Ok(Self {
            connection: Arc::new(connection),
            redactor: None,
            fence: None,
            manager: MANAGER.into(),
            dry_run: false,
            unqueued: false,
        })
    }

    /// For a kubeconfig that has been checked. It may run a plugin, which must not stall other work.
    pub async fn from_kubeconfig(
        kubeconfig: kube::config::Kubeconfig,
        settings: &Settings,
    ) -> Result<Self, ConnectError> {
        let failed = |error: &dyn std::error::Error| ConnectError::Client(error::chain(error));
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
            .await
            .map_err(|error| failed(&error))?;
        let settings = settings.clone();
        tokio::task::spawn_blocking(move || Self::new(config, &settings))
            .await
            .map_err(|error| failed(&error))?
    }

    /// The API server's URL, without credentials.
    pub fn server(&self) -> String {
        connect::display_url(&self.connection.config.cluster_url)
    }

    pub fn concurrency(&self) -> usize {
        self.connection.throttle.ceiling()
    }

    /// A handle whose writes the server checks but does not store.
    pub fn dry_run(&self) -> Self {
        Self {
            dry_run: true,
            ..self.clone()
        }
    }

    /// A handle that writes as another field manager.
    pub fn managed_by(&self, manager: &str) -> Self {
        Self {
            manager: manager.into(),
            ..self.clone()
        }
    }

    /// A handle that writes only while the fence is open.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self {
            fence: Some(fence),
            ..self.clone()
        }
    }

    pub fn may_write(&self) -> bool {
        self.fence.as_ref().is_none_or(Fence::is_open)
    }

    /// A handle whose requests do not queue behind the others, and are tried once.
    pub fn unqueued(&self) -> Self {
        Self {
            unqueued: true,
            ..self.clone()
        }
    }

    /// A handle that keeps the values of this object, if it is a Secret, out of errors and warnings.
    pub fn redacting(&self, object: &Value) -> Self {
        if object["kind"] != "Secret" {
            return self.clone();
        }
        let mut redactor = self.redactor.as_deref().cloned().unwrap_or_default();
        redactor.learn(object);
        Self {
            redactor: Some(Arc::new(redactor)),
            ..self.clone()
        }
    }

    fn scrub(&self, text: String) -> String {
        match &self.redactor {
            Some(redactor) => redactor.scrub(&text),
            None => text,
        }
    }
}
