//! Finds the server and client programs, and installs pinned versions of those that are missing.

mod release;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::release::architecture;
use self::release::{Package, Release};

/// The tests of the real node install all of these before they leave the network.
pub const ALL: [&str; 14] = [
    "coredns",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubelet",
    "kubectl",
    "helm",
    "kustomize",
    "age-keygen",
    "sops",
    "cosign",
    "docker-registry",
];

/// The newest and the oldest supported release. The first is the default.
const KUBERNETES: [&str; 2] = ["1.34.3", "1.29.4"];

/// The path of one of [`ALL`], of `oras` or `sshd`, or of `argocd` or `redis-server`.
pub fn path(name: &str) -> PathBuf {
    Toolbox::from_env().path(name)
}

/// A `PATH` that has these programs themselves, with no script between.
pub fn path_with(names: &[&str]) -> OsString {
    let folders = names
        .iter()
        .map(|name| path(name).parent().unwrap().to_owned());
    let system = env::var_os("PATH").unwrap();
    env::join_paths(folders.chain(env::split_paths(&system))).unwrap()
}

pub fn pinned_version(name: &str) -> String {
    Release::of(name, KUBERNETES[0]).version
}

pub fn policy_api_version() -> &'static str {
    Toolbox::from_env().policy_api_version()
}

pub struct Toolbox {
    /// Folders that may hold the programs, or a conda that can install them.
    pub search: Vec<PathBuf>,
    pub cache: PathBuf,
    /// A chosen Kubernetes version. Programs found in `search` may be of any, so these then come from the cache.
    pub kubernetes: Option<String>,
    /// Serves `https://HOST/PATH` as `MIRROR/HOST/PATH`.
    pub mirror: Option<String>,
}

impl Toolbox {
    pub fn from_env() -> Self {
        let var = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let user_cache = var("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")));
        let default_cache = user_cache.unwrap_or_else(env::temp_dir).join("syncpod");
        let lists = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(var);
        Self {
            search: lists
                .flat_map(|list| env::split_paths(&list).collect::<Vec<_>>())
                .collect(),
            cache: var("SYNC_TEST_CACHE").map_or(default_cache, PathBuf::from),
            kubernetes: var("SYNC_TEST_KUBERNETES"),
            mirror: var("SYNC_TEST_MIRROR"),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.find(name)
            .unwrap_or_else(|problem| panic!("{problem}"))
    }

    /// The API version of admission policies. On Kubernetes 1.29 they are beta, and behind a feature gate.
    pub fn policy_api_version(&self) -> &'static str {
        match self.kubernetes_version().starts_with("1.29.") {
            true => "admissionregistration.k8s.io/v1beta1",
            false => "admissionregistration.k8s.io/v1",
        }
    }

    pub fn find(&self, name: &str) -> Result<PathBuf, String> {
        let version_is_chosen = self.kubernetes.is_some() && name.starts_with("kube");
        // The settings and folders that sshd needs differ between builds.
        let is_pinned = version_is_chosen || name == "sshd";
        if !is_pinned && let Some(found) = self.search_for(name) {
            return Ok(found);
        }
        let release = Release::of(name, self.kubernetes_version());
        self.install(&release).map_err(|cause| {
            format!(
                "{name} {} is missing and could not be installed: {cause}\n\
                 Put it on PATH or in the folder KUBEBUILDER_ASSETS, or install micromamba.",
                release.version
            )
        })
    }

    fn kubernetes_version(&self) -> &str {
        let Some(chosen) = &self.kubernetes else {
            return KUBERNETES[0];
        };
        KUBERNETES
            .into_iter()
            .find(|pinned| pinned.starts_with(&format!("{chosen}.")))
            .unwrap_or(chosen)
    }

    fn search_for(&self, name: &str) -> Option<PathBuf> {
        self.search
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())
    }

    fn install(&self, release: &Release) -> Result<PathBuf, String> {
        let in_cache = |error| format!("{}: {error}", self.cache.display());
        let prefix = self
            .cache
            .join(format!("{}-{}", release.name, release.version));
        let (program, complete) = (
            prefix.join("bin").join(&release.name),
            prefix.join("complete"),
        );

        fs::create_dir_all(&self.cache).map_err(in_cache)?;
        let lock = File::create(self.cache.join("lock")).map_err(in_cache)?;
        lock.lock().map_err(in_cache)?;
        if !complete.exists() {
            eprintln!(
                "installing {} {} into {}",
                release.name,
                release.version,
                prefix.display()
            );
            let installed = match release.package {
                Package::Conda(package) => {
                    self.install_with_conda(package, &release.version, &prefix)
                }
                Package::Debian => unpack_debian_package(&release.name, &prefix),
            };
            installed.or_else(|conda| {
                release
                    .download(self.mirror.as_deref(), &program)
                    .map_err(|download| format!("{conda}; {download}"))
            })?;
            fs::write(complete, "").map_err(in_cache)?;
        }
        Ok(program)
    }

    fn install_with_conda(
        &self,
        package: &str,
        version: &str,
        prefix: &Path,
    ) -> Result<(), String> {
        let conda = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(|name| self.search_for(name));
        let conda = conda.ok_or("found no micromamba, mamba or conda")?;
        // An interrupted install leaves a folder that conda would refuse.
        let _ = fs::remove_dir_all(prefix);
        succeed(
            Command::new(conda)
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(prefix)
                .arg(format!("{package}={version}")),
        )
    }
}

/// This needs no root, and starts no service.
fn unpack_debian_package(name: &str, prefix: &Path) -> Result<(), String> {
    const SCRIPT: &str = r#"mkdir -p "$2" && cd "$2" && apt-get download "$1" && dpkg-deb -x "$1"_*.deb . && ln -sfn usr/bin bin"#;
    succeed(
        Command::new("sh")
            .args(["-c", SCRIPT, "sh", name])
            .arg(prefix),
    )
}

/// Installing takes as long as the network does, so unlike [`super::run`] this has no deadline.
fn succeed(command: &mut Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    let output = super::process::supervised(command)
        .output()
        .map_err(|error| format!("{program}: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!(
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    ))
}
