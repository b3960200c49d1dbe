//! The commands in the manual, for the tests that follow them.

use std::fs;
use std::path::Path;

use super::Run;

pub struct Block {
    pub commands: String,
    /// The block of text that follows, if any.
    pub output: Option<String>,
}

/// `name` is a path in `docs`.
pub fn page(name: &str) -> String {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    fs::read_to_string(docs.join(name)).unwrap()
}

pub fn blocks(text: &str) -> Vec<Block> {
    let mut blocks = Vec::<Block>::new();
    for fenced in text.split("```").skip(1).step_by(2) {
        match (fenced.split_once('\n').unwrap(), blocks.last_mut()) {
            (("sh", commands), _) => blocks.push(Block {
                commands: commands.into(),
                output: None,
            }),
            (("text", output), Some(last)) => last.output = Some(output.into()),
            _ => {}
        }
    }
    blocks
}

/// The first blocks of commands under a heading.
pub fn commands<const N: usize>(name: &str, heading: &str) -> [String; N] {
    let page = page(name);
    let (_, section) = page.split_once(&format!("## {heading}\n")).unwrap();
    let section = section.split("\n## ").next().unwrap();
    let found = blocks(section).into_iter().map(|it| it.commands);
    Vec::from_iter(found.take(N)).try_into().unwrap()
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
