//! A bundle on disk, and what `sync` makes of it.

use std::{fs, path::PathBuf};

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{self, Run};

/// The start of a manifest that may hold any fields.
pub const THING: &str = "apiVersion: example.test/v1\nkind: Thing\nmetadata: {name: a}\n";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(harness::temp_dir())
    }

    /// A folder whose only file is `a.yaml`.
    pub fn of(manifests: impl AsRef<[u8]>) -> Self {
        Self::new().with("a.yaml", manifests)
    }

    pub fn of_objects(objects: &[Value]) -> Self {
        Self::of(
            objects
                .iter()
                .map(|object| format!("{object}\n---\n"))
                .collect::<String>(),
        )
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn link(self, name: &str, target: &str) -> Self {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs `sync ARGS` inside the folder.
    pub fn sync(&self, args: &[&str]) -> Run {
        harness::run(harness::sync(args).current_dir(&self.0))
    }

    #[track_caller]
    pub fn hash(&self) -> String {
        self.sync(&["-f", ".", "--hash"]).exits(0).stdout
    }

    #[track_caller]
    pub fn print(&self, args: &[&str]) -> Run {
        self.sync(&[&["-f", ".", "--print-db", "--show-secrets"], args].concat())
    }

    #[track_caller]
    pub fn objects(&self) -> Vec<Value> {
        documents(&self.print(&[]).exits(0).stdout)
    }

    #[track_caller]
    pub fn refused(&self) -> Run {
        let run = self.print(&[]).exits(2);
        assert_eq!(run.stdout, "");
        run
    }
}

/// Reads printed YAML with a parser that is not the one under test.
pub fn documents(printed: &str) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_str(printed)
        .map(|document| Value::deserialize(document).unwrap());
    documents.filter(|document| !document.is_null()).collect()
}

#[track_caller]
pub fn hash_of_piped(input: &str) -> String {
    harness::run_with_input(&mut harness::sync(&["-f", "-", "--hash"]), input)
        .exits(0)
        .stdout
}

pub fn names(objects: &[Value]) -> Vec<&str> {
    objects
        .iter()
        .map(|object| object["metadata"]["name"].as_str().unwrap())
        .collect()
}

pub fn named(name: &str) -> String {
    THING.replace("name: a", &format!("name: {name}"))
}
