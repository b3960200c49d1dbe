//! The handle that every request goes through. Other files of this module add the requests to it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures::future::{BoxFuture, Shared};
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::Value;

use super::{own_queue::OwnQueue, throttle::Throttle};
use crate::{
    cluster::{
        ApiError, ConnectError, Fence, Kubeconfig,
        auth::Authenticator,
        cache::{sentinel::Sentinel, stores::Stores},
        config::{
            FoundConfig,
            follow::Follower,
            select::{KubeconfigOrigin, RestConfig},
        },
        lease::write_lock::{Access, WriteLock},
        net::{Budget, Pool},
    },
    object::{Key, Kind, Object, fields::MANAGER, secret::Redactor},
};

/// Each answer or watch event may take this much memory. etcd stores no object over 1.5 MiB by default.
const ANSWER_BYTES: usize = 4 << 20;
/// What all answers of one server may take beyond that, together.
const SHARED_ANSWER_BYTES: usize = 64 << 20;
/// The bound on all pages of one list...
const LIST_BYTES: u64 = 8 << 30;
/// ...and on those of a hub's member, which shares its process with other members.
const MEMBER_LIST_BYTES: u64 = 256 << 20;

/// A handle on one API server. Clones share its connections and its bound on concurrency.
#[derive(Clone)]
pub struct Cluster {
    pub(in crate::cluster) connection: Arc<Connection>,
    redactor: Option<Arc<Redactor>>,
    pub(in crate::cluster) advice_on_rights: Option<Arc<AdviceOnRights>>,
    /// The user that requests are made as, in place of our own.
    pub(in crate::cluster) account: Option<Arc<str>>,
    fence: Option<Fence>,
    pub(in crate::cluster) lock: Option<WriteLock>,
    pub(in crate::cluster) manager: Arc<str>,
    pub(in crate::cluster) dry_run: bool,
    pub(in crate::cluster) shows_warnings: bool,
    pub(in crate::cluster) unqueued: bool,
    /// A queue apart from the connection's: for the lists of one kind, or for one set of a platform.
    pub(in crate::cluster) own_queue: Option<Arc<OwnQueue>>,
    pub(super) prefetch: Option<Prefetch>,
}

pub(super) type PrefetchedAnswer = Shared<BoxFuture<'static, Result<Option<Bytes>, ApiError>>>;

/// The answers to reads that were sent before the pass began.
#[derive(Clone, Default)]
pub(super) struct Prefetch {
    /// By URL and `Accept` header.
    pub answers: Arc<Mutex<HashMap<(String, &'static str), PrefetchedAnswer>>>,
    /// Whether this handle's reads add answers, and do not use them up.
    pub adds: bool,
}

/// What all handles on one server share.
pub(in crate::cluster) struct Connection {
    /// The server's URL, which each request's path is appended to.
    pub(in crate::cluster) base_url: String,
    context: Option<String>,
    pub(in crate::cluster) headers: HeaderMap,
    pub(in crate::cluster) authenticator: Arc<Authenticator>,
    pub(in crate::cluster) pool: Arc<Pool>,
    pub(super) client: OnceLock<kube::Client>,
    /// `None` for a kubeconfig that is not in files.
    pub(in crate::cluster) follower: Option<Mutex<Follower>>,
    pub(in crate::cluster) budget: Budget,
    pub(in crate::cluster) list_bytes: u64,
    pub(in crate::cluster) sentinel: Sentinel,
    pub(in crate::cluster) throttle: Throttle,
    pub(in crate::cluster) kind_queues: Mutex<HashMap<Kind, Arc<OwnQueue>>>,
    pub(in crate::cluster) stores: Stores,
    pub(in crate::cluster) timeout: Duration,
    pub(in crate::cluster) interval: Duration,
    pub(in crate::cluster) on_request: RequestObserver,
    pub(in crate::cluster) warned: Mutex<HashSet<String>>,
}

#[derive(Clone)]
pub struct Settings {
    pub concurrency: usize,
    /// The bound on one request, its retries included.
    pub timeout: Duration,
    /// Between the lists that check the watches, or stand in for one.
    pub interval: Duration,
    pub on_request: RequestObserver,
}

/// Words the advice on a missing right, given a ServiceAccount's Namespace and name.
type AdviceOnRights = dyn Fn(&str, &str) -> String + Send + Sync;

/// Called after each attempt at a request, with its verb and the status code, if there was an answer.
pub type RequestObserver = Arc<dyn Fn(&str, Option<u16>) + Send + Sync>;

impl Cluster {
    /// Gets the first credentials, which may run an exec plugin. It sends the server nothing yet.
    pub async fn new(found: FoundConfig, settings: &Settings) -> Result<Self, ConnectError> {
        Self::start(found.config, Some(found.follower), LIST_BYTES, settings).await
    }

    async fn start(
        config: RestConfig,
        follower: Option<Follower>,
        list_bytes: u64,
        settings: &Settings,
    ) -> Result<Self, ConnectError> {
        let authenticator = Authenticator::start(config.source)
            .await
            .map_err(|error| config.origin.error(error))?;
        let connection = Connection {
            base_url: config.endpoint.url.to_string(),
            context: config.context,
            headers: config.headers,
            authenticator,
            pool: Pool::new(config.endpoint),
            client: OnceLock::new(),
            follower: follower.map(Mutex::new),
            budget: Budget::new(ANSWER_BYTES, SHARED_ANSWER_BYTES),
            list_bytes,
            sentinel: Sentinel::default(),
            throttle: Throttle::new(settings.concurrency),
            kind_queues: Mutex::default(),
            stores: Stores::default(),
            timeout: settings.timeout,
            interval: settings.interval,
            on_request: settings.on_request.clone(),
            warned: Mutex::default(),
        };
        Ok(Self {
            connection: Arc::new(connection),
            redactor: None,
            advice_on_rights: None,
            account: None,
            fence: None,
            lock: None,
            manager: MANAGER.into(),
            dry_run: false,
            shows_warnings: true,
            unqueued: false,
            own_queue: None,
            prefetch: None,
        })
    }

    /// For a kubeconfig that the caller has vetted.
    pub async fn from_kubeconfig(
        kubeconfig: Kubeconfig,
        settings: &Settings,
    ) -> Result<Self, ConnectError> {
        let config = RestConfig::select(&kubeconfig, None, KubeconfigOrigin::Memory)?;
        Self::start(config, None, MEMBER_LIST_BYTES, settings).await
    }

    /// The API server's URL, without credentials.
    pub fn server(&self) -> String {
        self.connection.base_url.clone()
    }

    /// The kubeconfig's context, or else the server.
    pub fn name(&self) -> String {
        let context = self.connection.context.clone();
        context.unwrap_or_else(|| self.server())
    }

    pub fn concurrency(&self) -> usize {
        self.connection.throttle.ceiling
    }

    /// A handle whose writes the server checks but does not store.
    pub fn dry_run(&self) -> Self {
        Self {
            dry_run: true,
            ..self.clone()
        }
    }

    /// A handle that drops the server's warnings. They may quote the live object, which cannot be masked unless it was read.
    pub fn without_warnings(&self) -> Self {
        Self {
            shows_warnings: false,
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

    /// A handle whose requests have only the rights of this ServiceAccount.
    pub fn impersonating(&self, account: &Key) -> Self {
        let (namespace, name) = (account.namespace().unwrap_or_default(), account.name());
        Self {
            account: Some(format!("system:serviceaccount:{namespace}:{name}").into()),
            advice_on_rights: None,
            ..self.clone()
        }
    }

    pub fn is_impersonating(&self) -> bool {
        self.account.is_some()
    }

    /// A handle with the process's own rights, for a set's record and history.
    pub fn as_self(&self) -> Self {
        Self {
            account: None,
            ..self.clone()
        }
    }

    /// A handle whose slow requests do not keep those of other handles waiting.
    pub fn with_own_queue(&self) -> Self {
        Self {
            own_queue: Some(OwnQueue::new(self.concurrency()).into()),
            ..self.clone()
        }
    }

    /// A handle that adds this advice to each refusal of a ServiceAccount by RBAC.
    pub fn advising(&self, advice: impl Fn(&str, &str) -> String + Send + Sync + 'static) -> Self {
        Self {
            advice_on_rights: Some(Arc::new(advice)),
            ..self.clone()
        }
    }

    /// Whether this handle's writes depend on leader election.
    pub fn is_fenced(&self) -> bool {
        self.fence.is_some()
    }

    pub(in crate::cluster) fn locked(&self, lock: WriteLock) -> Self {
        Self {
            lock: Some(lock),
            ..self.clone()
        }
    }

    /// Stops using the set's Lease, so that it can be deleted. With `takes_it_first`, it fails if another
    /// process has had the Lease.
    pub async fn stop_locking(&self, takes_it_first: bool) -> Result<(), ApiError> {
        if let Some(lock) = &self.lock {
            if takes_it_first {
                lock.begin_write().await?;
            }
            lock.set(Access::Off);
        }
        Ok(())
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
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

    pub(in crate::cluster) fn queue_of(&self, kind: &Kind) -> Arc<OwnQueue> {
        let new = || Arc::new(OwnQueue::new(self.concurrency().div_ceil(4)));
        let mut kind_queues = self.connection.kind_queues.lock();
        kind_queues.entry(kind.clone()).or_insert_with(new).clone()
    }

    /// A handle whose requests queue, and are throttled, with the lists of this kind only.
    pub(in crate::cluster) fn listing(&self, kind: &Kind) -> Self {
        Self {
            own_queue: Some(self.queue_of(kind)),
            ..self.clone()
        }
    }

    /// A handle that keeps what must not be printed of this object out of errors and warnings.
    pub fn redacting(&self, object: &Value) -> Self {
        self.with_redactor(|redactor| redactor.learn(object))
    }

    /// Like [`Self::redacting`], for a desired object.
    pub fn redacting_desired(&self, object: &Object) -> Self {
        self.with_redactor(|redactor| object.teach(redactor))
    }

    fn with_redactor(&self, teach: impl FnOnce(&mut Redactor)) -> Self {
        let mut redactor = self.redactor.as_deref().cloned().unwrap_or_default();
        teach(&mut redactor);
        Self {
            redactor: Some(Arc::new(redactor)),
            ..self.clone()
        }
    }

    pub(in crate::cluster) fn scrub(&self, text: String) -> String {
        match &self.redactor {
            Some(redactor) => redactor.scrub(&text),
            None => text,
        }
    }
}
