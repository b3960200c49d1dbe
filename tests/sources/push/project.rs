//! A folder to push from, and a repository of its own in a shared registry.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use crate::harness::process::isolated;
use crate::harness::*;

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::open);
pub static KEY: LazyLock<AgeKey> = LazyLock::new(AgeKey::new);

pub const CHART: &str = "{apiVersion: v2, name: app, version: 1.0.0}";
pub const SETTINGS_TEMPLATE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}'}\ndata: {size: '{{ .Values.size }}'}\n";
pub const SECRET_TEMPLATE: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {password: '{{ .Values.password }}'}\n";

pub struct Project {
    folder: TempDir,
    programs: Programs,
    /// The repository in the registry.
    pub name: String,
}

impl Project {
    pub fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self {
            folder: temp_dir(),
            programs: Programs::new(),
            name: format!("project-{}", COUNT.fetch_add(1, Ordering::Relaxed)),
        }
    }

    pub fn in_work_tree() -> Self {
        let project = Self::new();
        project.git(&["init", "--quiet"]);
        project
    }

    pub fn with(self, name: &str, content: impl ToString) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content.to_string()).unwrap();
        self
    }

    /// A chart in `folder`, with one template.
    pub fn with_chart(self, folder: &str, template: &str) -> Self {
        self.with(&format!("{folder}/Chart.yaml"), CHART)
            .with(&format!("{folder}/templates/a.yaml"), template)
    }

    pub fn link(self, name: &str, target: impl AsRef<std::path::Path>) -> Self {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    #[track_caller]
    pub fn run(&self, program: &str, args: &[&str]) -> String {
        let done = run(isolated(program).args(args).current_dir(&self.folder));
        done.exits(0).stdout
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"];
        self.run("git", &[&identity, args].concat()).trim().into()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = sync(args);
        self.programs.give(command.current_dir(&self.folder));
        command
    }

    pub fn sync(&self, args: &[&str]) -> Run {
        run(&mut self.command(args))
    }

    pub fn url(&self) -> String {
        REGISTRY.url(&format!("{}:1", self.name))
    }

    pub fn try_push(&self, source: &str, flags: &[&str]) -> Run {
        self.sync(&[&["push", &self.url(), "-o", "json", "-f", source], flags].concat())
    }

    #[track_caller]
    pub fn push(&self, source: &str, flags: &[&str]) -> Value {
        serde_json::from_str(&self.try_push(source, flags).exits(0).stdout).unwrap()
    }

    #[track_caller]
    pub fn hash(&self, source: &str, flags: &[&str]) -> String {
        let done = self.sync(&[&["--hash", "-f", source], flags].concat());
        done.exits(0).stdout.trim().into()
    }

    /// Pushes, and shows that the source, the push and a pull agree on the hash.
    #[track_caller]
    pub fn round_trip(&self, source: &str, flags: &[&str]) -> Value {
        let (pushed, hash) = (self.push(source, flags), self.hash(source, flags));
        assert_eq!(pushed["hash"], hash, "{source}");
        assert_eq!(self.hash(&self.url(), flags), hash, "{source}");
        pushed
    }

    #[track_caller]
    pub fn assert_nothing_was_pushed(&self) {
        let pulled = self.sync(&["--hash", "-f", &self.url()]);
        pulled.exits(2).says("does not have it");
    }

    pub fn manifest(&self) -> Value {
        let link = format!(
            "storage/docker/registry/v2/repositories/{}/_manifests/tags/1/current/link",
            self.name
        );
        let digest = fs::read_to_string(REGISTRY.file(&link)).unwrap();
        serde_json::from_slice(&fs::read(REGISTRY.blob(&digest)).unwrap()).unwrap()
    }

    /// What the real `tar` prints for the pushed archive.
    pub fn tar(&self, mode: &str, names: &[&str]) -> String {
        let manifest = self.manifest();
        let layer = REGISTRY.blob(manifest["layers"][0]["digest"].as_str().unwrap());
        self.run("tar", &[&[mode, layer.to_str().unwrap()], names].concat())
    }

    pub fn pushed_paths(&self) -> String {
        self.tar("-tzf", &[]).trim().replace('\n', " ")
    }
}
