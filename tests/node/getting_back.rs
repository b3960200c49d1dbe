//! Rollbacks and fixes that real pods have to follow.

use crate::harness::*;

const WAIT: [&str; 3] = ["--wait", "--timeout", "90s"];

/// A workload that serves, and so becomes ready, only after `check` has succeeded.
fn serving_if(workload: Value, check: &str) -> Value {
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    workload
        .running(&format!("{check} || exit 3; httpd -f -p 8080 -h /tmp"))
        .with(&format!("{CONTAINER}/readinessProbe"), probe)
}

fn db(check: &str) -> Value {
    serving_if(stateful_set("db"), check).with("/spec/replicas", 2)
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_wrong_password_in_another_namespace_is_rolled_back() {
    let app = Scenario::with_real_pods();
    let s = Scenario::with_real_pods();
    let web = serving_if(stateful_set("web"), r#"test "$key" = correct-horse"#).with(
        &format!("{CONTAINER}/envFrom"),
        [json!({"secretRef": {"name": "login"}})],
    );
    let release = |password| {
        s.release(
            [secret("login", password), web.clone()].map(|it| it.in_namespace(&app.namespace)),
        )
    };
    release("correct-horse").sync_with(&WAIT);
    release("wrong-horse").sync();
    s.wait_for_cause(&["web-0", "exit code 3"]);

    s.ask(&[&["rollback"], &WAIT[..]].concat()).exits(0);

    let [pod] = app.ready_pods("app=web");
    assert_eq!(pod.exec("echo -n $key").stdout, "correct-horse");
    assert_eq!(s.revisions(), "1 ready*, 2 failed");
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_stateful_sets_crashing_pod_is_replaced_after_a_rollback_and_after_a_fix() {
    let s = Scenario::with_real_pods();
    let uid = |name: &str| s.cluster.get(&format!("Pod/{name}")).uid().to_owned();
    s.release([db("true")]).sync_with(&WAIT);
    let serving = uid("db-0");
    s.release([db("false")]).sync();
    s.wait_for_cause(&["db-1", "exit code 3"]);

    s.ask(&[&["rollback"], &WAIT[..]].concat()).exits(0);

    s.ready_pods::<2>("app=db");
    assert_eq!(uid("db-0"), serving);

    let pod = s.release([db("test -f /none")]).daemon(&[]);
    s.wait_for_cause(&["db-1", "exit code 3"]);
    s.release([db("test -d /")]);
    pod.wait_for_log("deleted Pod/");
    pod.wait_until_ready();
    s.ready_pods::<2>("app=db");
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_first_template_whose_probe_never_passes_is_replaced_by_its_fix() {
    let s = Scenario::with_real_pods();
    s.release([db("sleep 1d")]).sync();
    s.wait_for_cause(&["db-0", "not ready"]);

    s.release([db("true")]).sync_with(&WAIT);

    s.ready_pods::<2>("app=db");
}
