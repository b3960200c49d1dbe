//! `--run-once --wait`.

use crate::harness::*;

#[test]
fn the_wait_ends_when_the_pods_run() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    let mut pass = Process::spawn(&mut s.add(deployment("web")).command(&["--run-once", "--wait"]));
    eventually("sync says what it waits for", || {
        pass.stderr().contains("/web is not ready")
    });
    pass.assert_running();

    s.treat_pods("", Pods::Run);

    pass.wait().exits(0).says("1 created");
    s.assert_settled();
}

#[test]
fn a_wait_that_runs_out_gives_each_workloads_reason() {
    let s = Scenario::shared();
    s.treat_pods("pull", Pods::waiting("ImagePullBackOff", "no such image"));
    s.treat_pods("crash", Pods::waiting("CrashLoopBackOff", "back-off 5m0s"));
    s.treat_pods("big", Pods::unschedulable("Insufficient memory"));
    s.treat_pods("slow", Pods::Ignore);
    let slow = deployment("slow").with("/spec/progressDeadlineSeconds", 1);
    let nameless = deployment("nameless").with("/spec/template/spec/serviceAccountName", "absent");
    s.add_all([
        deployment("pull"),
        stateful_set("crash"),
        daemon_set("big"),
        deployment("fine"),
        slow,
        nameless,
    ])
    .sync();
    let reasons = [
        ["big", "pod big-", "Unschedulable: Insufficient memory"],
        [
            "nameless",
            "FailedCreate",
            "serviceaccount \"absent\" not found",
        ],
        [
            "pull",
            "pod pull-",
            "container app: ImagePullBackOff: no such image",
        ],
        ["slow", "0/1", "ProgressDeadlineExceeded"],
        [
            "crash",
            "pod crash-0",
            "container app: CrashLoopBackOff: back-off 5m0s",
        ],
    ];

    eventually("the report gives these reasons and no others", || {
        let report = s.try_sync(&["--wait", "--timeout", "2s"]).exits(1).report();
        let problems = report.0["problems"].as_array().unwrap();
        let explains = |(line, words): (&Value, [&str; 3])| {
            words.iter().all(|word| line.text("").contains(word))
        };
        let agree = problems.len() == reasons.len() && problems.iter().zip(reasons).all(explains);
        agree.then_some(()).ok_or(report.to_string())
    });
    s.run(&["--run-once", "--wait", "--timeout", "2s"])
        .exits(1)
        .says("ImagePullBackOff")
        .says("5 not ready");
}

#[test]
fn the_wait_retries_what_failed() {
    let s = Scenario::shared();
    let late = s.unique("late");
    s.add(config_map("settings", "1").in_namespace(&late));
    let audit = s.audit();
    let pass = Process::spawn(&mut s.command(&["--run-once", "--wait"]));
    eventually("the write has failed", || {
        audit.writes().iter().any(|write| write.name == "settings")
    });

    s.cluster.create(namespace(&late));

    pass.wait().exits(0).says("1 created");
    s.assert_settled();
}

#[test]
fn a_failure_that_outlasts_the_wait_is_told_once() {
    let s = Scenario::shared();

    let pass = s
        .add(config_map("bad-label", "1").labelled("team", "not valid"))
        .run(&["--run-once", "--wait", "--timeout", "2s"])
        .exits(1);

    assert_eq!(
        pass.stdout
            .lines()
            .filter(|line| line.contains("bad-label"))
            .count(),
        1,
        "{pass}"
    );
}

#[test]
fn a_failed_job_ends_the_wait_early() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::failed());
    s.add(
        job("migrate")
            .with("/spec/backoffLimit", 0)
            .annotated("syncpod.dev/wait", "true"),
    );

    s.run(&["--run-once", "--wait", "--timeout", "1h"])
        .exits(1)
        .says("BackoffLimitExceeded");
}
