//! How the subcommands name a set and reach it.

use std::{sync::Arc, time::Duration};

use clap::Args;

use super::{
    groups::{BundleArgs, ClusterArgs},
    input::InputError,
    parse::name,
    source::SourceArgs,
};
use crate::{
    cli::exit::{Fatal, bad_input, failure},
    cluster::{Cluster, RunLease},
    inventory::{Owner, Record},
    plan::{DesiredBundle, Policy},
    probe::Prober,
    reconcile::{Config, Engine, Mode},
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
    pub timeout: Duration,
}

impl SetArgs {
    pub fn is_given(&self) -> bool {
        self.name.is_some() || !self.source.filename.is_empty()
    }

    pub async fn connect(&self, cluster: &ClusterArgs) -> Result<Set, Fatal> {
        let (owner, given) = self.resolve(cluster.timeout).map_err(bad_input)?;
        let settings = cluster.settings(&Arc::default(), Set::INTERVAL);
        Ok(Set {
            owner,
            given,
            cluster: cluster.connect(&settings).await?,
            timeout: cluster.timeout,
        })
    }

    fn resolve(&self, timeout: Duration) -> Result<(Owner, Option<DesiredBundle>), InputError> {
        self.source.refuse_values_without_bundle()?;
        if self.source.filename.is_empty() {
            let name = self.name.as_deref().ok_or(InputError::NoSet)?;
            return Ok((
                Owner::new(name, self.namespace.as_deref().unwrap_or("default")),
                None,
            ));
        }
        let args = BundleArgs {
            source: self.source.clone(),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            ..BundleArgs::default()
        };
        let bundle = args.load(&args.source(timeout)?)?;
        Ok((args.owner(&bundle)?, Some(args.desired(bundle))))
    }
}

impl Set {
    const INTERVAL: Duration = Duration::from_secs(180);

    pub fn config(&self, mode: Mode, policy: Policy, prober: Option<Prober>) -> Config {
        Config {
            owner: self.owner.clone(),
            policy,
            mode,
            has_gates: false,
            interval: Self::INTERVAL,
            timeout: self.timeout,
            prober,
            always_tracked: Vec::new(),
            verifier: None,
            metrics: Arc::default(),
            listener: Box::new(|_| {}),
        }
    }

    pub fn lease(&self) -> RunLease {
        RunLease::new(&self.cluster, self.owner.lease_key(), self.timeout)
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
