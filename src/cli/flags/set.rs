//! How the subcommands name a set and reach it.

use clap::Args;

use super::{ClusterArgs, parse::name, source::SourceArgs};
use crate::{
    cli::exit::{Fatal, bad_input, failure},
    cluster::{Cluster, RunLease},
    inventory::{Owner, Record},
    plan::{DesiredBundle, Policy},
    probe::Prober,
    reconcile::{Config, Engine, Mode},
    runtime::Process,
    set::{BundleSpec, InputError, engine_config},
};

#[derive(Args)]
pub struct SetArgs {
    /// The set's name [default: from the sync.yaml of -f]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// The Namespace of the set's record, or for status of a hub's object; the sync.yaml of -f can set it too [default: default]
    #[arg(short, long, value_name = "NS", value_parser = name)]
    pub namespace: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
}

/// A set on a cluster.
pub struct Set {
    pub owner: Owner,
    pub cluster: Cluster,
    /// The bundle of `-f`.
    pub given: Option<DesiredBundle>,
    pub process: Process,
}

impl SetArgs {
    pub fn is_given(&self) -> bool {
        self.name.is_some() || !self.source.filename.is_empty()
    }

    pub async fn connect(&self, cluster: &ClusterArgs) -> Result<Set, Fatal> {
        let process = Process::new(cluster.options());
        let (owner, given) = self.resolve(&process).await?;
        let cluster = process.cluster().await.map_err(bad_input)?;
        Ok(Set {
            owner,
            cluster,
            given,
            process,
        })
    }

    async fn resolve(
        &self,
        process: &Process,
    ) -> Result<(Owner, Option<DesiredBundle>), InputError> {
        self.source.refuse_values_without_bundle()?;
        if self.source.filename.is_empty() {
            let name = self.name.as_deref().ok_or(InputError::NoSet)?;
            return Ok((
                Owner::new(name, self.namespace.as_deref().unwrap_or("default")),
                None,
            ));
        }
        let spec = BundleSpec {
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            connector: Some(process.connector.clone()),
            ..self.source.spec(process.options.timeout)?
        };
        let bundle = spec.load().await?;
        Ok((spec.owner(&bundle)?, Some(spec.desired(bundle))))
    }
}

impl Set {
    pub fn config(&self, mode: Mode, policy: Policy, prober: Option<Prober>) -> Config {
        engine_config(self.owner.clone(), mode, policy, prober, &self.process)
    }

    pub fn lease(&self) -> RunLease {
        RunLease::new(
            &self.cluster,
            self.owner.lease_key(),
            self.process.options.timeout,
        )
    }

    /// An engine without a bundle, through which to edit the record.
    pub fn editor(&self, cluster: Cluster) -> Engine {
        Engine::new(cluster, self.config(Mode::Once, Policy::default(), None))
    }

    pub async fn record(&self) -> Result<Record, Fatal> {
        let engine = self.editor(self.cluster.clone());
        engine.load_record().await.map_err(failure)?;
        let Owner {
            name, namespace, ..
        } = &self.owner;
        let missing = || {
            failure(format!(
                "there is no set {name} in the Namespace {namespace}; check --name and -n"
            ))
        };
        engine.record(Record::clone).ok_or_else(missing)
    }
}
