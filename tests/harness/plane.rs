//! A real etcd and kube-apiserver on loopback, with or without the controllers and a node.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::audit::{Audit, Log};
use super::identity::Grant;
use super::kubelet::Kubelet;
use super::node::Node;
use super::node::namespaces::{self, KUBERNETES_SERVICE, NODE_ADDRESS, SERVICE_RANGE};
use super::port::Port;
use super::process::isolated;
use super::tls::{Authority, http_client};
use super::tools::Toolbox;
use super::{
    Client, Identity, Manifest, Process, RUNTIME, Signal, eventually, run, service_account,
    temp_dir, tools,
};

/// The user behind [`ControlPlane::cluster`] and the controllers, which the audit log leaves out.
const ADMIN: &str = "admin";

/// The server reads its tokens once, so the users that [`ControlPlane::new_user`] hands out are listed in advance.
const USERS: usize = 2000;

/// Clones share one control plane, which stops with the last of them.
#[derive(Clone)]
pub struct ControlPlane {
    pub admin: Identity,
    pub cluster: Client,
    controllers: Option<Arc<(PodRunner, Process)>>,
    servers: Arc<Servers>,
}

enum PodRunner {
    StandIn(Kubelet),
    Real(Node),
}

impl ControlPlane {
    /// The one that all tests of a binary share, with controllers. Leave its servers and global state alone.
    pub fn shared() -> Self {
        static SHARED: LazyLock<ControlPlane> = LazyLock::new(ControlPlane::with_controllers);
        SHARED.clone()
    }

    /// A new API server alone: no pod is made, no garbage is collected and no Namespace finishes terminating.
    pub fn bare() -> Self {
        Self::bare_from(Toolbox::from_env())
    }

    /// The same with the API server of this Kubernetes version, whichever the other tests use.
    pub fn of_version(version: &str) -> Self {
        Self::bare_from(Toolbox {
            kubernetes: Some(version.into()),
            ..Toolbox::from_env()
        })
    }

    fn bare_from(toolbox: Toolbox) -> Self {
        let servers = Arc::new(Servers::start(toolbox));
        let admin = servers.identity(ADMIN);
        let plane = Self {
            cluster: Client::new(&admin),
            admin,
            controllers: None,
            servers,
        };
        plane.start_api_server();
        plane
    }

    /// A new API server with kube-controller-manager, a Node and a stand-in kubelet.
    pub fn with_controllers() -> Self {
        Self::with_pod_runner(|plane| PodRunner::StandIn(Kubelet::start(&plane.cluster)))
    }

    /// The one-node cluster with real pods that all tests of a binary share. The first call starts the binary again,
    /// in namespaces of its own, so call it first in a test, and only in `tests/node`.
    pub fn with_real_node() -> Self {
        static SHARED: LazyLock<ControlPlane> = LazyLock::new(|| {
            namespaces::enter();
            ControlPlane::with_pod_runner(|plane| PodRunner::Real(Node::start(&plane.admin)))
        });
        SHARED.clone()
    }

    fn with_pod_runner(start: impl FnOnce(&Self) -> PodRunner) -> Self {
        let plane = Self::bare();
        let mut manager = Process::spawn(&mut plane.servers.controller_manager(&plane.admin));
        let runner = start(&plane);
        eventually("kube-controller-manager is at work", || {
            manager.assert_running();
            plane.cluster.exists("ServiceAccount/default")
        });
        Self {
            controllers: Some(Arc::new((runner, manager))),
            ..plane
        }
    }

    pub fn kubelet(&self) -> &Kubelet {
        match self.controllers.as_deref() {
            Some((PodRunner::StandIn(kubelet), _)) => kubelet,
            _ => panic!("this control plane has no stand-in kubelet"),
        }
    }

    pub fn has_real_node(&self) -> bool {
        matches!(self.controllers.as_deref(), Some((PodRunner::Real(_), _)))
    }

    /// An administrator whose name nobody else has, so that the audit log tells its requests apart.
    pub fn new_user(&self) -> Identity {
        let number = self.servers.users.fetch_add(1, Ordering::Relaxed);
        assert!(number < USERS, "this control plane has run out of users");
        self.servers.identity(&format!("user-{number}"))
    }

    /// Logs in as a ServiceAccount, creating it if need be. It has only the rights that it is granted.
    pub fn service_account(&self, namespace: &str, name: &str) -> Identity {
        let account = service_account(name).in_namespace(namespace);
        if !self.cluster.exists(&account.key()) {
            self.cluster.create(account);
        }
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let issued = self
            .cluster
            .request(
                "POST",
                &path,
                &json!({"spec": {"expirationSeconds": 86400}}),
            )
            .unwrap();
        let (user, token) = (
            format!("system:serviceaccount:{namespace}:{name}"),
            issued.text("/status/token"),
        );
        Identity::new(
            user,
            token.into(),
            self.admin.server.clone(),
            self.admin.ca_pem.clone(),
        )
    }

    /// Gives rights in one Namespace, or everywhere.
    pub fn grant(&self, identity: &Identity, namespace: Option<&str>, rules: &[Value]) -> Grant {
        Grant::new(&self.cluster, &identity.user, namespace, rules)
    }

    /// Signs the server's certificate, and the client certificates that the server accepts.
    pub fn authority(&self) -> &Authority {
        &self.servers.authority
    }

    /// Signs the certificate with which the server calls aggregated APIs.
    pub fn front_proxy_authority(&self) -> &Authority {
        &self.servers.front_proxy_authority
    }

    /// Restarts the server without aggregator routing, so that it follows an ExternalName.
    pub fn route_to_services(&self) {
        self.servers
            .routes_to_endpoints
            .store(false, Ordering::Relaxed);
        self.restart_api_server();
    }

    pub fn audit(&self, identity: &Identity) -> Audit {
        assert_ne!(
            identity.user, ADMIN,
            "the audit log leaves this user out; take one from new_user()"
        );
        Audit::from_now(&self.servers.audit, &identity.user)
    }

    /// Stores a value in this control plane's etcd, through etcd's JSON gateway.
    pub fn put_in_etcd(&self, key: &str, value: &str) {
        let port = self.servers.etcd_ports[0].number;
        let entry =
            json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)});
        let request = http_client(None).post(format!("http://127.0.0.1:{port}/v3/kv/put"));
        let answer = RUNTIME.block_on(async { request.body(entry.to_string()).send().await });
        answer.unwrap().error_for_status().unwrap();
    }

    /// Saves a snapshot of etcd, as a backup does.
    pub fn snapshot_etcd(&self) -> TempDir {
        let snapshot = temp_dir();
        let port = self.servers.etcd_ports[0].number;
        let endpoint = format!("--endpoints=http://127.0.0.1:{port}");
        let mut save = etcdctl(&[&endpoint, "snapshot", "save"]);
        run(save.arg(snapshot.path().join("db"))).exits(0);
        snapshot
    }

    /// The documented way: the API server is down meanwhile.
    pub fn restore(&self, snapshot: &TempDir) {
        self.stop_api_server();
        self.restore_etcd(snapshot);
        self.start_api_server();
    }

    /// Replaces etcd with one restored from the snapshot. An API server that is running stays so, with its caches.
    pub fn restore_etcd(&self, snapshot: &TempDir) {
        let Servers {
            dir, etcd_ports, ..
        } = &*self.servers;
        let data = dir.path().join(format!("etcd-{:x}", fastrand::u64(..)));
        let peer = format!("http://127.0.0.1:{}", etcd_ports[1].number);
        let mut restore = etcdctl(&["snapshot", "restore", "--name=default"]);
        restore.arg(format!("--initial-cluster=default={peer}"));
        restore.arg(format!("--initial-advertise-peer-urls={peer}"));
        restore.arg("--data-dir").arg(&data);
        run(restore.arg(snapshot.path().join("db"))).exits(0);

        let mut process = self.servers.etcd.lock();
        process.signal(Signal::KILL);
        eventually("etcd has ended", || !process.is_running());
        *process = Process::spawn(&mut etcd(data, etcd_ports));
        if self.servers.api_server.lock().is_some() {
            eventually("kube-apiserver reads from etcd", || {
                process.assert_running();
                self.cluster
                    .request("GET", "/api/v1/namespaces/default", &Value::Null)
            });
        }
    }

    /// Kills the API server. Its data and its address stay.
    pub fn stop_api_server(&self) {
        self.servers.stop_api_server();
    }

    pub fn start_api_server(&self) {
        let mut server = Process::spawn(&mut self.servers.api_server());
        eventually("kube-apiserver is ready", || {
            self.servers.etcd.lock().assert_running();
            server.assert_running();
            [
                "/readyz",
                "/api/v1/namespaces/default",
                "/api/v1/namespaces/kube-system",
            ]
            .into_iter()
            .try_for_each(|path| self.cluster.request("GET", path, &Value::Null).map(drop))
        });
        *self.servers.api_server.lock() = Some(server);
    }

    pub fn restart_api_server(&self) {
        self.stop_api_server();
        self.start_api_server();
    }

    /// Freezes the API server: connections stay open and nothing is answered.
    pub fn pause_api_server(&self) {
        self.signal_api_server(Signal::STOP);
    }

    pub fn resume_api_server(&self) {
        self.signal_api_server(Signal::CONT);
    }

    fn signal_api_server(&self, signal: Signal) {
        self.servers
            .api_server
            .lock()
            .as_ref()
            .expect("the API server is stopped")
            .signal(signal);
    }
}

struct Servers {
    /// Finds the API server.
    toolbox: Toolbox,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Process>,
    api_port: Port,
    etcd_ports: [Port; 2],
    authority: Authority,
    front_proxy_authority: Authority,
    routes_to_endpoints: AtomicBool,
    /// Makes the tokens unguessable for other users of this machine.
    secret: u128,
    users: AtomicUsize,
    audit: Arc<Mutex<Log>>,
    dir: TempDir,
}

/// An `Audit` may outlive its cluster.
impl Drop for Servers {
    fn drop(&mut self) {
        self.stop_api_server();
    }
}

impl Servers {
    fn stop_api_server(&self) {
        self.api_server.lock().take();
        self.audit.lock().abandon_unanswered();
    }

    fn start(toolbox: Toolbox) -> Self {
        let (dir, authority, etcd_ports) = (
            temp_dir(),
            Authority::generate(),
            [Port::reserve(), Port::reserve()],
        );
        let servers = Self {
            toolbox,
            api_server: Mutex::new(None),
            etcd: Mutex::new(Process::spawn(&mut etcd(
                dir.path().join("etcd"),
                &etcd_ports,
            ))),
            api_port: Port::reserve(),
            etcd_ports,
            authority,
            front_proxy_authority: Authority::generate(),
            routes_to_endpoints: true.into(),
            secret: fastrand::u128(..),
            users: AtomicUsize::new(0),
            audit: Log::create(&dir.path().join("audit.log")),
            dir,
        };
        servers.write_files(&servers.authority);
        servers
    }

    fn token(&self, user: &str) -> String {
        format!("{user}-{:x}", self.secret)
    }

    fn identity(&self, user: &str) -> Identity {
        let server = format!("https://{}:{}", api_address(), self.api_port.number);
        Identity::new(
            user.into(),
            self.token(user),
            server,
            Some(self.authority.pem()),
        )
    }

    fn write_files(&self, authority: &Authority) {
        let (certificate, key) =
            authority.issue(&["kubernetes.default.svc", NODE_ADDRESS, KUBERNETES_SERVICE]);
        let signing_key = rcgen::KeyPair::generate().unwrap();
        let users = (0..USERS)
            .map(|number| format!("user-{number}"))
            .chain([ADMIN.to_owned()]);
        let tokens = users
            .map(|user| format!("{},{user},{user},system:masters\n", self.token(&user)))
            .collect();
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [
            {"level": "None", "users": [ADMIN, "system:apiserver"]},
            {"level": "Metadata"},
        ]});
        let proxy_key = rcgen::KeyPair::generate().unwrap();
        for (name, content) in [
            ("proxy-ca.crt", self.front_proxy_authority.pem()),
            (
                "proxy.crt",
                self.front_proxy_authority
                    .issue_to_user("front-proxy", &proxy_key, 3),
            ),
            ("proxy.key", proxy_key.serialize_pem()),
            ("ca.crt", authority.pem()),
            ("tls.crt", certificate.pem()),
            ("tls.key", key.serialize_pem()),
            ("accounts.key", signing_key.serialize_pem()),
            ("accounts.pub", signing_key.public_key_pem()),
            ("tokens.csv", tokens),
            ("audit-policy.json", policy.to_string()),
        ] {
            fs::write(self.dir.path().join(name), content).unwrap();
        }
    }

    fn api_server(&self) -> Command {
        let mut command = isolated(self.toolbox.path("kube-apiserver"));
        command.current_dir(&self.dir);
        command.arg(format!("--secure-port={}", self.api_port.number));
        command.arg(format!(
            "--etcd-servers=http://127.0.0.1:{}",
            self.etcd_ports[0].number
        ));
        command.arg(format!(
            "--audit-log-path={}/audit.log",
            self.dir.path().display()
        ));
        command.args(["--bind-address", api_address()]);
        command.args(["--advertise-address", api_address()]);
        if namespaces::entered() {
            command.args(["--service-cluster-ip-range", SERVICE_RANGE]);
            command.arg("--kubelet-preferred-address-types=InternalIP");
        } else {
            // With this range and aggregator routing, the webhooks and APIServices of real bundles are never dialled
            // off this machine.
            command.arg("--service-cluster-ip-range=127.96.0.0/16");
            command.arg("--endpoint-reconciler-type=none");
        }
        command.arg(format!(
            "--enable-aggregator-routing={}",
            self.routes_to_endpoints.load(Ordering::Relaxed)
        ));
        let policies = self.toolbox.policy_api_version();
        if policies.ends_with("beta1") {
            command.arg("--feature-gates=ValidatingAdmissionPolicy=true");
            command.arg(format!("--runtime-config={policies}"));
        }
        command.args([
            "--requestheader-client-ca-file=proxy-ca.crt",
            "--requestheader-allowed-names=front-proxy",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--proxy-client-cert-file=proxy.crt",
            "--proxy-client-key-file=proxy.key",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-maxsize=100000",
        ]);
        command
    }

    fn controller_manager(&self, admin: &Identity) -> Command {
        let mut command = isolated(tools::path("kube-controller-manager"));
        command
            .current_dir(&self.dir)
            .arg("--kubeconfig")
            .arg(admin.kubeconfig())
            .args([
                // This controller would taint the Node: the stand-in kubelet sends no heartbeats, and on a busy
                // machine the real one is late with them.
                "--controllers=*,-nodelifecycle",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=500",
                "--kube-api-burst=500",
                "--root-ca-file=ca.crt",
                "--service-account-private-key-file=accounts.key",
                "--flex-volume-plugin-dir=volume-plugins",
            ]);
        command
    }
}

/// In the real node's namespaces every API server listens where pods can reach it.
fn api_address() -> &'static str {
    if namespaces::entered() {
        NODE_ADDRESS
    } else {
        "127.0.0.1"
    }
}

fn etcd(data: PathBuf, ports: &[Port; 2]) -> Command {
    let [client, peer] = ports
        .each_ref()
        .map(|port| format!("http://127.0.0.1:{}", port.number));
    let mut command = isolated(tools::path("etcd"));
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command.arg("--data-dir").arg(data).arg("--unsafe-no-fsync");
    command.args([
        "--listen-client-urls",
        &client,
        "--advertise-client-urls",
        &client,
    ]);
    command.args([
        "--listen-peer-urls",
        &peer,
        "--initial-advertise-peer-urls",
        &peer,
    ]);
    command.args(["--initial-cluster", &format!("default={peer}")]);
    command
}

fn etcdctl(args: &[&str]) -> Command {
    let mut command = isolated(tools::path("etcdctl"));
    command.args(args);
    command
}
