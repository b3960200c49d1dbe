//! Real control planes on loopback, and blocking helpers to drive `sync` against them. The tests, the demo and the
//! benchmark share it; `docs/testing.md` is the guide. A helper that cannot do its job panics and says why.

// Each program that includes this module uses a part of it.
#![allow(dead_code, unused_imports)]

pub mod argo_cd;
pub mod audit;
pub mod charts;
pub mod client;
pub mod daemon;
mod deployed;
pub mod endpoints;
pub mod fleet;
pub mod flux;
pub mod git;
mod git_server;
pub mod history;
pub mod identity;
pub mod keys;
pub mod kubelet;
pub mod manifests;
pub mod manual;
pub mod member;
pub mod mock;
pub mod node;
pub mod openshift;
pub mod operator;
pub mod plane;
pub mod platform;
pub mod pod_access;
pub mod pods;
pub mod port;
pub mod process;
pub mod programs;
pub mod proxy;
pub mod registry;
pub mod registry_front;
pub mod relay;
pub mod report;
pub mod scenario;
mod server;
pub mod sites;
pub mod terminal;
pub mod tls;
pub mod tools;
pub mod tunnel;
pub mod wait;
pub mod watch;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

pub use serde_json::{Value, json};

pub use self::client::Client;
pub use self::daemon::Daemon;
pub use self::deployed::{SYNC_PODS, image_with_programs, secret_commands};
pub use self::fleet::Fleet;
pub use self::git::{GitRepository, GitServer, GitSshServer};
pub use self::history::History;
pub use self::identity::{Identity, rule};
pub use self::keys::{AgeKey, CosignKey};
pub use self::kubelet::Pods;
pub use self::manifests::*;
pub use self::member::{Member, sending};
pub use self::mock::Mock;
pub use self::node::image::{APP_IMAGE, Image, SYNC_IMAGE};
pub use self::node::namespaces::NODE_ADDRESS;
pub use self::operator::Operator;
pub use self::plane::ControlPlane;
pub use self::pods::LivePod;
pub use self::process::{Process, Run, Signal, run, run_with_input, temp_dir};
pub use self::programs::Programs;
pub use self::proxy::{Fault, Proxy};
pub use self::registry::Registry;
pub use self::registry_front::RegistryFront;
pub use self::relay::Relay;
pub use self::report::Report;
pub use self::scenario::Scenario;
pub use self::tunnel::Tunnel;
pub use self::wait::{eventually, eventually_eq, within};

/// Carries the harness's servers and clients, so that its callers need not be `async`.
static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// A background task that ends with its owner.
struct Task(tokio::task::JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The folder of real manifests. Mark its users `#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]`.
pub fn corpus() -> PathBuf {
    std::env::var_os("SYNC_CORPUS")
        .expect("set SYNC_CORPUS to the folder of real manifests")
        .into()
}

/// The program under test: `SYNC_TEST_BINARY`, else the one that Cargo built beside the caller.
pub fn sync_binary() -> PathBuf {
    let chosen = std::env::var_os("SYNC_TEST_BINARY").map(PathBuf::from);
    let built = option_env!("CARGO_BIN_EXE_sync").map(PathBuf::from);
    chosen
        .or(built)
        .unwrap_or_else(|| profile_dir().join("sync"))
}

/// `target/debug` or `target/release`: tests and examples both run from one folder below it.
pub fn profile_dir() -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned()
}

/// `sync ARGS`, knowing of no cluster but one that the arguments name.
pub fn sync(args: &[&str]) -> Command {
    let mut command = process::isolated(sync_binary());
    command.args(args);
    command
}
