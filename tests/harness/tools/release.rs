//! The pinned release of each program, and its official download.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::super::{RUNTIME, temp_dir};
use super::succeed;

pub struct Release {
    pub name: String,
    pub version: String,
    pub package: Package,
    /// `None` for a program that only a package brings.
    download: Option<Download>,
}

pub enum Package {
    Conda(&'static str),
    /// It has the program's name.
    Debian,
}

struct Download {
    /// Host and path of the folder that holds `file` and `checksums`.
    folder: String,
    file: String,
    checksums: String,
    /// Where the program lies inside `file`, if that is an archive.
    member: Option<String>,
}

impl Release {
    pub fn of(name: &str, kubernetes: &str) -> Self {
        let pinned =
            |version: &str, package| (name.to_owned(), version.to_owned(), Package::Conda(package));
        let (name, version, package) = match name {
            "etcd" | "etcdctl" => pinned("3.4.16", "etcd"),
            "helm" => pinned("4.2.0", "kubernetes-helm"),
            "kustomize" => pinned("5.8.1", "kustomize"),
            "argocd" => pinned("3.4.3", "argocd-cli"),
            "redis-server" => pinned("8.8.0", "redis-server"),
            "age-keygen" => pinned("1.3.1", "age"),
            "sops" => pinned("3.13.1", "go-sops"),
            "cosign" => pinned("3.0.4", "cosign"),
            "coredns" => pinned("1.8.4", "coredns"),
            "oras" => pinned("1.2.3", "oras"),
            "sshd" => pinned("10.5p1", "openssh"),
            "docker-registry" => (name.into(), "debian".into(), Package::Debian),
            "kubectl" => pinned(kubernetes, "kubernetes-client"),
            "kube-apiserver"
            | "kube-controller-manager"
            | "kube-scheduler"
            | "kube-proxy"
            | "kubelet" => pinned(kubernetes, "kubernetes-server"),
            _ => panic!("the harness knows no program named {name}"),
        };
        Self {
            download: Download::of(&name, &version),
            name,
            version,
            package,
        }
    }

    /// Writes the program to `target`, provided that the download matches its published checksum.
    pub fn download(&self, mirror: Option<&str>, target: &Path) -> Result<(), String> {
        let download = self
            .download
            .as_ref()
            .ok_or("it has no official download")?;
        download.save(mirror, target)
    }
}

impl Download {
    fn of(name: &str, version: &str) -> Option<Self> {
        let os = if cfg!(target_os = "macos") {
            "darwin"
        } else {
            env::consts::OS
        };
        let arch = architecture();
        let (folder, file, checksums, member) = match name {
            "coredns" | "redis-server" | "age-keygen" | "sops" | "cosign" | "oras" | "sshd"
            | "docker-registry" => {
                return None;
            }
            "argocd" => (
                format!("github.com/argoproj/argo-cd/releases/download/v{version}"),
                format!("argocd-{os}-{arch}"),
                "cli_checksums.txt".to_owned(),
                None,
            ),
            "etcd" | "etcdctl" => (
                format!("github.com/etcd-io/etcd/releases/download/v{version}"),
                format!("etcd-v{version}-{os}-{arch}.tar.gz"),
                "SHA256SUMS".to_owned(),
                Some(format!("etcd-v{version}-{os}-{arch}/{name}")),
            ),
            "helm" => (
                "get.helm.sh".to_owned(),
                format!("helm-v{version}-{os}-{arch}.tar.gz"),
                format!("helm-v{version}-{os}-{arch}.tar.gz.sha256sum"),
                Some(format!("{os}-{arch}/helm")),
            ),
            "kustomize" => (
                format!(
                    "github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{version}"
                ),
                format!("kustomize_v{version}_{os}_{arch}.tar.gz"),
                "checksums.txt".to_owned(),
                Some(name.to_owned()),
            ),
            _ => (
                format!("dl.k8s.io/release/v{version}/bin/{os}/{arch}"),
                name.to_owned(),
                format!("{name}.sha256"),
                None,
            ),
        };
        Some(Self {
            folder,
            file,
            checksums,
            member,
        })
    }

    fn save(&self, mirror: Option<&str>, target: &Path) -> Result<(), String> {
        let url = |file| match mirror {
            Some(mirror) => format!("{}/{}/{file}", mirror.trim_end_matches('/'), self.folder),
            None => format!("https://{}/{file}", self.folder),
        };
        let checksums = fetch(&url(&self.checksums))?;
        let content = fetch(&url(&self.file))?;
        let actual = hex::encode(Sha256::digest(&content));
        if self.published_checksum(&String::from_utf8_lossy(&checksums)) != Some(&actual) {
            return Err(format!(
                "{} does not match its checksum in {}",
                url(&self.file),
                self.checksums
            ));
        }
        self.unpack(&content, target)
            .map_err(|error| format!("unpacking {}: {error}", self.file))
    }

    /// Checksum files hold lines of `DIGEST  FILE`, or one bare digest.
    fn published_checksum<'a>(&self, checksums: &'a str) -> Option<&'a str> {
        checksums.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let digest = words.next()?;
            words
                .next()
                .is_none_or(|file| file.trim_start_matches('*') == self.file)
                .then_some(digest)
        })
    }

    fn unpack(&self, content: &[u8], target: &Path) -> io::Result<()> {
        let scratch = temp_dir();
        fs::write(scratch.path().join(&self.file), content)?;
        if let Some(member) = &self.member {
            succeed(
                Command::new("tar")
                    .args(["-xzf", &self.file, member])
                    .current_dir(&scratch),
            )
            .map_err(io::Error::other)?;
        }
        fs::create_dir_all(target.parent().unwrap())?;
        fs::copy(
            scratch
                .path()
                .join(self.member.as_ref().unwrap_or(&self.file)),
            target,
        )?;
        fs::set_permissions(target, Permissions::from_mode(0o755))
    }
}

/// This machine's architecture, as Go and container images name it.
pub fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

fn fetch(url: &str) -> Result<Bytes, String> {
    let stall = Duration::from_secs(60);
    let download = async {
        let client = reqwest::Client::builder()
            .connect_timeout(stall)
            .read_timeout(stall)
            .build()?;
        client
            .get(url)
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
    };
    RUNTIME
        .block_on(download)
        .map_err(|error| error.to_string())
}
