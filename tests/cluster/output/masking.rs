//! No message holds a Secret's value, or a part of one.

use crate::harness::*;

fn web(secrets: &[&str]) -> Value {
    let sources = secrets
        .iter()
        .map(|name| json!({"secretRef": {"name": name}}));
    deployment("web").with(&format!("{CONTAINER}/envFrom"), Vec::from_iter(sources))
}

#[test]
fn a_containers_error_is_masked_with_old_values_parts_and_other_peoples_secrets() {
    let s = Scenario::shared();
    s.cluster.create(secret("foreign", "not-ours"));
    let message = "exec: former-password in-the-url pin4711x not-ours: not found";
    s.treat_pods("web", Pods::waiting("RunContainerError", message));
    s.add_all([secret("login", "former-password"), secret("pin", "4711")])
        .sync();
    s.add(secret("login", "postgres://app:in-the-url@db/shop"));
    let pod = s.add(web(&["login", "foreign"])).daemon(&[]);
    let masked = "exec: # # pin#x #: not found".replace('#', "*** REDACTED ***");

    s.wait_for_cause(&["cannot start", &masked]);

    // The pod does not read other people's Secrets, so it leaves the message out.
    pod.wait_for_log("cannot start");
    assert!(!(pod.get("/status").1 + &pod.log()).contains("exec:"));
    pod.stop();
    eventually("a one-off run gives the same cause", || {
        let run = s.run(&["--run-once", "--wait", "--timeout", "2s"]).exits(1);
        assert!(!run.mentions("not-ours"), "{run}");
        run.mentions(&masked)
    });
}

#[test]
fn a_containers_error_is_left_out_if_one_of_its_secrets_cannot_be_read() {
    let mut s = Scenario::shared();
    s.cluster.create(secret("foreign", "not-ours"));
    s.treat_pods("web", Pods::waiting("RunContainerError", "exec: not-ours"));
    s.add(web(&["foreign"])).sync();
    let proxy = s.proxy();
    proxy.rule(
        |request| match request.path().contains("/secrets/foreign") {
            true => Fault::Status(403),
            false => Fault::Pass,
        },
    );

    let status = s.wait_for_cause(&["cannot start", "is not shown"]);

    assert!(!status.mentions("not-ours"), "{status}");
}

#[test]
fn a_status_is_masked_from_four_characters_on_and_in_parts() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    let widget = object(&format!("{}/v1", s.group()), "Widget", "one");
    let widget = widget.annotated("syncpod.dev/wait", "true");
    let settings = secret("settings", "user=app\npassword=open-sesame\n");
    s.add_all([widget.clone(), secret("pin", "4711"), settings])
        .sync();
    let message = "password open-sesame and pin 4711 were refused";
    let condition = json!({"type": "Ready", "status": "False", "message": message});
    s.cluster
        .patch_status(&widget.key(), json!({"conditions": [condition]}));

    s.wait_for_cause(&["password *** REDACTED *** and pin *** REDACTED *** were refused"]);
}
