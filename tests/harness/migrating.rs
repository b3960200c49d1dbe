//! The commands of `docs/migrating.md`, for the tests that follow them.

use super::Run;

/// The blocks of commands under a tool's heading: try, stop, take over, remove.
pub fn steps(tool: &str) -> [&'static str; 4] {
    let page = include_str!("../../docs/migrating.md");
    let (_, section) = page.split_once(&format!("### {tool}\n")).unwrap();
    let (section, _) = section.split_once("\n### ").unwrap();
    let blocks = section.split("```sh\n").skip(1);
    let blocks = blocks.map(|it| it.split_once("```").unwrap().0);
    Vec::from_iter(blocks).try_into().unwrap()
}

/// Shows that a diff has changes, and that each is of our marks or of these.
#[track_caller]
pub fn assert_only_marks(diff: &Run, of_tool: &[&str]) {
    let ours = [
        "syncpod.dev/",
        "applyset.kubernetes.io/part-of",
        "owned-by-sync-pod",
    ];
    let is_mark = |line: &str| {
        ours.iter().chain(of_tool).any(|it| line.contains(it))
            || matches!(line.trim(), "annotations:" | "labels:")
    };
    let mut changes = diff
        .stdout
        .lines()
        .filter(|it| it.starts_with("+ ") || it.starts_with("- "));
    assert!(changes.clone().count() > 0, "{diff}");
    assert_eq!(changes.find(|it| !is_mark(&it[1..])), None, "{diff}");
}
