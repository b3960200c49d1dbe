//! Stored revisions: what is kept, where, and what happens when it cannot be.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{harness::*, install::rbac::run_with_printed_roles};

fn chunks(s: &Scenario) -> Vec<String> {
    let secrets = s.cluster.list("Secret");
    let names = secrets.iter().map(|secret| secret.name().to_owned());
    let prefix = format!("sync-{}", s.name);
    names.filter(|name| name.starts_with(&prefix)).collect()
}

fn version(s: &Scenario, value: &str) {
    s.add(config_map("settings", value)).sync();
}

#[test]
fn each_bundle_is_one_revision_and_the_last_ready_one_outlasts_the_limit() {
    let mut s = Scenario::shared();
    s.add_all([
        config_map("settings", "1"),
        deployment("web").with("/spec/replicas", 0),
    ]);
    run_with_printed_roles(&mut s);
    s.sync_with(&["--wait"]);
    let hash = s.hash();
    s.assert_settled_with(&["--wait"]);

    let history = s.ask(&["history", "-o", "json"]).exits(0).report().0;
    assert_eq!(
        [history.text("/0/hash"), history.text("/0/source")],
        [&*hash, s.bundle.to_str().unwrap()]
    );
    assert!(history.text("/0/time").ends_with('Z'));
    for name in ["bad-1", "bad-2", "bad-3"] {
        let refused = config_map(name, "1").labelled("team", "not valid");
        s.write("bad.json", refused.to_string());
        s.try_sync(&["--history", "2"]).exits(1);
    }

    assert_eq!(s.revisions(), "1 ready, 3 failed, 4 failed*");
    assert_eq!(chunks(&s).len(), 3);
    assert_eq!(
        s.cluster
            .get(&s.record())
            .annotation("syncpod.dev/ready-hash"),
        hash
    );
    s.ask(&["history"]).exits(0).says("failed, current");
    s.ask(&["rollback", "2"]).exits(2).says("no revision 2");
    s.ask(&["rollback", "--wait"]).exits(0);
    assert_eq!(s.revisions(), "1 ready*, 3 failed, 4 failed");

    s.try_sync(&["--history", "0"]).exits(1);
    s.write("bad.json", "# none").sync_with(&["--history", "0"]);
    assert_eq!((s.revisions(), chunks(&s).len()), (String::new(), 0));
}

#[test]
fn a_large_bundle_takes_several_chunks_and_a_damaged_one_changes_nothing() {
    let s = Scenario::shared();
    let mut rng = fastrand::Rng::with_seed(1);
    let noise = BASE64_STANDARD.encode(Vec::from_iter((0..600_000).map(|_| rng.u8(..))));
    version(&s, &noise);
    version(&s, "2");
    let key = format!("Secret/{}", chunks(&s)[1]);
    assert_eq!(chunks(&s).len(), 3);
    let whole = s
        .cluster
        .get(&key)
        .without("/metadata/resourceVersion")
        .without("/metadata/uid");
    let audit = s.audit();

    s.cluster
        .patch(&key, json!({"data": {"chunk": "ZGFtYWdlZA=="}}));
    s.ask(&["rollback"])
        .exits(1)
        .says("revision 1 cannot be read")
        .says("damaged");
    s.cluster.delete(&key);
    s.ask(&["rollback"])
        .exits(1)
        .says("revision 1 cannot be read")
        .says("is missing");
    s.ask(&["rollback", "--diff"]).exits(2);

    audit.assert_no_writes();
    s.cluster.create(whole);
    s.ask(&["rollback"]).exits(0);
    assert!(s.cluster.get("ConfigMap/settings")["data"]["key"] == noise);
}

#[test]
fn without_the_right_to_store_it_works_as_before_and_says_so_once() {
    let mut s = Scenario::shared();
    s.add(config_map("settings", "1"));
    let roles = s.run(&["--print-rbac", "--history", "0"]).exits(0).stdout;
    run_with_input(
        s.plane.admin.tool("kubectl").args(["apply", "-f", "-"]),
        roles,
    )
    .exits(0);
    s.identity = s.plane.service_account(&s.namespace, "sync");

    let first = eventually("the roles are in force", || {
        let run = s.try_sync(&[]);
        if run.status.success() {
            Ok(run)
        } else {
            Err(run)
        }
    });
    let second = s.add(config_map("settings", "2")).sync();

    first
        .says("this revision is not stored")
        .says("--print-rbac");
    assert_eq!(second.0["notes"], json!([]));
    s.ask(&["rollback"])
        .exits(1)
        .says("revision 1 cannot be read: it was not stored");
    s.ask(&["status"]).exits(0).says("revision 2 is ready");
    s.run(&["--uninstall"]).exits(0);
}

#[test]
fn another_secret_with_a_chunks_name_is_neither_overwritten_nor_deleted() {
    let s = Scenario::shared();
    let theirs = s
        .cluster
        .create(secret(&format!("sync-{}.history.0", s.name), "1"));

    s.add(config_map("settings", "1"))
        .try_sync(&[])
        .exits(0)
        .says("is not a part of this set's history");
    s.run(&["--uninstall"]).exits(0);

    assert_eq!(s.cluster.get(&theirs.key()), theirs);
}

#[test]
fn a_leftover_chunk_is_replaced_although_the_answer_is_lost() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    version(&s, "1");
    let first = s.cluster.get(&format!("Secret/{}", chunks(&s)[0]));
    let leftover = secret(&format!("sync-{}.history.1", s.name), "1")
        .with("/type", first["type"].clone())
        .with("/metadata/labels", first["metadata"]["labels"].clone());
    s.cluster.create(leftover);
    let writes = AtomicUsize::new(0);
    proxy.rule(move |request| {
        let is_chunk = request.method == "PATCH" && request.path().ends_with(".history.1");
        // The first write finds the name taken.
        match is_chunk && writes.fetch_add(1, Ordering::Relaxed) == 1 {
            true => Fault::DropResponse,
            false => Fault::Pass,
        }
    });

    version(&s, "2");
    version(&s, "3");

    s.ask(&["rollback", "2"]).exits(0);
    assert_eq!(s.cluster.get("ConfigMap/settings").text("/data/key"), "2");
}

#[test]
fn a_secret_of_another_namespace_comes_back_with_its_checksum() {
    for flags in [&[][..], &["--history-secrets"]] {
        let s = Scenario::shared();
        let far = s.unique("far");
        let web = deployment("web")
            .in_namespace(&far)
            .with("/spec/replicas", 0)
            .with(
                &format!("{CONTAINER}/envFrom"),
                [json!({"secretRef": {"name": "login"}})],
            );
        let login = format!("Secret/{far}/login");
        let checksum = || {
            s.cluster.get(&web.key())["spec"]["template"]
                .annotation("checksum/secret-login")
                .to_owned()
        };
        let checksums = ["old", "new"].map(|value| {
            let secrets = [
                secret("login", value).in_namespace(&far),
                secret("near", value),
            ];
            s.add_all([namespace(&far), web.clone()])
                .add_all(secrets)
                .sync_with(flags);
            checksum()
        });

        let report = s
            .ask(&["rollback", "--wait", "-o", "json"])
            .exits(0)
            .report();

        report
            .shows("changed", &login)
            .shows("changed", "Secret/near");
        assert_eq!(s.cluster.get(&login)["data"]["key"], "b2xk");
        assert_eq!(checksum(), checksums[0]);
        let secrets_there = s.cluster.in_namespace(&far).list("Secret");
        assert_eq!(secrets_there.len(), 1 + usize::from(flags.is_empty()));
        s.ask(&["status"]).exits(0);
    }
}

#[test]
fn an_uninstall_without_a_bundle_runs_the_stored_hooks_and_removes_the_history() {
    let s = Scenario::shared();
    let farewell = job("farewell")
        .with("/spec/completions", 0)
        .annotated("helm.sh/hook", "pre-delete");
    s.add(farewell);
    version(&s, "1");
    version(&s, "2");
    let audit = s.audit();

    s.ask(&["--uninstall"]).exits(0);

    assert!(audit.written().contains(&"jobs/farewell".into()));
    assert!(!s.cluster.exists("ConfigMap/settings") && !s.cluster.exists(&s.record()));
    assert_eq!(chunks(&s), [""; 0]);
    s.ask(&["history"]).exits(1).says("there is no set");
}
