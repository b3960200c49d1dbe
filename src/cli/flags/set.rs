//! How the subcommands name a set and reach it.

use std::{collections::BTreeSet, rc::Rc};

use clap::Args;
use itertools::Itertools;

use super::{
    ClusterArgs,
    parse::{name, set_name},
    source::SourceArgs,
};
use crate::{
    cli::exit::{Fatal, bad_input, failure},
    cluster::{Cluster, RunLease},
    inventory::{Owner, Record},
    plan::{DesiredBundle, Policy},
    platform,
    probe::Prober,
    reconcile::{Config, Engine, Mode},
    runtime::Process,
    set::{BundleSpec, InputError, engine_config},
};

#[derive(Args)]
pub struct SetArgs {
    /// The name of the set or the platform [default: from the sync.yaml of -f]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// The Namespace of the set's record, or for status of a hub's object; the sync.yaml of -f can set it too [default: default]
    #[arg(short, long, value_name = "NS", value_parser = name)]
    pub namespace: Option<String>,
    /// Of a platform, take only this set, or that of Kind/NAMESPACE/NAME; repeat it for more
    #[arg(long, value_name = "SET", value_parser = set_name)]
    pub only: Vec<String>,
    #[command(flatten)]
    source: SourceArgs,
}

/// A set or a platform on a cluster.
pub struct Set {
    pub owner: Owner,
    pub cluster: Cluster,
    /// The bundle of `-f`.
    pub given: Option<DesiredBundle>,
    /// What `-f` names instead, if that has `sets`.
    pub platform: Option<GivenPlatform>,
    pub only: BTreeSet<String>,
    pub process: Rc<Process>,
}

pub struct GivenPlatform {
    pub spec: BundleSpec,
    pub sets: BTreeSet<String>,
}

impl SetArgs {
    pub fn is_given(&self) -> bool {
        self.name.is_some() || !self.source.filename.is_empty()
    }

    pub async fn connect(&self, cluster: &ClusterArgs) -> Result<Set, Fatal> {
        let process = Rc::new(Process::new(cluster.options()));
        let (owner, given, platform) = Box::pin(self.resolve(&process)).await?;
        let cluster = process.cluster().await.map_err(bad_input)?;
        Ok(Set {
            owner,
            cluster,
            given,
            platform,
            only: self.only.iter().cloned().collect(),
            process,
        })
    }

    async fn resolve(
        &self,
        process: &Process,
    ) -> Result<(Owner, Option<DesiredBundle>, Option<GivenPlatform>), InputError> {
        self.source.refuse_values_without_bundle()?;
        if self.source.filename.is_empty() {
            let name = self.name.as_deref().ok_or(InputError::NoSet)?;
            let namespace = self.namespace.as_deref().unwrap_or("default");
            return Ok((Owner::new(name, namespace), None, None));
        }
        let spec = BundleSpec {
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            connector: Some(process.connector.clone()),
            ..self.source.spec(process.options.timeout)?
        };
        match spec.load().await {
            Ok(bundle) => Ok((spec.owner(&bundle)?, Some(spec.desired(bundle)), None)),
            Err(InputError::HasSets) => {
                let outline = platform::outline(&spec).await?;
                // Which sets its objects declare is left to the record.
                let expands = outline.expands();
                let sets = outline.entries.into_keys().filter(|_| !expands).collect();
                Ok((outline.owner, None, Some(GivenPlatform { spec, sets })))
            }
            Err(error) => Err(error),
        }
    }
}

impl Set {
    /// The set of this name in the platform.
    pub fn member(&self, name: &str) -> Self {
        Self {
            owner: self.owner.member(name),
            cluster: self.cluster.clone(),
            given: None,
            platform: None,
            only: BTreeSet::new(),
            process: self.process.clone(),
        }
    }

    /// The error for `--only`, if the record is that of a single set.
    pub fn refuse_only(&self) -> Result<(), Fatal> {
        match self.only.is_empty() {
            true => Ok(()),
            false => Err(bad_input(format!(
                "{} is a single set, and --only chooses among the sets of a platform; leave it out",
                self.owner
            ))),
        }
    }

    /// The error for `--only`, if it names none of these.
    pub fn check_only(&self, known: &BTreeSet<String>) -> Result<(), Fatal> {
        match self.only.difference(known).next() {
            None => Ok(()),
            Some(name) => Err(bad_input(format!(
                "the platform {} has no set {name}; its sets are: {}",
                self.owner,
                known.iter().join(", ")
            ))),
        }
    }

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

    pub async fn find_record(&self) -> Result<Option<Record>, Fatal> {
        let engine = self.editor(self.cluster.clone());
        engine.load_record().await.map_err(failure)?;
        Ok(engine.record(Record::clone))
    }

    pub async fn record(&self) -> Result<Record, Fatal> {
        let Owner {
            name, namespace, ..
        } = &self.owner;
        let missing = || {
            failure(format!(
                "there is no set {name} in the Namespace {namespace}; check --name and -n"
            ))
        };
        self.find_record().await?.ok_or_else(missing)
    }
}
