//! A pod that follows a registry, or a folder that git-sync keeps.

use std::fs;
use std::path::PathBuf;

use crate::harness::registry_front::Reply;
use crate::harness::*;

const NAME: &str = "platform:prod";

/// A set whose `-f` is a tag behind a front.
fn following(registry: &Registry) -> (Scenario, RegistryFront) {
    let (mut s, front) = (Scenario::shared(), RegistryFront::of(registry));
    s.bundle = PathBuf::from(front.url(NAME));
    s.add_all([config_map("settings", "1"), config_map("other", "1")]);
    (s, front)
}

#[track_caller]
fn wait_for_value(s: &Scenario, expected: &str) {
    let value = || s.cluster.find("ConfigMap/settings").unwrap_or_default()["data"]["key"].clone();
    eventually_eq("the value is as expected", value, json!(expected));
}

#[test]
fn a_push_is_applied_and_an_unchanged_tag_costs_one_request() {
    let registry = Registry::open();
    let (s, front) = following(&registry);
    registry.push(NAME, s.folder(), &[]);
    let pod = s.daemon(&["--poll", "100ms"]);
    pod.wait_until_idle();

    s.remove("ConfigMap/other").add(config_map("settings", "2"));
    let pushed = registry.push(NAME, s.folder(), &["--revision", "main@sha1:abc"]);

    wait_for_value(&s, "2");
    s.cluster.wait_until_gone("ConfigMap/other");
    let source = format!(
        "{}@{} (main@sha1:abc)",
        front.url(NAME),
        pushed.split_once('@').unwrap().1
    );
    s.ask(&["status", "--wait"]).exits(0).says(&source);
    s.ask(&["history"]).exits(0).says(&source);
    let before = front.requests().len();
    eventually("it has polled again", || {
        front.requests().len() > before + 3
    });
    for request in &front.requests()[before..] {
        assert_eq!(
            (request.method.as_str(), request.path()),
            ("HEAD", "/v2/platform/manifests/prod")
        );
    }
    s.assert_settled_after(pod);
}

#[test]
fn a_bad_registry_or_artifact_changes_nothing_and_the_pod_goes_on_repairing() {
    let (registry, key, stranger) = (Registry::open(), CosignKey::new(), AgeKey::new());
    let (s, front) = following(&registry);
    key.sign(
        &registry,
        &registry.push(NAME, s.folder(), &[]),
        CosignKey::NEW_FORMAT,
    );
    let pod = s.daemon(&[
        "--poll",
        "200ms",
        "--timeout",
        "5s",
        "--verify-key",
        &key.public,
    ]);
    pod.wait_until_idle();
    let holds = |words: &str| {
        pod.wait_for_log(words);
        assert_eq!(pod.metric("sync_bundle_valid"), Some(0.0));
        s.cluster.delete("ConfigMap/settings");
        wait_for_value(&s, "1");
        assert!(s.cluster.exists("ConfigMap/other"));
    };

    s.remove("ConfigMap/other")
        .write("hidden.yaml", stranger.encrypt_data(secret("hidden", "1")));
    let unreadable = registry.push(NAME, s.folder(), &["--age-key-file", &stranger.path]);
    holds("is not signed");
    key.sign(&registry, &unreadable, CosignKey::OLD_FORMAT);
    holds("there is no key");
    front.rule(|_| Reply::Status(404));
    holds("does not have it");
    front.rule(|_| Reply::Hang);
    holds("did not finish");
    fs::remove_file(s.folder().join("hidden.yaml")).unwrap();
    key.sign(
        &registry,
        &registry.push(NAME, s.folder(), &[]),
        CosignKey::NEW_FORMAT,
    );
    front.rule(|request| {
        if request.path().contains("/blobs/") {
            Reply::CutOff
        } else {
            Reply::Forward
        }
    });
    holds("cut off");

    front.rule(|_| Reply::Forward);
    s.cluster.wait_until_gone("ConfigMap/other");
    eventually_eq(
        "the bundle is valid",
        || pod.metric("sync_bundle_valid"),
        Some(1.0),
    );
}

#[test]
fn a_pod_that_starts_while_the_registry_is_down_keeps_the_stored_revision() {
    let registry = Registry::open();
    let (s, front) = following(&registry);
    s.run(&["--http-port", "0"])
        .exits(2)
        .says("no stored revision");
    registry.push(NAME, s.folder(), &[]);
    s.sync();
    s.remove("ConfigMap/other").add(config_map("settings", "2"));
    registry.push(NAME, s.folder(), &[]);
    s.sync_with(&["--no-prune"]);
    front.rule(|_| Reply::Status(503));
    s.cluster.delete("ConfigMap/settings");
    let audit = s.audit();
    s.try_sync(&[]).exits(2).says("503");
    audit.assert_no_writes();

    let pod = s.daemon(&["--poll", "100ms"]);

    wait_for_value(&s, "2");
    pod.wait_for_state("held", "ConfigMap/other");
    front.rule(|_| Reply::Forward);
    s.cluster.wait_until_gone("ConfigMap/other");
    assert_eq!(s.revisions().matches(',').count(), 1);
}

#[test]
fn a_pod_on_a_stored_revision_keeps_a_rollback_and_hides_no_mistake_in_its_flags() {
    let registry = Registry::open();
    let (s, front) = following(&registry);
    for value in ["1", "2"] {
        registry.push(NAME, s.add(config_map("settings", value)).folder(), &[]);
        s.sync();
    }
    s.ask(&["rollback"]).exits(0);
    s.run(&["--expect-hash", &"a".repeat(64)])
        .exits(2)
        .says("not the expected");
    s.run(&["--verify-key", "missing.pub"])
        .exits(2)
        .says("missing.pub");
    front.rule(|_| Reply::Status(503));
    s.cluster.delete("ConfigMap/settings");

    let pod = s.daemon(&["--poll", "100ms"]);

    pod.wait_until_ready();
    assert_eq!(s.cluster.get("ConfigMap/settings")["data"]["key"], "1");
}

#[test]
fn a_standby_with_an_old_artifact_takes_nothing_back() {
    for is_registry_up in [true, false] {
        let registry = Registry::open();
        let (s, front) = following(&registry);
        registry.push(NAME, s.folder(), &[]);
        let leader = s.daemon(&["--leader-elect", "--poll", "100ms"]);
        leader.wait_until_idle();
        let standby = s.daemon(&["--leader-elect", "--poll", "1h"]);
        s.add_all([config_map("settings", "2"), config_map("new", "1")]);
        registry.push(NAME, s.folder(), &[]);
        eventually_eq("it is released", || s.revisions(), "1 ready, 2 ready*");
        let new = s.cluster.get("ConfigMap/new");
        front.rule(move |_| {
            if is_registry_up {
                Reply::Forward
            } else {
                Reply::Status(503)
            }
        });

        leader.stop();

        s.cluster.delete("ConfigMap/settings");
        wait_for_value(&s, "2");
        standby.wait_until_ready();
        assert_eq!(s.cluster.get("ConfigMap/new"), new);
        assert_eq!(s.revisions(), "1 ready, 2 ready*");
    }
}

#[test]
fn the_commit_behind_the_link_of_git_sync_is_the_source() {
    let mut s = Scenario::shared();
    let root = temp_dir();
    let commit = |value: &str| {
        let script = r#"git init -q . && mkdir -p bundle && echo "$1" >bundle/a.json && git add bundle
            git -c user.name=test -c user.email=test@example.test commit -qm change
            commit=$(git rev-parse HEAD) && git worktree add -q --detach ".worktrees/$commit"
            ln -s ".worktrees/$commit" next && mv -T next current && echo "$commit""#;
        let mut shell = process::isolated("sh");
        shell.args([
            "-ec",
            script,
            "sh",
            &config_map("settings", value).to_string(),
        ]);
        run(shell.current_dir(&root))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    };
    let first = commit("1");
    s.bundle = root.path().join("current/bundle/");
    let pod = s.daemon(&[]);
    pod.wait_until_idle();

    let second = commit("2");

    wait_for_value(&s, "2");
    s.ask(&["history"])
        .exits(0)
        .says(&format!("({first})"))
        .says(&format!("({second})"));
}
