//! The cause that is named for a workload which is not ready.

use std::io::Read;

use crate::harness::*;

/// Shows that a one-off run and `sync status` both come to say all of these words.
#[track_caller]
fn both_say(s: &Scenario, words: &[&str]) {
    eventually(&format!("a one-off run says {words:?}"), || {
        let run = s.run(&["--run-once", "--wait", "--timeout", "3s"]).exits(1);
        let says_all = words.iter().all(|it| run.stdout.contains(it));
        says_all.then_some(()).ok_or(run)
    });
    s.wait_for_cause(words);
}

fn hook(name: &str, script: &str) -> Value {
    job(name)
        .running(script)
        .with("/spec/backoffLimit", 0)
        .annotated("helm.sh/hook", "pre-install")
}

fn using(workload: Value, secret: &str) -> Value {
    let source = json!({"secretRef": {"name": secret}});
    workload.with(&format!("{CONTAINER}/envFrom"), [source])
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_suspended_job_is_called_that() {
    let ordinary = job("seed").annotated("syncpod.dev/wait", "true");
    for manifest in [ordinary, hook("seed", "true")] {
        let s = Scenario::with_real_pods();
        s.add(manifest.with("/spec/suspend", true));

        both_say(&s, &["it is suspended"]);
    }
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn the_sidecar_that_keeps_a_hook_from_ending_is_named() {
    let s = Scenario::with_real_pods();
    let mut migrate = hook("migrate", "true");
    let containers = migrate["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap();
    containers.push(
        containers[0]
            .clone()
            .with("/name", "proxy")
            .without("/command"),
    );
    s.add(migrate);

    both_say(
        &s,
        &["has finished its container app, but its container proxy still runs"],
    );
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn the_dead_node_of_a_daemon_sets_pod_is_named() {
    let s = Scenario::with_real_pods();
    let name = s.unique("dead");
    // Its taint for not being ready keeps other tests' pods away.
    let node = s
        .cluster
        .create(object("v1", "Node", &name).labelled("pool", &name));
    let silent = json!({"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."});
    s.cluster.patch_status(
        &node.key(),
        json!({"conditions": [silent], "allocatable": {"pods": "10"}}),
    );
    let agent = daemon_set("agent")
        .with("/spec/template/spec/nodeSelector/pool", &name)
        .with(
            "/spec/template/spec/tolerations",
            [json!({"operator": "Exists"})],
        );
    s.add(agent.clone());
    let of_node = format!("the node {name} is not ready: Kubelet stopped posting");

    both_say(&s, &["has not started", &of_node]);

    s.add(agent.running("sleep 1d"));
    both_say(&s, &["is still terminating", &of_node]);
    s.cluster.delete(&node.key());
    s.kubectl(&["delete", "pods", "--all", "--force"]).exits(0);
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn an_init_container_an_unready_container_and_a_refused_pod_are_named() {
    let s = Scenario::with_real_pods();
    let slow = deployment("slow");
    let init = slow
        .pointer(CONTAINER)
        .unwrap()
        .clone()
        .with("/name", "wait-for-db");
    s.add_all([
        slow.with("/spec/template/spec/initContainers", [init]),
        deployment("deaf").with(&format!("{CONTAINER}/readinessProbe/tcpSocket/port"), 8080),
        stateful_set("db").with("/spec/template/spec/serviceAccountName", "absent"),
    ]);

    both_say(
        &s,
        &[
            "waits for its init container wait-for-db",
            "its container app is not ready",
            "serviceaccount \"absent\" not found",
        ],
    );
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_failed_hooks_log_is_shown_even_if_its_policy_deletes_it() {
    for policy in ["before-hook-creation", "hook-failed"] {
        let s = Scenario::with_real_pods();
        s.cluster.create(secret("login", "open-sesame"));
        let migrate = using(
            hook("migrate", "echo cannot log in with $key; exit 3"),
            "login",
        );
        s.add(migrate.annotated("helm.sh/hook-delete-policy", policy));

        s.run(&["--run-once", "--logs"])
            .exits(1)
            .says("failed with exit code 3")
            .says("  | cannot log in with *** REDACTED ***");

        let again = s.try_sync(&[]).exits(1).says("with --logs");
        assert!(!again.mentions("cannot log in"), "{again}");
    }
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_log_needs_a_terminal_or_the_flag_and_holds_no_old_password() {
    let s = Scenario::with_real_pods();
    let script = "password=${key#*app:}; echo ${password%@*} was refused; exit 3";
    let seed = using(job("seed").running(script), "login")
        .with("/spec/backoffLimit", 0)
        .annotated("syncpod.dev/wait", "true");
    s.add_all([seed, secret("login", "postgres://app:former@db/shop")]);
    s.try_sync(&["--wait"]).exits(1);
    s.add(secret("login", "postgres://app:latter@db/shop"))
        .try_sync(&[]);
    assert_eq!(
        s.cluster.get("Secret/login").text("/data/key"),
        "cG9zdGdyZXM6Ly9hcHA6bGF0dGVyQGRiL3Nob3A="
    );
    let masked = "| *** REDACTED *** was refused";

    for format in ["text", "json"] {
        let piped = s
            .ask(&["status", "-o", format])
            .exits(1)
            .says("exit code 3");
        assert!(!piped.mentions("was refused"), "{piped}");
    }
    s.ask(&["status", "--logs"]).exits(1).says(masked);

    let (mut screen, terminal) = terminal::open();
    let mut command = s.subcommand(&["status"]);
    let mut child = process::supervised(command.stdout(terminal()))
        .spawn()
        .unwrap();
    drop(command);
    let mut shown = String::new();
    // The end of a terminal's output is an error.
    let _ = screen.read_to_string(&mut shown);
    child.wait().unwrap();
    assert!(shown.contains(masked), "{shown}");
}
