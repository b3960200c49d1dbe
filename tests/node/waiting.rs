//! `--run-once --wait`.

use crate::harness::*;

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_wait_that_runs_out_names_the_crash_loop() {
    let s = Scenario::with_real_pods();
    // Without a probe a container counts as ready between its start and its crash.
    let crashing = deployment("crash")
        .running("exit 3")
        .with(&format!("{CONTAINER}/readinessProbe/tcpSocket/port"), 8080);
    s.add_all([crashing, deployment("fine")]).sync();
    let [_fine] = s.ready_pods("app=fine");
    let pod = eventually("the container has restarted", || {
        s.pods("app=crash")
            .into_iter()
            .find(|pod| pod.restarts() > 0)
    });

    // The kubelet reports the back-off only for a part of each round.
    let cause = format!("pod {}", pod.name());
    let problems = eventually("the report names the crash loop", || {
        let report = s.try_sync(&["--wait", "--timeout", "2s"]).exits(1).report();
        let problems = report.0["problems"].clone();
        let is_named = problems
            .text("/0")
            .contains("container app: CrashLoopBackOff");
        is_named.then_some(problems).ok_or(report)
    });

    assert!(problems.text("/0").contains(&cause), "{problems}");
    assert_eq!(problems.as_array().unwrap().len(), 1, "{problems}");

    s.add(deployment("crash")).sync_with(&["--wait"]);
    s.assert_settled();
}
