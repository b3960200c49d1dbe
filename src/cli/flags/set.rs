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
    set::{BundleSpec, InputError, advice_on_namesakes, engine_config},
};

#[derive(Args)]
pub struct SetArgs {
    /// The name of the set or the platform [default: from the sync.yaml of -f]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// The Namespace of the set's record.
    ///
    /// For status, also that of a hub's object. The sync.yaml of -f can set it too [default: default]
    #[arg(short, long, value_name = "NS", value_parser = name)]
    pub namespace: Option<String>,
    /// Of a platform, take only this set; repeat it for more.
    ///
    /// Kind/NAMESPACE/NAME names the set that this object declares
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
    /// Set in place of `given` if `-f` names a platform.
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

    /// Connects and reads the record, which must exist.
    pub async fn open(&self, cluster: &ClusterArgs) -> Result<(Set, Record), Fatal> {
        let set = self.connect(cluster).await?;
        if let Some(record) = set.find_record().await? {
            return Ok((set, record));
        }
        let advice = advice_on_namesakes(&set.cluster, &set.owner).await;
        Err(failure(format!(
            "there is no set {} in the Namespace {}; {}",
            set.owner.name,
            set.owner.namespace,
            advice.as_deref().unwrap_or("check --name and -n")
        )))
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
                // With `expand`, the outline lacks the sets that objects declare, so only the record knows all.
                let expands = outline.expands();
                let sets = outline.entries.into_keys().filter(|_| !expands).collect();
                Ok((outline.owner, None, Some(GivenPlatform { spec, sets })))
            }
            Err(error) => Err(error),
        }
    }
}

impl Set {
    /// The set of this name in this platform.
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

    /// For a single set: fails if `--only` is given.
    pub fn refuse_only(&self) -> Result<(), Fatal> {
        match self.only.is_empty() {
            true => Ok(()),
            false => Err(bad_input(format!(
                "{} is a single set, and --only chooses among the sets of a platform; leave it out",
                self.owner
            ))),
        }
    }

    /// For a platform: fails if `--only` names a set that is not among `known`.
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
}
