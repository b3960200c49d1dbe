//! Moves the test program into network, mount, PID, UTS and IPC namespaces of its own, which `config/init.sh` prepares.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use super::super::tools;

const INIT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/harness/node/config/init.sh"
);

/// The address that `init.sh` gives the node, which both tests and pods can reach.
pub const NODE_ADDRESS: &str = "198.18.0.1";

/// The Service addresses that `init.sh` adds a route for.
pub const SERVICE_RANGE: &str = "198.19.0.0/16";

/// The first of those, at which pods reach the API server.
pub const KUBERNETES_SERVICE: &str = "198.19.0.1";

/// Whether this program runs in the namespaces.
pub fn entered() -> bool {
    let Some(prepared) = env::var_os("SYNC_TEST_NODE_NETWORK") else {
        return false;
    };
    fs::read_link("/proc/self/ns/net").is_ok_and(|current| current == prepared)
}

/// Returns at once inside the namespaces. Outside, it replaces this program with a new run of itself inside them, with
/// the same arguments, because a process with threads cannot change its namespaces.
pub fn enter() {
    if entered() {
        return;
    }
    assert!(
        rustix::process::geteuid().is_root(),
        "a real node needs root; see docs/testing.md"
    );
    // Nothing can be downloaded inside.
    for name in tools::ALL {
        tools::path(name);
    }
    // unshare ignores SIGTERM. The shell does not, and its death kills unshare, whose death kills the first process.
    let error = Command::new("sh")
        .args(["-c", r#"setpriv --pdeathsig KILL "$@"; exit"#, "sh"])
        .args(["unshare", "--net", "--mount", "--pid", "--uts", "--ipc"])
        .args(["--fork", "--kill-child", "--mount-proc", "sh", INIT])
        .arg(env::current_exe().unwrap())
        .args(env::args_os().skip(1))
        .exec();
    panic!("cannot start sh: {error}");
}
