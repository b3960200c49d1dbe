//! The manifests in `deploy/`, with the printed roles.

use std::fs;

use crate::harness::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

/// The name and the Namespace of the embedded bundle's set.
const EXAMPLE: &str = "syncpod-example";

/// Busybox stands in for the images of the embedded bundle.
fn load_example_images() {
    Image::busybox().load("busybox:1.37");
    Image::busybox()
        .file("/bin/redis-server", "#!/bin/sh\nexec sleep 1d\n")
        .load("redis:7.2-alpine");
}

/// The image has no shell to ask, but the node's processes are visible from the test.
fn user_of_process_with(argument: &str) -> Option<u32> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes.map(|entry| entry.path()).find_map(|process| {
        let command = fs::read_to_string(process.join("cmdline")).ok()?;
        let status = fs::read_to_string(process.join("status")).ok()?;
        let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        let is_it = command.starts_with("/sync\0") && command.contains(argument);
        ids.split_whitespace()
            .next()?
            .parse()
            .ok()
            .filter(|_| is_it)
    })
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn the_shipped_manifests_roll_out_the_embedded_bundle_with_the_printed_roles() {
    let s = Scenario::with_real_pods().in_namespace(EXAMPLE);
    load_example_images();
    let audit = s.plane.audit(&s.plane.service_account(EXAMPLE, "sync"));
    let mut print = sync(&["--print-rbac", "--kubeconfig"]);
    let roles = run(print.arg(s.plane.admin.kubeconfig())).exits(0).stdout;
    let mut kubectl = s.plane.admin.tool("kubectl");
    run_with_input(kubectl.args(["apply", "-f", "-"]), roles).exits(0);

    s.kubectl(&["apply", "-f", DEPLOY]);
    s.kubectl(&["rollout", "status", "deployment/sync", "--timeout=3m"]);

    let web = s.pods("app=web");
    assert_eq!(Vec::from_iter(web.iter().map(LivePod::is_ready)), [true; 2]);
    let (_, page) = web[0].http(8080).get("/");
    assert!(page.contains("Hello from sync"), "{page}");

    let service = s.cluster.get("Service/sync");
    let url = format!("http://{}:8080/ready", service.text("/spec/clusterIP"));
    eventually("the Service leads to /ready", || {
        let fetched = web[0].exec(&format!("wget -O - {url}"));
        fetched.status.success().then_some(()).ok_or(fetched)
    });

    let [pod] = s.ready_pods(SYNC_PODS);
    assert_eq!(pod.restarts(), 0);
    assert_eq!(
        user_of_process_with(&format!("--namespace={EXAMPLE}")),
        Some(65532)
    );
    assert!(audit.written().contains(&"deployments/web".into()));
    let mut refused = audit.writes();
    refused.retain(|write| write.code == 403);
    assert!(refused.is_empty(), "{refused:#?}");
}
