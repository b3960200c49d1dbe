//! The flags that say where a bundle comes from, which every command that reads one shares.

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::{Args, ValueHint};

use crate::{
    bundle::{Expand, Problems},
    render::{RenderOptions, SopsOptions},
    set::BundleSpec,
    source::{
        Mapping, Remote, RemoteOptions, Server, SourceMap, Sources,
        address::{self, Address, Location},
        git::GitOptions,
        oci::RegistryOptions,
    },
};

const LOGINS: &str = "Logins, keys and trust for sources";

#[derive(Args)]
pub struct SourceArgs {
    /// The bundle: a file, folder or chart, or a Git, https or oci address.
    ///
    /// Also an archive, or - for standard input. SOURCE//PATH is a folder of one
    #[arg(short, long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub filename: Vec<PathBuf>,
    /// Make a set of each object of this tool.
    ///
    /// The object itself is not applied
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    pub expand: Vec<Expand>,
    /// Override the bundle's values; a later file wins
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub values: Vec<PathBuf>,
    /// Override one value, after all files
    #[arg(long, value_name = "a.b=c")]
    pub set: Vec<String>,
    /// Without a cluster: the Kubernetes version that a chart sees
    #[arg(long, value_name = "VERSION")]
    pub kube_version: Option<String>,
    /// Without a cluster: further APIs that a chart sees, as GROUP/VERSION or GROUP/VERSION/KIND
    #[arg(long, value_name = "APIS", value_delimiter = ',')]
    pub api_versions: Vec<String>,
    /// Read each source and chart whose address starts with FROM from TO: a mirror, or a local checkout
    #[arg(long, value_name = "FROM=TO")]
    pub source_map: Vec<String>,
    /// Logins for Git over HTTPS, as https://USER:TOKEN@HOST on each line [default: git's own]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub git_credentials: Option<PathBuf>,
    /// The private key for Git over SSH [default: ssh's own]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub git_ssh_key: Option<PathBuf>,
    /// Trust only these host keys for Git over SSH [default: ssh's known hosts]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub git_known_hosts: Option<PathBuf>,
    /// Trust these certificates for Git over HTTPS
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub git_ca: Option<PathBuf>,
    /// The age keys for files that SOPS encrypted [default: where sops looks for them]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub age_key_file: Option<PathBuf>,
    /// Do not check the MAC of encrypted files, which kustomize breaks
    #[arg(long, help_heading = LOGINS)]
    pub sops_ignore_mac: bool,
    /// Credentials for registries [default: docker's config, with its helpers]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub registry_config: Option<PathBuf>,
    /// Trust only these certificates for registries, chart repositories and downloads
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub registry_ca: Option<PathBuf>,
    /// Allow a registry or another source without TLS; loopback needs no flag
    #[arg(long, help_heading = LOGINS)]
    pub plain_http: bool,
    /// Use only an artifact that one of these cosign public keys has signed
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGINS)]
    pub verify_key: Vec<PathBuf>,
}

impl SourceArgs {
    /// The default of `--timeout`.
    pub const TIMEOUT: Duration = Duration::from_secs(120);

    pub fn registry_options(&self, timeout: Duration) -> RegistryOptions {
        RegistryOptions {
            config: self.registry_config.clone(),
            ca: self.registry_ca.clone(),
            plain_http: self.plain_http,
            verify_keys: self.verify_key.clone(),
            timeout,
        }
    }

    /// Values without a bundle would be ignored by a command that has no embedded one to use.
    pub fn refuse_values_without_bundle(&self) -> Result<(), Problems> {
        match self.filename.is_empty() && self.values.len() + self.set.len() > 0 {
            true => Err(Problems::one(
                "--values and --set",
                "there is no bundle; give -f",
            )),
            false => Ok(()),
        }
    }

    pub fn remote_options(&self, timeout: Duration) -> Result<RemoteOptions, Problems> {
        // clap would quote a value that it refuses, and this one may hold a login.
        let mappings = self.source_map.iter().map(|it| it.parse::<Mapping>());
        let mappings = mappings.collect::<Result<_, _>>();
        Ok(RemoteOptions {
            registry: self.registry_options(timeout),
            git: GitOptions {
                credentials: self.git_credentials.clone(),
                ssh_key: self.git_ssh_key.clone(),
                known_hosts: self.git_known_hosts.clone(),
                ca: self.git_ca.clone(),
                ..GitOptions::default()
            },
            map: SourceMap(mappings.map_err(|it| Problems::one("--source-map", it))?),
            ..RemoteOptions::default()
        })
    }

    /// `timeout` bounds each pull, and each run of a program.
    pub fn spec(&self, timeout: Duration) -> Result<BundleSpec, Problems> {
        self.spec_of(&self.filename, timeout)
    }

    /// Like [`Self::spec`], with `inputs` in the place of `-f`.
    pub fn spec_of(&self, inputs: &[PathBuf], timeout: Duration) -> Result<BundleSpec, Problems> {
        let remote = self.remote_options(timeout)?;
        let (mut paths, mut remotes) = (Vec::new(), Vec::new());
        for path in inputs {
            let is_address = |it: &&str| is_address(it);
            let Some(text) = path.to_str().filter(is_address).filter(|_| !path.exists()) else {
                paths.push(path.clone());
                continue;
            };
            let place = format!(
                "-f {}…",
                address::scheme(text)
                    .map(|it| it + "://")
                    .unwrap_or_default()
            );
            let address = text.parse().and_then(|it| remote.map.apply(it));
            match address.map_err(|error| Problems::one(place, error))? {
                Address {
                    location: Location::Local(path),
                    start,
                } => paths.push(start.map_or(path.clone(), |it| {
                    format!("{}//{it}", path.display()).into()
                })),
                address => remotes.extend(Remote::new(address, &remote).map(Arc::new)),
            }
        }
        let is_artifact = |it: &Arc<Remote>| matches!(it.server, Server::Registry(_));
        let is_all_remote =
            paths.is_empty() && !remotes.is_empty() && remotes.iter().all(is_artifact);
        if !self.verify_key.is_empty() && !is_all_remote {
            return Err(Problems::one(
                "--verify-key",
                "only artifacts have signatures; give every -f as oci://",
            ));
        }
        let sops = SopsOptions {
            key_file: self.age_key_file.clone(),
            ignore_mac: self.sops_ignore_mac,
            ..SopsOptions::default()
        };
        Ok(BundleSpec {
            sources: Sources::new(paths, self.values.clone(), remotes),
            render: RenderOptions {
                sops,
                sets: self.set.clone(),
                expand: self.expand.clone(),
                remote,
                kube_version: self.kube_version.clone(),
                api_versions: self.api_versions.clone(),
                ..RenderOptions::default()
            },
            ..BundleSpec::default()
        })
    }
}

pub fn is_address(text: &str) -> bool {
    address::scheme(text).is_some() || address::is_scp_form(text)
}
