//! A pod that starts on a platform which is there already.

use crate::harness::{platform::*, *};

const READY: &str = "app ready, base ready";

fn installed() -> Platform {
    let p = Platform::shared(Writer::OneOff);
    for set in ["app", "base"] {
        p.git.fill(set, [config_map(set, "1")]);
    }
    p.git.list([entry_after("app", "base"), entry("base")]);
    p.deliver(READY);
    p.cluster.delete("ConfigMap/app");
    p
}

#[test]
fn it_repairs_from_the_stored_revisions_while_git_is_down() {
    let p = installed();
    let (git, aside) = (p.git.path().join(".git"), p.git.path().join("aside"));
    std::fs::rename(&git, &aside).unwrap();

    p.pod();
    eventually_eq("it is repaired", || p.values(["app"]), ["1"]);

    std::fs::rename(&aside, &git).unwrap();
    p.git.fill("app", [config_map("app", "2")]).commit();
    eventually_eq("it follows Git again", || p.values(["app"]), ["2"]);
}

#[test]
fn it_keeps_a_pause() {
    let p = installed();
    p.cluster
        .annotate(&p.record(), "syncpod.dev/paused", "true");
    p.git.fill("base", [config_map("base", "2")]).commit();

    eventually("the pod has planned the commit", || {
        let status = p.pod().status();
        status.0["role"] == "paused"
            && status.0["sets"][1].is_object()
            && status.set("base").state("ConfigMap/base") == "pending"
    });
    assert_eq!(p.values(["app", "base"]), ["-", "1"]);
}
