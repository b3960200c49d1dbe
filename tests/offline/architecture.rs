//! The table of modules in `docs/architecture.md` is true.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The row of each module.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let cells = page
        .lines()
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

/// The code below a path, without its unit tests.
fn code(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path)
            .unwrap()
            .split("#[cfg(test)]\nmod")
            .next()
            .unwrap()
            .into(),
    }
}

/// The first segment of each path that starts with `crate::`.
fn imports(code: &str) -> Vec<String> {
    let first_word = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(char::is_ascii_lowercase)
            .collect()
    };
    let mut found = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let Some(group) = rest.strip_prefix('{') else {
            found.push(first_word(rest));
            continue;
        };
        found.push(first_word(group));
        let mut depth = 0;
        for (index, character) in group.char_indices() {
            match character {
                '{' => depth += 1,
                '}' if depth == 0 => break,
                '}' => depth -= 1,
                ',' if depth == 0 => found.push(first_word(&group[index + 1..])),
                _ => {}
            }
        }
    }
    found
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
    assert!(imports(&code(&modules()["reconcile"])).contains(&"cluster".into()));
    for (module, path) in modules() {
        for import in imports(&code(&path))
            .into_iter()
            .filter(|import| !import.is_empty() && *import != module)
        {
            assert!(rows[&import] < rows[&module], "{module} imports {import}");
        }
    }
}
