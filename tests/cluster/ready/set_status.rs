//! `sync status` for a set, and the same causes from the pod.

use crate::harness::*;

fn web(image: &str) -> Value {
    deployment("web").with(&format!("{CONTAINER}/image"), image)
}

#[test]
fn the_cause_is_in_the_status_the_page_the_log_and_an_event_but_not_in_ready() {
    let s = Scenario::shared();
    let pod = s.add(web("example.test/good")).daemon(&["--leader-elect"]);
    s.ask(&["status", "--wait", "--expect-hash", &s.hash()])
        .exits(0)
        .says("revision 1 is ready");
    pod.wait_until_idle();
    let (good, [old]) = (s.hash(), s.ready_pods("app=web"));
    s.treat_pods("web", Pods::waiting("ImagePullBackOff", "not found"));
    s.treat_pods(old.name(), Pods::Run);

    s.add(web("example.test/typo"));

    let words = [
        "new pod web-",
        "cannot pull image example.test/typo",
        "1 old pod still serves",
    ];
    s.wait_for_cause(&[&words[..], &["revision 2 is progressing"]].concat());
    let cause = eventually("/status has the cause", || {
        let cause = pod.status().0.text("/causes/0/cause").to_owned();
        words
            .iter()
            .all(|it| cause.contains(it))
            .then_some(cause.clone())
            .ok_or(cause)
    });
    assert_eq!(pod.get("/").1.matches("cannot pull image").count(), 1);
    pod.wait_for_log(words[1]);
    eventually("an Event has the cause", || {
        let events = s.cluster.list("Event");
        events
            .iter()
            .any(|event| event.text("/message").contains(words[1]))
    });
    assert_eq!(
        pod.problems(),
        [format!(
            "Deployment.apps {}/web is not ready: 1,1/1",
            s.namespace
        )]
    );
    assert_eq!(
        s.cluster
            .get(&s.record())
            .annotation("syncpod.dev/ready-hash"),
        good
    );

    let mut reader = s.sibling();
    reader.name.clone_from(&s.name);
    let audit = reader.audit();
    let status = reader.ask(&["status", "-o", "json"]).exits(1).report().0;
    assert_eq!(status.text("/causes/0/cause"), cause);
    assert!(
        audit
            .requests()
            .iter()
            .all(|it| ["get", "list"].contains(&&*it.verb))
    );
    reader
        .ask(&["status", "--wait", "--timeout", "1s"])
        .exits(1);
    s.treat_pods("web", Pods::Run);
    reader.ask(&["status", "--wait"]).exits(0);
    reader
        .ask(&["status", "--expect-hash", &good])
        .exits(1)
        .says("revision 2 is not the expected one")
        .says("not on the expected hash");
}

#[test]
fn a_refused_or_missing_object_is_not_ready_although_no_pod_runs() {
    let s = Scenario::shared();
    s.ask(&["status"]).exits(1).says("there is no set");
    s.add_all([
        config_map("settings", "1"),
        config_map("bad-label", "1").labelled("team", "not valid"),
    ])
    .try_sync(&[])
    .exits(1);
    s.ask(&["status"])
        .exits(1)
        .says("has failed")
        .says("bad-label: it could not be applied")
        .says("a valid label");

    s.remove("ConfigMap/bad-label").sync();
    s.ask(&["status"]).exits(0);
    s.cluster.delete("ConfigMap/settings");

    s.ask(&["status"])
        .exits(1)
        .says("settings: it does not exist");
}

#[test]
fn what_holds_a_wave_is_named_and_the_bundles_own_rules_apply() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    let api_version = format!("{}/v1", s.group());
    let widget = object(&api_version, "Widget", "one").annotated("syncpod.dev/wave", "-1");
    let rules =
        json!({"health": [{"apiVersion": api_version, "current": "status.mood == 'fine'"}]});
    s.write("sync.yaml", rules.to_string())
        .add_all([widget.clone(), config_map("late", "1")]);
    let _pod = s.daemon(&[]);

    s.wait_for_cause(&["/one: it has no status", "not applied yet: ConfigMap"]);

    s.cluster
        .patch_status(&widget.key(), json!({"mood": "fine"}));
    s.ask(&["status", "--wait"]).exits(0);
}

#[test]
fn without_a_stored_revision_the_live_workloads_are_judged() {
    let s = Scenario::shared();
    s.treat_pods("web", Pods::unschedulable("no room"));
    s.add_all([deployment("web"), config_map("settings", "1")])
        .sync_with(&["--history", "0"]);

    s.wait_for_cause(&[
        "cannot be scheduled",
        "no room",
        "only the workloads that exist",
    ]);

    s.treat_pods("web", Pods::Run);
    s.ask(&["status", "--wait"]).exits(0);
    s.cluster.delete("ConfigMap/settings");
    s.ask(&["status", "-f", s.bundle.to_str().unwrap()])
        .exits(1)
        .says("it does not exist");
}

#[test]
fn a_custom_kinds_own_words_are_logged_masked_and_never_taken_for_ready() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    let widget = object(&format!("{}/v1", s.group()), "Widget", "one");
    s.add_all([widget.clone(), secret("login", "open-sesame")]);
    let pod = s.daemon(&["--wait-for", "all", "--history", "0"]);
    s.cluster.wait_for(&widget.key());
    let report = |name: &str, status: &str| {
        let condition = json!({"type": name, "status": status, "reason": "Denied", "message": "tried open-sesame"});
        s.cluster
            .patch_status(&widget.key(), json!({"conditions": [condition]}));
    };

    report("Ready", "False");

    pod.wait_for_log("tried *** REDACTED ***");
    assert!(!(pod.get("/").1 + &pod.get("/ready").1 + &pod.log()).contains("open-sesame"));
    pod.stop();
    s.ask(&["status"]).exits(1).says("waits for every kind");
    let bundle = s.bundle.to_str().unwrap();
    s.ask(&["status", "-f", bundle])
        .exits(1)
        .says("tried *** REDACTED ***");
    report("Stalled", "True");
    s.ask(&["status", "-f", bundle, "--wait", "--timeout", "1h"])
        .exits(1);
}

#[test]
fn a_workload_that_no_controller_has_seen_names_that_controller() {
    let s = Scenario::on(&ControlPlane::bare());
    let migrate = job("migrate").annotated("syncpod.dev/wait", "true");
    s.add_all([deployment("web"), migrate]);

    let run = s.run(&["--run-once", "--wait", "--timeout", "2s"]).exits(1);

    for run in [run, s.ask(&["status"]).exits(1)] {
        run.says("the Deployment controller of kube-controller-manager has not seen")
            .says("the Job controller of kube-controller-manager has not seen");
    }
}
