//! The pinned pod of a single set.

use super::answers::*;
use crate::harness::{platform::list_of, registry_front::Reply, *};

fn following_git() -> (Scenario, GitRepository) {
    let (mut s, git) = (Scenario::shared(), GitRepository::new());
    s.bundle = format!("{}//app?ref=main", git.url()).into();
    (s, git)
}

fn commit(git: &GitRepository, value: &str) -> String {
    let settings = config_map("settings", value).to_string();
    git.write("app/settings.json", settings).commit()
}

#[test]
fn a_pod_moves_only_with_its_pin_and_only_along_its_ref() {
    let (s, git) = following_git();
    let oldest = commit(&git, "0");
    for _ in 0..33 {
        git.git(&["commit", "--quiet", "--allow-empty", "--message=empty"]);
    }
    let first = commit(&git, "1");
    let pod = s.daemon(&FLAGS);
    wait_until_ready_on(&s, &first);

    let (second, same) = (commit(&git, "2"), git.commit());
    commit(&git, "3");
    pod.stop();
    s.run(&["--http-port=0"])
        .exits(2)
        .says("is pinned")
        .says("syncpod.dev/pin-");
    let pod = s.daemon(&FLAGS);
    pod.wait_for_log(&format!("pinned to {first}"));
    move_to(&s, &first, "ready");
    assert_repairs(&s, "settings", "1");

    move_to(&s, &second, "ready");
    assert_eq!(s.values(["settings"]), ["2"]);
    assert_eq!(move_to(&s, &same, "ready")["source"], same);
    assert_eq!(s.revisions(), "1 ready, 2 ready*");
    move_to(&s, &oldest, "ready");
    assert_eq!(s.values(["settings"]), ["0"]);

    git.git(&["switch", "--quiet", "--create", "side"]);
    let (side, proposed) = (commit(&git, "side"), commit(&git, "proposed"));
    git.git(&["update-ref", "refs/pull/1/head", &proposed]);
    git.git(&["reset", "--quiet", "--hard", &side]);
    git.git(&["switch", "--quiet", "main"]);
    assert_fails(&s, "main", "a whole commit id");
    assert_fails(&s, &format!("sha256:{:064}", 0), "roll out a commit");
    assert_fails(&s, &proposed, "is not on main");
    assert_eq!(assert_fails(&s, &side, "is not on main")["source"], oldest);
    pod.stop();
    let pod = s.daemon(&["--pinned", "--poll=200ms"]);
    assert_fails(&s, &side, "is not on main");
    assert_repairs(&s, "settings", "0");

    git.git(&["merge", "--quiet", "side"]);
    commit(&git, "later");
    wait_until_ready_on(&s, &side);
    assert_eq!(s.values(["settings"]), ["side"]);
    pod.stop();
    s.run(&["--uninstall"]).exits(0);
    assert!(!s.cluster.exists(&s.record()));
}

#[test]
fn failures_lapses_and_pauses_are_answered_and_a_standby_follows() {
    let (s, git) = following_git();
    git.write("app/web.json", list_of([deployment("web")]));
    let good = commit(&git, "1");
    let flags = [&FLAGS[..], &["--rollback-on-failure"]].concat();
    let leader = s.daemon(&flags);
    wait_until_ready_on(&s, &good);
    let standby = s.daemon(&flags);

    let broken = git.write("app/web.json", "{\"kind\": ").commit();
    assert_fails(&s, &broken, "web.json");
    s.treat_pods("bad", Pods::failed());
    let bad_job = job("bad")
        .with("/spec/backoffLimit", 0)
        .annotated("helm.sh/hook", "post-upgrade");
    git.write("app/web.json", list_of([deployment("web"), bad_job]));
    assert_fails(&s, &commit(&git, "2"), "bad");
    let status = wait_for_answer(&s, |it| says(it, "rolled back") && it["source"] == good);
    assert_eq!(status["state"], "failed");

    git.write("app/web.json", list_of([deployment("web")]));
    let fixed = commit(&git, "3");
    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", "true");
    let asked = request(&s, &fixed);
    let status = wait_for_answer(&s, |it| it["request"] == asked && says(it, "paused"));
    assert_eq!(status["state"], "progressing");
    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", Value::Null);
    assert_eq!(wait_until_ready_on(&s, &fixed)["lapses"], 0);

    s.treat_pods("web", Pods::Ignore);
    s.cluster.delete("Deployment.apps/web");
    wait_for_answer(&s, |it| it["state"] == "progressing" && it["lapses"] == 1);
    s.treat_pods("web", Pods::Run);
    let status = wait_until_ready_on(&s, &fixed);
    assert!(
        status["lapses"] != 0 && status["causes"].is_array(),
        "{status}"
    );

    commit(&git, "4");
    standby.wait_for_log(&format!("pinned to {fixed}"));
    leader.stop();
    let next = wait_for_answer(&s, |it| {
        it["writer"] != status["writer"] && it["state"] == "ready"
    });
    assert_eq!(next["lapses"], status["lapses"]);
    assert_eq!(s.values(["settings"]), ["3"]);
}

#[test]
fn a_pinned_digest_needs_a_signature_and_an_outage_is_no_verdict() {
    let (mut s, registry, key) = (Scenario::shared(), Registry::open(), CosignKey::new());
    let front = RegistryFront::of(&registry);
    s.bundle = front.url("app:prod").into();
    let push = |name: &str, value: &str| {
        s.add(config_map("settings", value));
        registry.push(name, s.folder(), &["--revision", &"a".repeat(40)])
    };
    let digest = |pushed: &str| pushed.split_once('@').unwrap().1.to_owned();
    let first = push("app:prod", "1");
    key.sign(&registry, &first, CosignKey::NEW_FORMAT);
    let _pod = s.daemon(&[&FLAGS[..], &["--verify-key", &key.public]].concat());
    wait_until_ready_on(&s, &digest(&first));

    let (second, foreign) = (push("app:prod", "2"), push("other:prod", "3"));
    assert_fails(&s, &"a".repeat(40), "roll out the artifact's digest");
    assert_fails(&s, &digest(&foreign), "does not have it");
    assert_fails(&s, &digest(&second), "is not signed");
    assert_repairs(&s, "settings", "1");

    key.sign(&registry, &second, CosignKey::NEW_FORMAT);
    front.rule(|_| Reply::Status(502));
    let asked = request(&s, &digest(&second));
    let status = wait_for_answer(&s, |it| it["request"] == asked && says(it, "502"));
    assert_eq!(status["state"], "progressing");
    front.rule(|_| Reply::Forward);
    move_to(&s, &digest(&second), "ready");
    assert_eq!(s.values(["settings"]), ["2"]);

    let requests = front.requests().len();
    move_to(&s, &digest(&second), "ready");
    assert_eq!(front.requests().len(), requests);
}

#[test]
fn a_source_that_cannot_move_is_an_input_error() {
    let (mut s, git) = (Scenario::shared(), GitRepository::new());
    s.add(config_map("settings", "1"));
    s.run(&["--pinned"]).exits(2).says("exactly one source");
    s.bundle = format!("{}//app?ref={}", git.url(), commit(&git, "1")).into();
    s.run(&["--pinned"]).exits(2).says("exactly one source");
}
