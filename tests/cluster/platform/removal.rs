//! Sets that leave the list, and `--uninstall`.

use crate::harness::audit::Audit;
use crate::harness::{platform::*, *};
use crate::release::hooks::hook;

/// `app` follows `base`. Each has a ConfigMap of its name, and a delete hook.
fn with_delete_hooks(p: &Platform) -> [Value; 2] {
    for set in ["app", "base"] {
        let farewell = hook(&format!("leave-{set}"), "pre-delete");
        p.git.fill(set, [config_map(set, "1"), farewell]);
    }
    [entry_after("app", "base"), entry("base")]
}

#[track_caller]
fn assert_dependant_went_first(audit: &Audit) {
    let steps = audit.writes().into_iter().filter(|write| {
        let is_hook = write.resource == "jobs" && write.code == 201;
        is_hook || (write.verb == "delete" && ["app", "base"].contains(&&*write.name))
    });
    assert_eq!(
        Vec::from_iter(steps.map(|write| write.name)),
        ["leave-app", "app", "leave-base", "base"]
    );
}

by_each_writer!(a_set_that_leaves_goes_after_its_dependants_with_its_delete_hooks);
fn a_set_that_leaves_goes_after_its_dependants_with_its_delete_hooks(writer: Writer) {
    let p = Platform::shared(writer);
    let more = [entry("kept").with("/prune", false), entry("stays")];
    p.git
        .fill("kept", [config_map("kept", "1")])
        .fill("stays", [config_map("stays", "1")])
        .list([with_delete_hooks(&p), more].concat());
    p.deliver("app ready, base ready, kept ready, stays ready");
    let audit = p.audit();

    p.git
        .remove("sets/app")
        .remove("sets/base")
        .list([entry("stays")]);
    p.deliver("stays ready");

    assert_dependant_went_first(&audit);
    let values = p.values(["app", "base", "kept", "stays"]);
    assert_eq!(values, ["-", "-", "1", "1"]);
    let mut left = p.bookkeeping();
    left.retain(|key| key.contains(&format!("{}.", p.name)) && !key.contains(".stays"));
    assert_eq!(left, [""; 0]);
}

#[test]
fn many_sets_that_leave_at_once_are_held_and_so_is_an_empty_list() {
    let p = Platform::shared(Writer::OneOff);
    let sets = ["a", "b", "c", "d", "e", "f", "stays"];
    for set in sets {
        p.git.fill(set, [config_map(set, "1")]);
    }
    // The sets that leave have few of the objects.
    let many = (0..20).map(|number| config_map(&format!("stays-{number}"), "1"));
    p.git
        .fill("stays", many)
        .list([json!({"each": "../sets/*"})]);
    p.commit_and_run(&["--run-once"]).exits(0);

    for set in &sets[..6] {
        p.git.remove(&format!("sets/{set}"));
    }
    // The second run must not count from what the first has recorded.
    for _ in 0..2 {
        let report = p.deliver("a held, b held, c held, d held, e held, f held, stays ready");
        let message = report.set("a").0.text("/message").to_owned();
        assert!(message.contains("--allow-prune many"), "{message}");
        assert_eq!(p.values(["a", "f"]), ["1", "1"]);
    }

    p.sync_with(&["--allow-prune", "many"]);
    assert_eq!(p.values(["a", "f", "stays-0"]), ["-", "-", "1"]);

    p.git.list([]);
    let refused = p.commit_and_run(&["--run-once"]).exits(2);
    refused.says("--allow-prune empty");
    assert_eq!(p.values(["stays-0"]), ["1"]);
}

#[test]
fn an_uninstall_goes_in_reverse_order_and_leaves_nothing_with_or_without_the_source() {
    for has_source in [true, false] {
        let p = Platform::shared(Writer::OneOff);
        let kind = crd(&p.group(), "Widget");
        let widget = object(&format!("{}/v1", p.group()), "Widget", "one");
        let more = ["kinds", "widgets"].map(entry);
        p.git
            .fill("kinds", [kind.clone()])
            .fill("widgets", [widget, secret("login", "1")])
            .list([with_delete_hooks(&p), more].concat());
        p.deliver("app ready, base ready, kinds ready, widgets ready");
        let audit = p.audit();

        let flags = ["--uninstall", "-o", "json"];
        let run = match has_source {
            true => p.run(&flags),
            false => p.ask(&flags),
        };

        let report = run.exits(0).report();
        assert_eq!(report.set("base").0["status"], "removed");
        assert_eq!(report.set_states(), "");
        assert_dependant_went_first(&audit);
        assert_eq!(p.bookkeeping(), [""; 0]);
        assert!(!p.cluster.exists(&kind.key()));
        assert!(p.cluster.list("Job.batch").is_empty() && p.cluster.list("Secret").is_empty());
    }
}

#[test]
fn a_preview_shows_what_a_removal_deletes() {
    let p = Platform::shared(Writer::OneOff);
    for set in ["old", "stays"] {
        p.git.fill(set, [config_map(set, "1")]);
    }
    p.git.list(["old", "stays"].map(entry));
    p.deliver("old ready, stays ready");

    p.git.list([entry("stays")]);
    let report = p.commit_and_run(&["--diff"]).exits(1).report();

    assert_eq!(report.set("old").0["status"], "removed");
    assert_eq!(report.set("old").state("ConfigMap/old"), "deleted");
    assert_eq!(p.values(["old"]), ["1"]);
}

#[test]
fn a_leaving_set_whose_record_cannot_be_read_still_counts_as_one_of_many() {
    let p = Platform::shared(Writer::OneOff);
    let sets = ["a", "b", "c", "d", "e", "f", "stays"];
    for set in sets {
        p.git.fill(set, [config_map(set, "1")]);
    }
    p.git.list(sets.map(entry));
    p.commit_and_run(&["--run-once"]).exits(0);
    p.cluster
        .annotate(&p.record_of("f"), "syncpod.dev/format", "99");

    p.git.list([entry("stays")]);
    p.commit_and_run(&["--run-once"])
        .exits(1)
        .says("--allow-prune many");

    assert_eq!(p.values(sets), ["1"; 7]);
}
