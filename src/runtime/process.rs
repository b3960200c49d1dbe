//! What the sets of one process share, and the loop that keeps it up until the stop signal.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    convert::identity,
    future::pending,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::LocalBoxFuture, stream};
use tokio::{
    net::TcpListener,
    sync::{
        Notify,
        mpsc::{self, UnboundedReceiver, UnboundedSender},
    },
    time::timeout,
};

use super::{
    CLEANUP_TIMEOUT, Connector, PollTrigger,
    listen::{ListenError, listen},
    server::{self, Endpoints, Served},
    stop_signal,
    webhook::{SecretError, Webhook},
};
use crate::{
    cluster::{Cluster, ConnectError, Lease, Settings},
    notify::Notifier,
    object::Key,
    report::Metrics,
};

pub struct ProcessOptions {
    /// Without it, the cluster is found as kubectl finds it.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub concurrency: usize,
    /// The bound on each wait.
    pub timeout: Duration,
    /// Whether the user gave `--timeout`, which then wins over Flux's or Argo CD's default for a set.
    pub has_chosen_timeout: bool,
    /// Between full passes, and between the lists that check the watches.
    pub interval: Duration,
    pub http_socket: SocketAddr,
    /// Whether long-running work writes only while the process keeps a Lease.
    pub elects: bool,
    pub is_pod: bool,
}

impl Default for ProcessOptions {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            context: None,
            concurrency: 32,
            timeout: Duration::from_secs(120),
            has_chosen_timeout: false,
            interval: Duration::from_secs(180),
            http_socket: (Ipv4Addr::LOCALHOST, 0).into(),
            elects: false,
            is_pod: false,
        }
    }
}

type Service = LocalBoxFuture<'static, ()>;

pub struct Process {
    pub options: ProcessOptions,
    pub metrics: Arc<Metrics>,
    pub connector: Connector,
    pub trigger: PollTrigger,
    pub notifier: Notifier,
    webhook: Option<Arc<Webhook>>,
    stop: Rc<Notify>,
    leases: RefCell<BTreeMap<Key, Rc<Lease>>>,
    is_listening: Cell<bool>,
    /// The open port, until the server takes it.
    listener: Cell<Option<TcpListener>>,
    endpoints: OnceCell<Arc<Endpoints>>,
    /// The server and the election are sent here, and [`Self::until_stopped`] runs them.
    services: UnboundedSender<Service>,
    new_services: RefCell<UnboundedReceiver<Service>>,
}

impl Process {
    pub fn new(options: ProcessOptions) -> Self {
        let (services, new_services) = mpsc::unbounded_channel();
        let metrics = Arc::<Metrics>::default();
        let counter = metrics.clone();
        let settings = Settings {
            concurrency: options.concurrency,
            timeout: options.timeout,
            interval: options.interval,
            on_request: Arc::new(move |verb, code| counter.count_request(verb, code)),
        };
        Self {
            connector: Connector::new(
                options.kubeconfig.clone(),
                options.context.clone(),
                settings,
            ),
            options,
            metrics,
            trigger: PollTrigger::default(),
            notifier: Notifier::default(),
            webhook: None,
            stop: Rc::default(),
            leases: RefCell::default(),
            is_listening: Cell::default(),
            listener: Cell::default(),
            endpoints: OnceCell::new(),
            services,
            new_services: new_services.into(),
        }
    }

    /// Adds `POST /reload` to what [`Self::serve`] answers.
    pub fn accept_triggers(&mut self, secret_file: &Path) -> Result<(), SecretError> {
        let (webhook, trigger) = (Arc::new(Webhook::open(secret_file)?), self.trigger.clone());
        self.webhook = Some(webhook.clone());
        self.start(async move { webhook.pass_on(&trigger).await });
        Ok(())
    }

    /// For every connection of this process.
    pub fn settings(&self) -> Settings {
        self.connector.settings.clone()
    }

    /// A handle on the one connection. The first call gets the credentials.
    pub async fn cluster(&self) -> Result<Cluster, ConnectError> {
        self.connector.cluster().await
    }

    /// Until this call a signal simply kills the process, which may be blocked on a pipe and has written nothing.
    pub fn handle_stop_signal(&self) {
        let (signal, stop) = (stop_signal(), self.stop.clone());
        self.start(async move {
            signal.await;
            stop.notify_one();
        });
    }

    /// Opens the port. Later calls do nothing.
    pub async fn listen(&self) -> Result<(), ListenError> {
        if !self.is_listening.get() {
            self.handle_stop_signal();
            let listener = listen(self.options.http_socket).await?;
            self.listener.set(Some(listener));
            self.is_listening.set(true);
        }
        Ok(())
    }

    /// Answers on the port of [`Self::listen`], until the process stops or serves something else.
    pub fn serve(&self, served: Served) {
        let new = || Arc::new(Endpoints::new(served.clone(), self.metrics.clone()));
        let endpoints = self.endpoints.get_or_init(new).clone();
        endpoints.switch_to(served);
        if let Some(listener) = self.listener.take() {
            let webhook = self.webhook.clone();
            self.start(async move { server::serve(listener, endpoints, webhook).await });
        }
    }

    /// Contends for this Lease until the process stops; one key always gives the same Lease. `None`
    /// without leader election.
    pub fn elect(&self, cluster: &Cluster, key: Key) -> Option<Rc<Lease>> {
        if let Some(lease) = self.leases.borrow().get(&key) {
            return Some(lease.clone());
        }
        let new = || Rc::new(Lease::new(cluster, key.clone(), Lease::DURATION));
        let lease = self.options.elects.then(new)?;
        self.leases.borrow_mut().insert(key, lease.clone());
        if let Some(webhook) = &self.webhook {
            webhook.follow_election(lease.leader_state());
        }
        let (kept, mut states) = (lease.clone(), lease.leader_state());
        self.start(async move { kept.keep().await });
        self.start(async move {
            while states.changed().await.is_ok() {
                tracing::info!("{}", *states.borrow_and_update());
            }
        });
        Some(lease)
    }

    fn start(&self, service: impl Future<Output = ()> + 'static) {
        // The receiver lives as long as the sender.
        let _ = self.services.send(Box::pin(service));
    }

    /// Runs `work` beside the server and the election. `None` if the process is told to stop first.
    pub async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let services = async {
            let new = stream::poll_fn(|task| self.new_services.borrow_mut().poll_recv(task));
            new.for_each_concurrent(None, identity).await;
            pending().await
        };
        tokio::select! {
            biased;
            () = self.stop.notified() => None,
            never = services => never,
            done = Box::pin(work) => Some(done),
        }
    }

    /// Hands the election on before the exit. If the server is slow, a Lease is left to expire.
    pub async fn step_down(&self) {
        for lease in self.leases.take().into_values() {
            if timeout(CLEANUP_TIMEOUT, lease.release()).await.is_err() {
                tracing::warn!("cannot release the Lease in time; it will expire");
            }
        }
    }
}
