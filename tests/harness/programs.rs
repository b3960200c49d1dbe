//! The programs that `sync` runs, as a `PATH` of a test's own. It logs their starts, and can replace or remove one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{temp_dir, tools};

pub struct Programs(TempDir);

impl Programs {
    /// git, helm, kustomize, sops and ssh. Nothing else is on this `PATH`.
    pub fn new() -> Self {
        let programs = Self(temp_dir());
        fs::create_dir(programs.bin()).unwrap();
        fs::create_dir(programs.scratch()).unwrap();
        for name in ["helm", "kustomize", "sops"] {
            programs.replace(
                name,
                &format!("exec '{}' \"$@\"", tools::path(name).display()),
            );
        }
        for name in ["git", "ssh"] {
            programs.replace(name, &format!("exec {name} \"$@\""));
        }
        programs
    }

    /// Puts a shell script in a program's place. The script has the test's own `PATH`.
    pub fn replace(&self, name: &str, script: &str) -> &Self {
        let (path, log) = (self.bin().join(name), self.0.path().join("starts"));
        let system = std::env::var("PATH").unwrap();
        let text = format!(
            "#!/bin/sh\nprintf '%s\\n' \"{name} $*\" >>'{}'\nPATH='{system}'\n{script}\n",
            log.display()
        );
        // A file that this process had open for writing could not be run while a fork still holds it.
        let mut write = Command::new("sh");
        write
            .args(["-c", "rm -f \"$0\"; printf %s \"$1\" >\"$0\""])
            .arg(&path)
            .arg(text);
        assert!(write.status().unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn remove(&self, name: &str) -> &Self {
        fs::remove_file(self.bin().join(name)).unwrap();
        self
    }

    /// Gives a command these programs, and [`Self::scratch`] as its `TMPDIR`.
    pub fn give<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("PATH", self.bin())
            .env("TMPDIR", self.scratch())
    }

    /// Each start since the last call, with its arguments.
    pub fn take_starts(&self) -> Vec<String> {
        let log = self.0.path().join("starts");
        let text = fs::read_to_string(&log).unwrap_or_default();
        let _ = fs::remove_file(log);
        text.lines().map(Into::into).collect()
    }

    pub fn scratch(&self) -> PathBuf {
        self.0.path().join("scratch")
    }

    fn bin(&self) -> PathBuf {
        self.0.path().join("bin")
    }
}
