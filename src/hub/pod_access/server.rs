//! Accepts the API server's connections to the gateway, and keeps the gateway registered.

use std::{convert::Infallible, io, net::Ipv6Addr, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    front_proxy::{CONFIG_MAP, FrontProxy, SetupError},
    gateway::Gateway,
    registration::{self, Address},
};
use crate::{
    hub::{options::RETRY, state::Hub},
    object::apis,
    runtime::bind,
};

/// How often the API server's authority, our registration and its state are read again.
const REFRESH: Duration = Duration::from_secs(10);
const QUIET_FAILURES: u32 = 2;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds the TLS handshakes in progress: anyone can begin one, and each takes a socket.
const HANDSHAKES: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// `None` until the API server's authority has been read.
type TrustedProxy = Mutex<Option<Arc<FrontProxy>>>;

pub struct PodAccessServer {
    listener: TcpListener,
    address: Address,
    problem: Mutex<Option<String>>,
}

impl PodAccessServer {
    pub async fn listen(address: Address) -> io::Result<Self> {
        let listener = match address.is_loopback() {
            true => TcpListener::bind((&*address.host, address.port)).await?,
            false => bind((Ipv6Addr::UNSPECIFIED, address.port).into()).await?,
        };
        Ok(Self {
            listener,
            address,
            problem: Default::default(),
        })
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// A standby serves nothing, so it has no problem.
    pub(in crate::hub) fn end_term(&self) {
        *self.problem.lock() = None;
    }

    /// For one term as leader. Dropping this ends every stream and tunnel.
    pub(in crate::hub) async fn run(&self, hub: &Arc<Hub>) -> ! {
        let (trusted, term) = (Mutex::default(), watch::Sender::new(()));
        *self.problem.lock() = Some("--pod-access is not registered yet".into());
        let gateway = Gateway {
            hub: hub.clone(),
            term: term.subscribe(),
        };
        tokio::select! {
            never = self.stay_registered(hub, &trusted) => never,
            never = self.accept(gateway, &trusted) => never,
        }
    }

    async fn stay_registered(&self, hub: &Hub, trusted: &TrustedProxy) -> ! {
        let (home, api) = (&hub.options.namespace, apis::config_maps());
        let key = api.key(Some("kube-system"), CONFIG_MAP);
        let host = registration::server_name(home);
        let (mut certificate, mut failures) = (None, 0);
        loop {
            let refresh = async {
                let ours = match &mut certificate {
                    Some(ours) => ours,
                    None => certificate.insert(rcgen::generate_simple_self_signed([host.clone()])?),
                };
                let found = hub.cluster.get(&api, &key).await?.unwrap_or_default();
                *trusted.lock() = Some(FrontProxy::new(&found, ours)?.into());
                registration::register(&hub.cluster, home, &self.address, &ours.cert.pem()).await?;
                Ok::<_, SetupError>(registration::outage(&hub.cluster).await?)
            };
            let problem = refresh
                .await
                .unwrap_or_else(|error| Some(format!("--pod-access cannot be served: {error}")));
            let before = std::mem::replace(&mut *self.problem.lock(), problem.clone());
            // The first failures are not logged, because a new APIService takes a moment to become available.
            let is_news =
                failures == QUIET_FAILURES || (failures > QUIET_FAILURES && problem != before);
            if let Some(problem) = problem.as_ref().filter(|_| is_news) {
                tracing::warn!("{problem}");
            }
            failures = if problem.is_some() { failures + 1 } else { 0 };
            sleep(problem.map_or(REFRESH, |_| RETRY.after(failures))).await;
        }
    }

    async fn accept(&self, gateway: Gateway, trusted: &TrustedProxy) -> ! {
        let (mut connections, handshakes) = (JoinSet::new(), Arc::new(Semaphore::new(HANDSHAKES)));
        loop {
            let (Ok(permit), Ok((socket, _))) = (
                handshakes.clone().acquire_owned().await,
                self.listener.accept().await,
            ) else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if let Some(proxy) = trusted.lock().clone() {
                connections.spawn(serve(socket, permit, proxy, gateway.clone()));
            }
        }
    }
}

async fn serve(
    socket: TcpStream,
    handshake: tokio::sync::OwnedSemaphorePermit,
    proxy: Arc<FrontProxy>,
    gateway: Gateway,
) {
    let _ = socket.set_nodelay(true);
    let Ok(Some(stream)) = timeout(HANDSHAKE_TIMEOUT, proxy.accept(socket)).await else {
        return;
    };
    drop(handshake);
    let service = service_fn(move |request| {
        let (gateway, user) = (gateway.clone(), proxy.user(request.headers()));
        async move { Ok::<_, Infallible>(gateway.answer(&user, request).await) }
    });
    let _ = http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
}
