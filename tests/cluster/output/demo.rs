//! The demo shows what it promises, and leaves nothing behind.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// The demo, with its files under `scratch`. Each of its servers names that folder in its arguments.
fn demo(scratch: &Path) -> Command {
    let program = profile_dir().join("examples/demo");
    // `cargo test` builds the examples, but not when it is given a filter.
    if !program.exists() {
        let mut build = Command::new(env!("CARGO"));
        build
            .args(["build", "--example", "demo"])
            .args((!cfg!(debug_assertions)).then_some("--release"));
        run(&mut build).exits(0);
    }
    let mut command = Command::new(program);
    command.env("TMPDIR", scratch);
    command
}

fn processes_using(scratch: &Path) -> Vec<String> {
    let listing = run(Command::new("ps").args(["-A", "-ww", "-o", "args="]))
        .exits(0)
        .stdout;
    listing
        .lines()
        .filter(|line| line.contains(scratch.to_str().unwrap()))
        .map(str::to_owned)
        .collect()
}

fn assert_nothing_is_left(scratch: &Path) {
    eventually_eq(
        "the demo's processes are gone",
        || processes_using(scratch),
        [""; 0],
    );
    assert_eq!(scratch.read_dir().unwrap().count(), 0);
}

#[test]
fn the_demo_shows_ready_turning_from_500_to_200_and_a_platforms_bad_release_being_caught() {
    let scratch = temp_dir();

    let run = run(demo(scratch.path()).arg("--once"))
        .exits(0)
        .says("export KUBECONFIG=");

    let answers: Vec<_> = run
        .stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix("GET /ready: "))
        .collect();
    assert_eq!(answers, ["500", "200"], "{run}");
    run.says("3 of 3 sets ready")
        .says("cannot pull image example.test/api:typo")
        .says("failed, rejected")
        .says("The platform's page: http://127.0.0.1:");
    assert_nothing_is_left(scratch.path());
}

#[test]
fn the_demo_stays_up_and_even_when_killed_leaves_nothing_behind() {
    let scratch = temp_dir();
    let mut demo = Process::spawn(&mut demo(scratch.path()));
    eventually("the demo waits for Ctrl-C", || {
        demo.assert_running();
        demo.stdout().contains("Ctrl-C")
    });
    let running = processes_using(scratch.path()).join("\n");
    for program in [
        "/etcd ",
        "/kube-apiserver ",
        "/kube-controller-manager ",
        "/sync ",
    ] {
        assert!(running.contains(program), "no {program} in {running}");
    }

    demo.stop(Signal::KILL);

    assert_nothing_is_left(scratch.path());
}

#[test]
fn the_bind_demo_shows_a_status_and_a_secret_coming_back() {
    let scratch = temp_dir();

    let run = run(demo(scratch.path()).args(["--bind", "--once"]))
        .exits(0)
        .says("acme is ready");

    let is_back = |line: &str| {
        line.split_whitespace()
            .eq(["shop", "orders", "Ready", "orders-connection"])
    };
    assert!(run.stdout.lines().any(is_back), "{run}");
    assert_nothing_is_left(scratch.path());
}

#[test]
fn the_fleet_demo_shows_a_deployment_becoming_ready_twice_and_a_member_going_stale() {
    let scratch = temp_dir();

    let run = run(demo(scratch.path()).args(["--fleet", "--once"]))
        .exits(0)
        .says("Ready (stale)");

    let counts: Vec<_> = run
        .stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Deployment/web: "))
        .collect();
    assert_eq!(
        counts,
        ["ready on 0 of 2", "ready on 2 of 2", "ready on 1 of 2"],
        "{run}"
    );
    assert_nothing_is_left(scratch.path());
}
