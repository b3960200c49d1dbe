//! What the sets of one process share, and the loop that keeps it up until the stop signal.

use std::{
    cell::RefCell,
    convert::identity,
    future::pending,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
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
    CLEANUP_TIMEOUT, Connector,
    listen::{ListenError, listen},
    server::{self, View},
    stop_signal,
};
use crate::{
    cluster::{Cluster, ConnectError, Lease, Settings},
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
    stop: Rc<Notify>,
    leases: RefCell<Vec<Rc<Lease>>>,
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
            stop: Rc::default(),
            leases: RefCell::default(),
            services,
            new_services: new_services.into(),
        }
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

    pub async fn listen(&self) -> Result<TcpListener, ListenError> {
        self.handle_stop_signal();
        listen(self.options.http_socket).await
    }

    /// Answers HTTP requests from the view until the process stops.
    pub fn serve(&self, listener: TcpListener, view: Arc<dyn View>) {
        let metrics = self.metrics.clone();
        self.start(async move { server::serve(listener, view, metrics).await });
    }

    /// Contends for this Lease until the process stops. `None` without leader election.
    pub fn elect(&self, cluster: &Cluster, key: Key) -> Option<Rc<Lease>> {
        let new = || Rc::new(Lease::new(cluster, key, Lease::DURATION));
        let lease = self.options.elects.then(new)?;
        self.leases.borrow_mut().push(lease.clone());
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
        for lease in self.leases.take() {
            let _ = timeout(CLEANUP_TIMEOUT, lease.release()).await;
        }
    }
}
