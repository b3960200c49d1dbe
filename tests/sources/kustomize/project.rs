//! Files on disk, and what `sync` and kustomize make of them.

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::harness::{self, Programs, Run, process::isolated, run, run_with_input, tools};

pub const KUSTOMIZATION: &str = "kustomization.yaml";
pub const UNRESTRICTED: &str = "--load-restrictor=LoadRestrictionsNone";

pub const WEB: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: nginx:1
        args: [$(NAME)]
        envFrom: [{configMapRef: {name: settings}}]
";

pub fn config(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{key: value}}\n")
}

pub struct Project {
    folder: TempDir,
    pub programs: Programs,
}

impl Project {
    pub fn of(files: &[(&str, &str)]) -> Self {
        let project = Self {
            folder: harness::temp_dir(),
            programs: Programs::new(),
        };
        for (name, text) in files {
            project.write(name, text);
        }
        project
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn link(&self, name: &str, target: &str) -> &Self {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self
    }

    pub fn make_work_tree(&self, name: &str) -> &Self {
        run(isolated("git").args(["init", "-q"]).arg(self.path(name))).exits(0);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `sync -f FOLDER --print-db FLAGS`
    pub fn command(&self, folder: &str, flags: &[&str]) -> Command {
        let mut command = harness::sync(&[&["-f", folder, "--print-db"], flags].concat());
        self.programs.give(&mut command).current_dir(&self.folder);
        command
    }

    #[track_caller]
    pub fn print(&self, folder: &str, flags: &[&str]) -> String {
        let mut command = self.command(folder, flags);
        run(command.arg("--show-secrets")).exits(0).stdout
    }

    #[track_caller]
    pub fn refused(&self, folder: &str, flags: &[&str]) -> Run {
        let run = run(&mut self.command(folder, flags)).exits(2);
        assert_eq!(run.stdout, "");
        assert!(!run.mentions("/source-0"), "it names the copy\n{run}");
        assert_eq!(fs::read_dir(self.programs.scratch()).unwrap().count(), 0);
        run
    }

    pub fn kustomize(&self, folder: &str, flags: &[&str]) -> Command {
        let mut command = isolated(tools::path("kustomize"));
        command.args(["build", folder]).args(flags);
        self.programs.give(&mut command).current_dir(&self.folder);
        command
    }

    /// The database of `kustomize build FOLDER FLAGS | sync -f -`.
    #[track_caller]
    pub fn piped(&self, folder: &str, flags: &[&str]) -> String {
        database(&run(&mut self.kustomize(folder, flags)).exits(0).stdout)
    }

    /// Returns the database.
    #[track_caller]
    pub fn assert_as_piped(&self, folder: &str, kustomize_flags: &[&str]) -> String {
        let printed = self.print(folder, &[]);
        let text = fs::read_to_string(self.path(folder).join(KUSTOMIZATION));
        assert_eq!(printed, self.piped(folder, kustomize_flags), "{text:?}");
        printed
    }
}

#[track_caller]
pub fn database(manifests: &str) -> String {
    let mut sync = harness::sync(&["-f", "-", "--print-db", "--show-secrets"]);
    run_with_input(&mut sync, manifests).exits(0).stdout
}
