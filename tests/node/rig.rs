//! The harness of the real node.

use std::fs;
use std::process::Command;

use crate::harness::*;

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn the_cluster_has_no_route_to_the_outside_and_cannot_change_the_kernel() {
    ControlPlane::with_real_node();

    let routes = run(Command::new("ip").arg("route")).exits(0).stdout;
    assert!(routes.contains(NODE_ADDRESS), "{routes}");
    let is_internal = |route: &str| route.starts_with("198.18.") || route.starts_with("198.19.");
    assert!(routes.lines().all(is_internal), "{routes}");

    for path in ["/proc/sys/vm/swappiness", "/sys/fs/cgroup"] {
        let flags = rustix::fs::statvfs(path).unwrap().f_flag;
        assert!(
            flags.contains(rustix::fs::StatVfsMountFlags::RDONLY),
            "{path}"
        );
    }
    let first_process = fs::read_to_string("/proc/1/cmdline").unwrap();
    assert!(first_process.contains("init.sh"), "{first_process}");
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_job_runs_a_local_program_that_reaches_a_second_control_plane() {
    let s = Scenario::with_real_pods();
    let other = Scenario::on(&ControlPlane::bare());
    other.cluster.create(config_map("far-away", "1"));
    let audit = other.audit();
    let image = format!("{}:1", s.unique("kubectl"));
    Image::empty()
        .program("/kubectl", tools::path("kubectl"))
        .file("/kubeconfig", other.identity.kubeconfig_json().to_string())
        .entrypoint(&["/kubectl", "--kubeconfig=/kubeconfig"])
        .load(&image);

    s.cluster
        .create(job("list").with(&format!("{CONTAINER}/image"), image).with(
            &format!("{CONTAINER}/args"),
            ["get", "configmaps", "--namespace", &other.namespace],
        ));

    let pod = eventually("the Job has a pod", || s.pods("job-name=list").pop());
    pod.wait_for_log("far-away");
    let requests = audit.requests();
    assert!(requests.iter().any(|entry| entry.resource == "configmaps"));
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn helm_waits_for_a_hook_that_runs_in_a_container() {
    let s = Scenario::with_real_pods();
    let hook = job("hook")
        .running("echo hooked")
        .annotated("helm.sh/hook", "pre-install");
    s.write("Chart.yaml", "{apiVersion: v2, name: test, version: 1.0.0}")
        .write("templates/hook.yaml", hook.to_string());

    let mut helm = s.identity.tool("helm");
    helm.args(["install", "test", "--namespace", &s.namespace]);
    run(helm.arg(s.folder())).exits(0);

    assert_eq!(s.pods("job-name=hook")[0].log(), "hooked\n");
}
