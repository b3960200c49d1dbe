//! The table of modules in `docs/architecture.md` is true, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::imports::{circles, graph};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The row of each module.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let (_, section) = page.split_once("## Modules").unwrap();
    let cells = section
        .lines()
        .take_while(|line| !line.starts_with("## "))
        .filter_map(|line| line.split('|').nth(2))
        .enumerate();
    cells
        .flat_map(|(row, cell)| {
            cell.split('`')
                .skip(1)
                .step_by(2)
                .map(move |name| (name.into(), row))
        })
        .collect()
}

fn modules() -> BTreeMap<String, PathBuf> {
    let paths = fs::read_dir(root().join("src"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let named = paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path));
    named
        .filter(|(name, _)| name != "bin" && name != "lib")
        .collect()
}

/// The path below `src` and the text of each file of the library.
fn sources() -> Vec<(String, String)> {
    let src = root().join("src");
    let mut unread = Vec::from_iter(modules().into_values());
    let mut sources = Vec::new();
    unread.push(src.join("lib.rs"));
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(
                fs::read_dir(path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(&src).unwrap().to_str().unwrap();
            sources.push((name.into(), fs::read_to_string(&path).unwrap()));
        }
    }
    sources
}

fn module_of(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

#[test]
fn the_page_lists_every_module_and_no_other() {
    assert_eq!(
        Vec::from_iter(rows().into_keys()),
        Vec::from_iter(modules().into_keys())
    );
}

#[test]
fn a_module_imports_only_from_the_rows_above_its_own() {
    let rows = rows();
    let mut imports = BTreeSet::new();
    let graph = graph(&sources());
    // The root has no row, and exports from any.
    for (file, used) in graph.iter().filter(|(file, _)| module_of(file) != "lib") {
        imports.extend(used.iter().map(|other| (module_of(file), module_of(other))));
    }
    assert!(imports.contains(&("reconcile", "cluster")));
    for (module, import) in imports
        .into_iter()
        .filter(|(module, import)| module != import)
    {
        assert!(rows[import] < rows[module], "{module} imports {import}");
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = circles(&graph(&sources()));
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_however_its_import_is_written() {
    const MOD: &str = "mod a; mod b; pub use a::A; pub use b::*; pub struct Shared;";
    const A: &str = "use super::b::B; pub struct A; pub fn helper() {}";
    const WITH_A: &[&str] = &["m/a.rs -> m/b.rs -> m/a.rs"];
    for (import, expected) in [
        ("use super::a::A;", WITH_A),
        ("use super::A as Renamed;", WITH_A),
        ("use crate::{m::{self, A}};", WITH_A),
        ("use super::a::*;", WITH_A),
        ("use super::a; fn f() { a::helper() }", WITH_A),
        ("fn f() { vec![crate::m::A]; }", WITH_A),
        ("mod inner { use super::super::A; }", WITH_A),
        (
            "use super::Shared;",
            &[
                "m/a.rs -> m/b.rs -> m/mod.rs -> m/a.rs",
                "m/b.rs -> m/mod.rs -> m/b.rs",
            ],
        ),
        ("use std::fmt; // super::A", &[]),
        ("#[cfg(test)] mod tests { use crate::m::A; }", &[]),
    ] {
        let b = format!("pub struct B; {import}");
        let files = [
            ("lib.rs", "mod m;"),
            ("m/mod.rs", MOD),
            ("m/a.rs", A),
            ("m/b.rs", &b),
        ];
        let files = files.map(|(name, text)| (name.into(), text.into()));
        assert_eq!(
            Vec::from_iter(circles(&graph(&files))),
            expected,
            "{import}"
        );
    }
}
