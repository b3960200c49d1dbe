//! Going back to the Secret values of a Namespace other than the record's.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;

use crate::{harness::*, install::rbac::run_with_printed_roles};

/// A set with the Secret `login` in the Namespace `far`, which is not a part of it.
struct Far {
    s: Scenario,
    far: Client,
    name: String,
}

impl Far {
    fn new() -> Self {
        let s = Scenario::shared();
        let name = s.unique("far");
        s.cluster.create(namespace(&name));
        let far = s.cluster.in_namespace(&name);
        Self { s, far, name }
    }

    fn release(&self, password: &str) -> &Scenario {
        let login = secret("login", password).in_namespace(&self.name);
        self.s.release([
            login,
            config_map("settings", password.len().to_string().as_str()),
        ])
    }

    fn password(&self) -> String {
        let login = self.far.get("Secret/login");
        String::from_utf8(BASE64_STANDARD.decode(login.text("/data/key")).unwrap()).unwrap()
    }
}

/// The text of each Secret of the history in this client's Namespace.
fn stored(client: &Client) -> Vec<String> {
    let secrets = client.list("Secret").into_iter();
    let unpack = |secret: Value| {
        let bytes = BASE64_STANDARD.decode(secret.text("/data/chunk")).unwrap();
        let mut text = String::new();
        GzDecoder::new(&bytes[..])
            .read_to_string(&mut text)
            .unwrap();
        text
    };
    let chunks = secrets.filter(|it| it.name().contains(".history."));
    chunks.map(unpack).collect()
}

#[test]
fn a_wrong_password_is_undone_and_its_copies_stay_in_its_namespace() {
    let mut t = Far::new();
    t.release("right");
    run_with_printed_roles(&mut t.s);
    t.s.sync_with(&["--wait"]);
    t.s.add(service("unrelated"));
    run_with_printed_roles(&mut t.s);
    t.s.sync_with(&["--wait"]);
    assert_eq!(stored(&t.far), [""; 0]);
    t.release("wrong").sync();

    t.s.ask(&["rollback", "1", "--wait"]).exits(0);

    assert_eq!(t.password(), "right");
    t.s.ask(&["retry", "--wait"]).exits(0);
    assert_eq!(t.password(), "wrong");
    let (beside_record, copies) = (stored(&t.s.cluster).concat(), stored(&t.far).concat());
    for value in ["right", "wrong"].map(|it| BASE64_STANDARD.encode(it)) {
        assert!(copies.contains(&value) && !beside_record.contains(&value));
    }
    t.s.assert_settled();
    t.s.ask(&["--uninstall"]).exits(0);
    assert!(t.far.list("Secret").is_empty());
}

#[test]
fn copies_are_trimmed_with_the_history_but_not_that_of_the_last_ready_revision() {
    let t = Far::new();
    t.release("right").sync_with(&["--wait"]);
    t.s.treat_pods("bad", Pods::Ignore);
    t.s.add(deployment("bad"));
    for wrong in ["a", "b", "c", "d", "e"] {
        t.release(wrong).sync_with(&["--history", "2"]);
    }
    assert_eq!(stored(&t.far).len(), 3);

    t.s.ask(&["rollback", "--wait"]).exits(0);

    assert_eq!(t.password(), "right");
    t.release("f").sync_with(&["--history", "0"]);
    assert_eq!(stored(&t.far), [""; 0]);
}

#[test]
fn a_pod_restores_a_secret_that_was_pruned_and_keeps_repairing_it() {
    let t = Far::new();
    let pod = t.release("right").daemon(&["--leader-elect"]);
    pod.wait_until_idle();
    t.s.release([config_map("settings", "0")]);
    t.far.wait_until_gone("Secret/login");

    t.s.ask(&["rollback", "--wait"]).exits(0).says("asked");

    assert_eq!(t.password(), "right");
    t.far.delete("Secret/login");
    t.far.wait_for("Secret/login");
    assert_eq!(t.password(), "right");
}

#[test]
fn a_secret_value_inside_another_kind_is_restored_with_the_printed_roles() {
    let mut t = Far::new();
    let quoting = |value: &str| {
        let text = format!("kind: Secret\nstringData:\n  a: {value}");
        config_map("quoting", &text).in_namespace(&t.name)
    };
    let (right, wrong) = (quoting("right"), quoting("wrong"));
    t.s.add(right.clone());
    run_with_printed_roles(&mut t.s);
    t.s.sync();
    t.s.add(wrong).sync();

    t.s.ask(&["rollback"]).exits(0);

    assert_eq!(t.far.get("ConfigMap/quoting")["data"], right["data"]);
    assert!(!stored(&t.s.cluster).concat().contains("right"));
}

#[test]
fn a_rollback_that_cannot_restore_a_secret_fails_and_the_revision_stays_ready() {
    for has_pod in [false, true] {
        let t = Far::new();
        t.release("right").sync_with(&["--wait"]);
        let edit = json!({"stringData": {"key": "by hand"}});
        t.far.patch_as("kubectl-edit", "Secret/login", edit);
        let released = t.release("wrong").try_sync(&[]).exits(0);
        released.says("no rollback can restore Secret/");
        let pod = has_pod.then(|| t.s.daemon(&["--leader-elect", "--timeout", "3s"]));
        pod.iter().for_each(|pod| pod.wait_until_idle());

        let run = t.s.ask(&["rollback", "--wait", "--timeout", "20s"]);

        run.exits(1).says("has no copy of its Secret values");
        assert_eq!(t.password(), "wrong");
        assert!(
            t.s.revisions().starts_with("1 ready*"),
            "{}",
            t.s.revisions()
        );
        t.s.ask(&["status"]).exits(1);
    }
}

#[test]
fn an_automatic_rollback_restores_the_password() {
    let t = Far::new();
    t.release("right").sync_with(&["--wait"]);
    t.s.treat_pods("bad", Pods::Ignore);
    t.release("wrong").add(deployment("bad"));

    let run =
        t.s.run(&["--run-once", "--rollback-on-failure", "--timeout", "3s"]);

    run.exits(1).says("revision 1, which is ready");
    assert_eq!(t.password(), "right");
}

#[test]
fn the_copy_is_stored_before_the_secret_changes_and_a_refused_one_stops_no_release() {
    let mut t = Far::new();
    t.release("right").sync();
    let audit = t.s.audit();
    t.release("wrong").sync();
    let writes = audit.writes().into_iter();
    let far = Vec::from_iter(writes.filter(|it| it.namespace == t.name));
    assert!(far[0].is_history() && far[0].answered <= far[1].received);

    let (proxy, name) = (t.s.proxy(), t.name.clone());
    proxy.rule(move |request| {
        match request.path().contains(&name) && request.path().contains(".history.") {
            true => Fault::Status(403),
            false => Fault::Pass,
        }
    });
    let run = t.release("third").try_sync(&[]).exits(0);

    run.says("are not stored, so no rollback can restore them");
    assert_eq!(t.password(), "third");
}

#[test]
fn a_copy_does_not_hold_its_namespace() {
    let s = Scenario::shared();
    let far = s.unique("far");
    s.add(config_map("stays", "1"));
    for password in ["1", "2"] {
        s.release([
            namespace(&far),
            secret("login", password).in_namespace(&far),
        ])
        .sync();
    }
    assert_eq!(stored(&s.cluster.in_namespace(&far)).len(), 1);

    s.release([]).sync();

    s.cluster.wait_until_gone(&format!("Namespace/{far}"));
}
