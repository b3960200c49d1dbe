//! New keys, and the real `sops` and `cosign` that use them.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::process::isolated;
use super::{Registry, run, temp_dir, tools};

pub struct AgeKey {
    pub path: String,
    recipient: String,
    files: TempDir,
}

impl AgeKey {
    pub fn new() -> Self {
        let files = temp_dir();
        let path = format!("{}/keys.txt", files.path().display());
        let keygen =
            |flag: &str| run(isolated(tools::path("age-keygen")).arg(flag).arg(&path)).exits(0);
        keygen("-o");
        Self {
            recipient: keygen("-y").stdout.trim().into(),
            path,
            files,
        }
    }

    pub fn sops(&self) -> Command {
        let mut command = isolated(tools::path("sops"));
        command
            .env("SOPS_AGE_KEY_FILE", &self.path)
            .env("SOPS_DISABLE_VERSION_CHECK", "1");
        command.current_dir(&self.files);
        command
    }

    /// The name's extension chooses the format.
    #[track_caller]
    pub fn encrypt(&self, name: &str, text: impl ToString, flags: &[&str]) -> String {
        self.on_file(
            name,
            &text.to_string(),
            &[&["--encrypt", "--age", &self.recipient], flags].concat(),
        )
    }

    /// Only the values under `data` and `stringData`, as is usual for Kubernetes.
    #[track_caller]
    pub fn encrypt_data(&self, manifest: impl ToString) -> String {
        self.encrypt(
            "a.yaml",
            manifest,
            &["--encrypted-regex", "^(data|stringData)$"],
        )
    }

    #[track_caller]
    pub fn decrypt(&self, name: &str, text: &str) -> String {
        self.on_file(name, text, &["decrypt"])
    }

    #[track_caller]
    fn on_file(&self, name: &str, text: &str, args: &[&str]) -> String {
        // Tests may share a key, so each call has a folder of its own.
        let folder = temp_dir();
        fs::write(folder.path().join(name), text).unwrap();
        let mut sops = self.sops();
        run(sops.current_dir(&folder).args(args).arg(name))
            .exits(0)
            .stdout
    }
}

pub struct CosignKey {
    pub public: String,
    files: TempDir,
}

impl CosignKey {
    pub const OLD_FORMAT: &[&str] = &["sign", "--new-bundle-format=false"];
    pub const NEW_FORMAT: &[&str] = &["sign"];

    pub fn new() -> Self {
        let files = temp_dir();
        let key = Self {
            public: format!("{}/cosign.pub", files.path().display()),
            files,
        };
        run(key.cosign().arg("generate-key-pair")).exits(0);
        key
    }

    fn cosign(&self) -> Command {
        let mut command = isolated(tools::path("cosign"));
        command.env("COSIGN_PASSWORD", "").current_dir(&self.files);
        command
    }

    /// Signs or attests without any public service. `pushed` is what `sync push` printed.
    #[track_caller]
    pub fn sign(&self, registry: &Registry, pushed: &str, how: &[&str]) {
        let mut command = self.cosign();
        command
            .args(how)
            .args(["-y", "--key", "cosign.key", "--use-signing-config=false"]);
        command.args(["--tlog-upload=false", "--allow-http-registry", pushed]);
        run(registry.log_in(&mut command)).exits(0);
    }
}
