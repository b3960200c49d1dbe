//! `--only`, and a paused platform.

use crate::harness::{platform::*, *};

const SETS: [&str; 4] = ["app", "base", "old", "other"];

/// Installs version 1, and leaves version 2 in the work tree, in which `old` is off the list.
fn about_to_change(writer: Writer) -> Platform {
    let p = Platform::shared(writer);
    let fill = |version| SETS.map(|set| p.git.fill(set, [config_map(set, version)]));
    let staying = [entry_after("app", "base"), entry("base"), entry("other")];
    fill("1");
    p.git.list([&staying[..], &[entry("old")]].concat());
    p.deliver("app ready, base ready, old ready, other ready");
    fill("2");
    p.git.list(staying);
    p
}

#[test]
fn only_touches_no_other_set_and_does_not_jump_the_order() {
    let p = about_to_change(Writer::OneOff);
    let only = |mode, set| p.commit_and_run(&[mode, "--wait", "--only", set]);
    p.cluster.delete("ConfigMap/other");
    let audit = p.audit();

    let early = only("--run-once", "app").exits(1).report();
    assert_eq!(early.set_states(), "app waiting");
    assert_eq!(p.values(SETS), ["1", "1", "1", "-"]);

    only("--run-once", "base").exits(0);
    assert_eq!(p.values(SETS), ["1", "2", "1", "-"]);
    only("--run-once", "app").exits(0);
    assert_eq!(p.values(SETS), ["2", "2", "1", "-"]);
    only("--run-once", "typo").exits(2).says("typo");
    p.run(&["--diff", "--only", "app"]).exits(0);
    p.ask(&["status", "--only", "app"]).exits(0);

    p.run(&["--uninstall", "--only", "app"]).exits(0);
    assert_eq!(p.values(SETS), ["-", "2", "1", "-"]);
    let mut others = audit.writes();
    others.retain(|write| write.name.contains("old") || write.name.contains("other"));
    assert!(others.is_empty(), "{others:#?}");
}

by_each_writer!(a_paused_platform_is_not_written_until_the_mark_goes);
fn a_paused_platform_is_not_written_until_the_mark_goes(writer: Writer) {
    const PAUSED: &str = "syncpod.dev/paused";
    let p = about_to_change(writer);
    p.ask(&["status", "--wait"]).exits(0);
    p.cluster.annotate(&p.record(), PAUSED, "true");
    if writer == Writer::Pod {
        eventually_eq("it pauses", || p.pod().status().0["role"].take(), "paused");
    }
    let audit = p.audit();
    p.cluster.delete("ConfigMap/other");

    if writer == Writer::Pod {
        let commit = p.git.commit();
        eventually("the pod has planned the commit", || {
            let status = p.pod().status();
            status.0.text("/source").contains(&commit[..7])
                && status.set("base").state("ConfigMap/base") == "pending"
        });
    } else {
        // A wait for a set that may not be written would outlast the test's patience.
        p.commit_and_run(&["--run-once", "--timeout=1h"])
            .says(PAUSED);
        p.run(&["--uninstall"]).says("paused");
    }
    let mut writes = audit.writes();
    writes.retain(|write| write.resource != "events");
    assert!(writes.is_empty(), "{writes:#?}");

    p.cluster.annotate(&p.record(), PAUSED, Value::Null);
    if writer == Writer::OneOff {
        p.sync();
    }
    eventually_eq("it resumes", || p.values(SETS), ["2", "2", "-", "2"]);
}
