//! Container images made from local files, since the node can pull none.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::super::process::isolated;
use super::super::{run, sync_binary, temp_dir, tools};
use super::namespaces;

/// The name of [`Image::busybox`] on the node. The workloads of `manifests` and the pod sandboxes use it.
pub const APP_IMAGE: &str = "example.test/app:1";

/// The name of [`Image::sync`] on the node, as in `deploy/`.
pub const SYNC_IMAGE: &str = "syncpod:dev";

/// An image of one layer.
pub struct Image {
    root: TempDir,
    config: Value,
}

impl Image {
    pub fn empty() -> Self {
        let root = temp_dir();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        Self {
            root,
            config: json!({"Env": ["PATH=/bin"]}),
        }
    }

    /// Busybox with all of its commands in `/bin`. Without a command of its own, a container idles until SIGTERM.
    pub fn busybox() -> Self {
        let busybox = run(isolated("sh").args(["-c", "command -v busybox"])).exits(0);
        let busybox = busybox.stdout.trim();
        let mut image = Self::empty().program("/bin/busybox", busybox);
        let commands = run(isolated(busybox).arg("--list")).exits(0).stdout;
        for name in commands.lines().filter(|name| *name != "busybox") {
            symlink("busybox", image.place(&format!("/bin/{name}"))).unwrap();
        }
        let tmp = image.place("/tmp");
        fs::create_dir(&tmp).unwrap();
        fs::set_permissions(tmp, Permissions::from_mode(0o1777)).unwrap();
        image.config["Cmd"] = json!(["sh", "-c", "trap 'exit 0' TERM; sleep 365d & wait"]);
        image
    }

    /// The program under test, with the path, user and entrypoint that the Dockerfile gives it.
    pub fn sync() -> Self {
        Self::empty().with_sync()
    }

    /// As the Dockerfile's target `programs`, from this machine's programs and with busybox as the shell.
    pub fn sync_with_programs() -> Self {
        let output = |script: &str| {
            let ran = run(isolated("sh").args(["-c", script])).exits(0);
            ran.stdout.trim().to_owned()
        };
        let mut image = Self::busybox().with_sync();
        for name in ["helm", "kustomize", "sops"] {
            image = image.program(&format!("/bin/{name}"), tools::path(name));
        }
        let helpers = output("git --exec-path");
        let https = format!("{helpers}/git-remote-https");
        image
            .program("/bin/git", format!("{helpers}/git"))
            .program(&https, &https)
            .program("/bin/ssh", output("command -v ssh"))
            .file(
                "/etc/passwd",
                "syncpod:x:65532:65532::/nonexistent:/bin/false\n",
            )
    }

    fn with_sync(self) -> Self {
        let mut lines = include_str!("../../../Dockerfile").lines();
        let user = lines.find_map(|line| line.strip_prefix("USER ")).unwrap();
        self.program("/sync", sync_binary())
            .entrypoint(&["/sync"])
            .user(user)
    }

    /// Copies a local program to `path`, and the shared libraries that it needs to their own paths.
    pub fn program(self, path: &str, local: impl AsRef<Path>) -> Self {
        fs::copy(&local, self.place(path)).expect("copy a program into an image");
        // For a static program ldd lists no path.
        let libraries = run(isolated("ldd").arg(local.as_ref())).stdout;
        let paths = libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'));
        for library in paths {
            fs::copy(library, self.place(library)).expect("copy a library into an image");
        }
        self
    }

    /// Adds a file that every user may read and execute.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let target = self.place(path);
        // Writing through one of busybox's links would replace busybox itself.
        let _ = fs::remove_file(&target);
        fs::write(&target, content).unwrap();
        fs::set_permissions(target, Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn entrypoint(mut self, command: &[&str]) -> Self {
        self.config["Entrypoint"] = json!(command);
        self.config["Cmd"] = Value::Null;
        self
    }

    pub fn user(mut self, user: &str) -> Self {
        self.config["User"] = user.into();
        self
    }

    /// Puts the image on the running node as `NAME:TAG`. The kubelet would try to pull the tag `latest`.
    #[track_caller]
    pub fn load(&self, name: &str) {
        assert!(
            namespaces::entered(),
            "start the node first, with Scenario::with_real_pods()"
        );
        let parts = temp_dir();
        let layer = parts.path().join("layer.tar");
        tar(self.root.path(), &layer, &["."]);
        let digest = hex::encode(Sha256::digest(fs::read(&layer).unwrap()));
        let config = json!({
            "os": "linux", "architecture": tools::architecture(), "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
        fs::write(parts.path().join("config.json"), config.to_string()).unwrap();
        fs::write(parts.path().join("manifest.json"), manifest.to_string()).unwrap();

        let archive = parts.path().join("image.tar");
        let members = ["manifest.json", "config.json", "layer.tar"];
        tar(parts.path(), &archive, &members);
        run(isolated("ctr")
            .args(["--namespace=k8s.io", "images", "import"])
            .arg("--snapshotter=native")
            .arg(archive))
        .exits(0);
    }

    /// Where a path of the image lies on disk. Its folder exists.
    fn place(&self, path: &str) -> PathBuf {
        let target = self.root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        target
    }
}

fn tar(folder: &Path, archive: &Path, members: &[&str]) {
    let mut command = isolated("tar");
    command.current_dir(folder).arg("-cf").arg(archive);
    run(command.args(members)).exits(0);
}
