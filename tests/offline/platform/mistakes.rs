//! Each mistake in a platform is reported with its file and line.

use super::*;

/// `entries` begin on line 4. The folders `a` and `b` have one object each.
fn with_entries(entries: &[&str]) -> Folder {
    let entries = String::from_iter(entries.iter().map(|it| format!("  - {it}\n")));
    platform(&format!("sets:\n{entries}"))
        .with("a/a.json", config_map("a", "1").to_string())
        .with("b/a.json", config_map("b", "1").to_string())
}

#[track_caller]
fn assert_refused(folder: &Folder, modes: &[&str], words: &[&str]) {
    for mode in modes {
        let done = on(folder, &[mode]).exits(2);
        assert_eq!(words.iter().fold(done, |done, it| done.says(it)).stdout, "");
    }
}

const BOTH: &[&str] = &["--print-sets", "--hash"];

#[test]
fn a_wrong_entry_is_named_by_its_line() {
    for (second, word) in [
        ("{name: b, path: ../b, dependsOn: [c]}", "dependsOn"),
        ("{name: b, path: ../b, dependsOn: [b]}", "b"),
        ("{name: a, path: ../b}", "sync.yaml:4"),
        ("{each: '../none/*'}", "each"),
        ("{name: b, path: ../b, timeout: soon}", "timeout"),
        (
            "{name: b, path: ../b, rollbackOnFailure: maybe}",
            "rollbackOnFailure",
        ),
        ("{name: b, path: ../b, allowPrune: [cats]}", "allowPrune"),
        ("{name: b, path: ../b, dependOn: [a]}", "dependOn"),
        ("{name: B.c, path: ../b}", "name"),
        ("{name: b}", "path"),
        ("{path: ../b, each: '../*'}", "each"),
    ] {
        let folder = with_entries(&["{name: a, path: ../a}", second]);
        assert_refused(&folder, BOTH, &["prod/sync.yaml:5", word]);
    }
}

#[test]
fn a_cycle_is_shown_with_each_of_its_steps() {
    let folder = with_entries(&[
        "{name: a, path: ../a, dependsOn: [b]}",
        "{name: b, path: ../b, dependsOn: [a]}",
    ]);
    let words = ["cycle", "a follows b", "sync.yaml:4", "sync.yaml:5"];
    assert_refused(&folder, BOTH, &words);
}

#[test]
fn an_object_can_be_in_only_one_set() {
    let again = format!("{}\n---\n{}", config_map("c", "1"), config_map("a", "2"));
    let folder = with_entries(&["{name: a, path: ../a}", "{name: b, path: ../b}"]);
    let words = ["ConfigMap/home/a", "a/a.json:1", "b/more.yaml:3"];
    assert_refused(&folder.with("b/more.yaml", again), &["--hash"], &words);
}

#[test]
fn a_set_has_no_sets_of_its_own() {
    let inner = "name: inner\nsets: [{name: b, path: ../b}]";
    let folder = with_entries(&["{name: a, path: ../a}"]).with("a/sync.yaml", inner);
    assert_refused(&folder, BOTH, &["a/sync.yaml", "sets of its own"]);
}

#[test]
fn a_folder_that_is_missing_is_no_empty_set() {
    let folder = with_entries(&["{name: a, path: ../gone}"]);
    assert_refused(&folder, BOTH, &["sync.yaml:4", "gone does not exist"]);
}

#[test]
fn a_manifest_that_is_in_no_set_is_not_dropped_in_silence() {
    let stray = config_map("stray", "1").to_string();
    let folder = with_entries(&["{name: a, path: ../a}"]).with("prod/stray.json", stray);
    assert_refused(&folder, BOTH, &["prod/stray.json"]);
}

#[test]
fn the_settings_of_one_set_do_not_stand_beside_sets() {
    let folder = platform("wait: all\nsets: [{name: a, path: ../a}]");
    assert_refused(&folder, BOTH, &["sync.yaml:3", "`wait`"]);
}

#[test]
fn a_platform_cannot_have_the_name_of_a_hubs_records() {
    let folder = with_entries(&["{name: a, path: ../a}"]);
    for name in ["link", "mirror"] {
        on(&folder, &["--hash", "--name", name])
            .exits(2)
            .says("a hub uses the name");
    }
}
