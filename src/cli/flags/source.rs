//! The flags that say where a bundle comes from, which every command that reads one shares.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueHint};

use crate::{
    bundle::Problems,
    render::{RenderOptions, SopsOptions},
    set::BundleSpec,
    source::{
        Sources,
        oci::{Reference, RegistryOptions, Remote, Repository},
    },
};

#[derive(Args)]
pub struct SourceArgs {
    /// The bundle: a file, folder or archive, oci://REFERENCE, or - for standard input
    #[arg(short, long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub filename: Vec<PathBuf>,
    /// Override the bundle's values; a later file wins
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub values: Vec<PathBuf>,
    /// Override one value, after all files
    #[arg(long, value_name = "a.b=c")]
    pub set: Vec<String>,
    /// The age keys for files that SOPS encrypted [default: where sops looks for them]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub age_key_file: Option<PathBuf>,
    /// Do not check the MAC of encrypted files, which kustomize breaks
    #[arg(long)]
    pub sops_ignore_mac: bool,
    /// Credentials for registries [default: docker's config, with its helpers]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub registry_config: Option<PathBuf>,
    /// Trust only these certificates for registries
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub registry_ca: Option<PathBuf>,
    /// Allow a registry without TLS; loopback needs no flag
    #[arg(long)]
    pub plain_http: bool,
    /// Use only an artifact that one of these cosign public keys has signed
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub verify_key: Vec<PathBuf>,
}

impl SourceArgs {
    /// For a command that has no `--timeout`.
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

    /// `timeout` bounds each pull.
    pub fn spec(&self, timeout: Duration) -> Result<BundleSpec, Problems> {
        let (mut paths, mut remotes) = (Vec::new(), Vec::new());
        for path in &self.filename {
            let Some(text) = path
                .to_str()
                .filter(|it| it.to_lowercase().starts_with(Reference::SCHEME))
            else {
                paths.push(path.clone());
                continue;
            };
            let reference = text
                .parse()
                .map_err(|error| Problems::one("-f oci://…", error))?;
            let repository = Repository::new(reference, self.registry_options(timeout));
            remotes.push(Remote::new(repository));
        }
        let is_all_remote = paths.is_empty() && !remotes.is_empty();
        if !self.verify_key.is_empty() && !is_all_remote {
            return Err(Problems::one(
                "--verify-key",
                "only artifacts have signatures; give every -f as oci://",
            ));
        }
        let sops = SopsOptions {
            key_file: self.age_key_file.clone(),
            ignore_mac: self.sops_ignore_mac,
        };
        Ok(BundleSpec {
            sources: Sources::new(paths, self.values.clone(), remotes),
            render: RenderOptions {
                sops,
                sets: self.set.clone(),
                ignore_waves: false,
            },
            ..BundleSpec::default()
        })
    }
}
