//! The folder of one release: the bundles in `input` and `revisions`, and what the release made of them in `recorded`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::interface::Facts;
use super::objects;
use crate::harness::*;

pub struct Release {
    pub folder: PathBuf,
}

impl Release {
    pub fn all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/upgrade");
        let folders = subfolders(&root).into_iter();
        folders.map(|folder| Self { folder }).collect()
    }

    pub fn name(&self) -> &str {
        base_name(&self.folder)
    }

    pub fn sets(&self) -> Vec<Set> {
        let folders = subfolders(&self.folder.join("input")).into_iter();
        folders.map(|folder| Set { folder }).collect()
    }

    pub fn set(&self, name: &str) -> Set {
        let folder = self.folder.join("input").join(name);
        Set { folder }
    }

    /// A set of `revisions`. The first release stored no revisions and ran no hooks, so it has none.
    pub fn revised_set(&self, name: &str) -> Option<Set> {
        let folder = self.folder.join("revisions").join(name);
        folder.exists().then_some(Set { folder })
    }

    /// That set of each release that has it.
    pub fn all_with(name: &str) -> Vec<(Self, Set)> {
        let with_set = |release: Self| release.revised_set(name).map(|set| (release, set));
        let found = Vec::from_iter(Self::all().into_iter().filter_map(with_set));
        assert!(!found.is_empty(), "no release has the set {name}");
        found
    }

    pub fn read(&self, file: &str) -> String {
        let path = self.folder.join("recorded").join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn objects(&self, file: &str) -> Vec<Value> {
        objects::parse(&self.read(file))
    }

    /// Asserts that each line of a recorded file is among the facts. New facts are allowed.
    #[track_caller]
    pub fn assert_kept(&self, file: &str, current: &Facts) {
        let recorded = self.read(file).lines().map(String::from).collect();
        self.assert_subset(file, &recorded, current);
    }

    #[track_caller]
    pub fn assert_subset(&self, file: &str, recorded: &Facts, current: &Facts) {
        let name = self.name();
        assert!(!recorded.is_empty(), "{file} of {name} holds nothing");
        let lost = Vec::from_iter(recorded.difference(current));
        assert!(lost.is_empty(), "lost since {name}, see {file}: {lost:#?}");
    }
}

/// A folder in `input` or `revisions`: a `bundle`, and optionally `flags.txt` with one argument a line.
pub struct Set {
    pub folder: PathBuf,
}

impl Set {
    pub fn name(&self) -> &str {
        base_name(&self.folder)
    }

    /// The path of one of this set's files in `recorded`.
    pub fn file(&self, name: &str) -> String {
        format!("sets/{}/{name}", self.name())
    }

    /// `sync ARGS` for this set.
    pub fn command(&self, args: &[&str]) -> Command {
        let flags = fs::read_to_string(self.folder.join("flags.txt")).unwrap_or_default();
        let mut command = sync(&["-f", "bundle"]);
        command.current_dir(&self.folder);
        command.args(flags.lines()).args(args);
        command
    }

    pub fn command_as(&self, user: &Identity, args: &[&str]) -> Command {
        let mut command = self.command(args);
        command.arg("--kubeconfig").arg(user.kubeconfig());
        command
    }

    /// The output of a mode that needs no cluster.
    #[track_caller]
    pub fn print(&self, args: &[&str]) -> String {
        run(&mut self.command(args)).exits(0).stdout
    }

    /// One pass that must succeed.
    #[track_caller]
    pub fn sync(&self, user: &Identity, args: &[&str]) -> Report {
        let mut command = self.command_as(user, &["--run-once", "-o", "json"]);
        run(command.args(args)).exits(0).report()
    }

    /// Starts the pod, and returns once it holds the Lease and a pass has succeeded.
    #[track_caller]
    pub fn start_pod(&self, user: &Identity) -> Daemon {
        self.start_pod_with(user, &[])
    }

    #[track_caller]
    pub fn start_pod_with(&self, user: &Identity, args: &[&str]) -> Daemon {
        let pod = Daemon::start(self.command_as(user, args).arg("--leader-elect"));
        eventually(&format!("a pass of {} has succeeded", self.name()), || {
            let report = pod.status();
            let is_writer = report.0["role"] == "writer";
            let has_succeeded = report.0["lastPass"]["succeeded"] == true;
            (is_writer && has_succeeded).then_some(()).ok_or(report)
        });
        pod.wait_until_ready();
        pod
    }
}

fn base_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn subfolders(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = paths.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty(), "{} is empty", parent.display());
    folders.sort();
    folders
}
