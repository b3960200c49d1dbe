//! The narrowest rights for a pod that runs a set, or all the sets of a platform.

use std::collections::BTreeMap;

use super::loaded::{self, Loaded};
use crate::{
    bundle::Bundle,
    cli::{
        command::Cli,
        exit::{Fatal, failure},
    },
    cluster::{Cluster, Detail, Query},
    history,
    inventory::{Owner, Record},
    object::{Key, apis},
    plan::{
        DesiredBundle,
        platform::Claims,
        rbac::{Grants, Leftovers},
    },
    platform::{Platform, Selection},
    render::{ChartNeeds, Survey},
    set::BundleSpec,
};

struct Set<'a> {
    spec: &'a BundleSpec,
    bundle: &'a Bundle,
    owner: &'a Owner,
    /// `account` and `claims` are `None` outside a platform.
    account: Option<&'a Key>,
    claims: Option<&'a Claims>,
}

/// `loaded` must have been rendered with a [`Survey`], which notes what its charts read.
pub async fn narrowest(cli: &Cli, loaded: &Loaded, owner: &Owner) -> Result<Grants, Fatal> {
    let cluster = match cli.mode.upgrade {
        true => Some(cli.cluster.connect().await?),
        false => None,
    };
    let record = read_record(cluster.as_ref(), owner).await?;
    if cluster.is_some() && record.is_none() {
        tracing::warn!("the cluster has no set {owner}, so there is nothing to prune");
    }
    let stored = cluster.as_ref().zip(record.as_ref());
    let mut grants = match loaded {
        Loaded::Platform(_, platform) => of_platform(cli, platform, stored).await?,
        Loaded::Set(spec, bundle) => {
            let set = Set {
                spec,
                bundle,
                owner,
                account: None,
                claims: None,
            };
            set.grants(cli, stored).await?
        }
    };
    grants.allow_takeover(&cli.policy.policy(false));
    Ok(grants)
}

/// With `--upgrade`: the cluster, and the record that it has.
type Stored<'a> = Option<(&'a Cluster, &'a Record)>;

async fn of_platform(cli: &Cli, platform: &Platform, stored: Stored<'_>) -> Result<Grants, Fatal> {
    let (owner, cluster) = (platform.owner(), stored.map(|(cluster, _)| cluster));
    let mut grants = Grants::for_platform(owner);
    for (set, bundle) in loaded::with_bundles(platform) {
        let record = read_record(cluster, &set.owner).await?;
        if set.entry.account.is_none() {
            let desired = set.spec.desired(bundle.clone());
            grants.allow_member(
                &set.entry.member_record(),
                &desired,
                &set.owner,
                Some(&platform.claims),
            );
        }
        let set = Set {
            spec: &set.spec,
            bundle,
            owner: &set.owner,
            account: set.entry.account.as_ref(),
            claims: Some(&platform.claims),
        };
        grants.extend(set.grants(cli, cluster.zip(record.as_ref())).await?);
    }
    for reference in platform.references.keys().filter(|it| it.account.is_none()) {
        let (name, verb) = match &reference.selection {
            Selection::Name(name) => (Some(&**name), "get"),
            Selection::All(_) => (None, "list"),
        };
        grants.allow_on_kind(Some(&reference.namespace), &reference.kind, name, verb);
    }
    let Some((cluster, record)) = stored.filter(|_| platform.only.is_none()) else {
        return Ok(grants);
    };
    // The platform may have been a single set, whose objects must be pruned.
    grants.extend(of_removal(cluster, owner, record).await?);
    let listed = record.platform.iter().flat_map(|it| it.sets.keys());
    for name in listed.filter(|it| !platform.sets.contains_key(*it)) {
        let owner = owner.member(name);
        grants.extend(match read_record(Some(cluster), &owner).await? {
            Some(record) => of_removal(cluster, &owner, &record).await?,
            None => Grants::for_record(&owner),
        });
    }
    Ok(grants)
}

async fn of_removal(cluster: &Cluster, owner: &Owner, record: &Record) -> Result<Grants, Fatal> {
    let member = record.member.as_ref();
    let mut grants = match member.and_then(|it| it.service_account.as_ref()) {
        Some(account) => Grants::for_tenant(owner, account),
        None => {
            let leftovers = leftovers(Some((cluster, record)), owner).await?;
            let mut grants = Grants::for_removal(owner, &leftovers);
            let copies = record.history.copies().into_iter();
            grants.allow_history(copies.map(|(place, number)| owner.copy_key(&place, number)));
            grants
        }
    };
    let chunks = record.history.chunks().into_iter();
    grants.allow_history(chunks.map(|number| owner.chunk_key(number)));
    Ok(grants)
}

impl Set<'_> {
    async fn grants(&self, cli: &Cli, stored: Stored<'_>) -> Result<Grants, Fatal> {
        let survey = self.spec.render.survey.as_ref();
        let chart = survey.map(Survey::take).unwrap_or_default();
        let mut bundle = self.spec.desired(self.bundle.clone());
        // The pod's next revision is an upgrade, which may have further objects.
        bundle.objects.extend_from_slice(&chart.upgrade);
        bundle.objects.sort_by(|a, b| a.key.cmp(&b.key));
        bundle.objects.dedup_by(|a, b| a.key == b.key);
        let leftovers = leftovers(stored.filter(|_| self.account.is_none()), self.owner).await?;
        let mut grants = match self.account {
            Some(account) => Grants::for_tenant(self.owner, account),
            None => self.on_objects(&bundle, &leftovers, &chart),
        };
        grants.allow_history(self.history(cli, &bundle, &leftovers).into_iter());
        Ok(grants)
    }

    fn on_objects(
        &self,
        bundle: &DesiredBundle,
        leftovers: &Leftovers,
        chart: &ChartNeeds,
    ) -> Grants {
        let name = match self.owner.is_member() {
            true => format!("the chart of the set {}", self.owner.set_name()),
            false => "the chart".into(),
        };
        warn_of_chart(&name, chart, self.bundle.uses_lookup);
        let mut grants = Grants::for_bundle(bundle, self.owner, leftovers, self.claims);
        for read in &chart.reads {
            let (namespace, name) = (read.namespace.as_deref(), read.name.as_deref());
            let verb = if name.is_some() { "get" } else { "list" };
            grants.allow(namespace, &read.resource, name, &[verb]);
        }
        grants
    }

    /// The Secrets that may come to hold its revisions.
    fn history(&self, cli: &Cli, bundle: &DesiredBundle, leftovers: &Leftovers) -> Vec<Key> {
        let (owner, policy) = (self.owner, cli.history.policy());
        if policy.limit == 0 {
            return Vec::new();
        }
        // The last ready revision and the new one come on top of the limit, and each may grow.
        let numbers = |chunks: usize| (0..).take((policy.limit + 2) * (chunks + 1));
        let packed = history::pack(bundle, owner, policy.with_secrets).ok();
        let chunks = packed.as_ref().map_or(0, |it| it.chunks.len());
        let mut keys = Vec::from_iter(numbers(chunks).map(|number| owner.chunk_key(number)));
        // A tenant's account writes the copies in other Namespaces itself.
        if self.account.is_some() {
            return keys;
        }
        let mut bytes = BTreeMap::from_iter(leftovers.namespaces.iter().map(|it| (it.as_str(), 1)));
        for object in packed.iter().flat_map(|it| &it.outlined) {
            let namespace = object.key.namespace().unwrap_or(&owner.namespace);
            *bytes.entry(namespace).or_default() += object.size();
        }
        bytes.remove(owner.namespace.as_str());
        for (namespace, bytes) in bytes {
            let numbers = numbers(history::most_chunks(bytes));
            keys.extend(numbers.map(|number| owner.copy_key(namespace, number)));
        }
        keys
    }
}

fn warn_of_chart(name: &str, chart: &ChartNeeds, uses_lookup: bool) {
    match (&chart.offline_because, uses_lookup) {
        (Some(why), true) => tracing::warn!(
            "{name} uses lookup, and the roles lack its reads, because {why}; print them with the cluster's --kubeconfig, or give --cluster-admin"
        ),
        (Some(why), false) => tracing::warn!(
            "the roles lack any object that {name} has only for the cluster's APIs or in an upgrade, because {why}; print them with the cluster's --kubeconfig"
        ),
        (None, true) => tracing::warn!(
            "{name} uses lookup, and the roles allow only what it reads and writes now; print them again when that changes, or give --cluster-admin"
        ),
        (None, false) => {}
    }
}

async fn read_record(cluster: Option<&Cluster>, owner: &Owner) -> Result<Option<Record>, Fatal> {
    let Some(cluster) = cluster else {
        return Ok(None);
    };
    let found = cluster.get(&apis::config_maps(), &owner.record_key()).await;
    let record = found.map_err(failure)?.map(|it| Record::read(owner, &it));
    record.transpose().map_err(failure)
}

/// What the set has on the cluster now.
async fn leftovers(stored: Stored<'_>, owner: &Owner) -> Result<Leftovers, Fatal> {
    let Some((cluster, record)) = stored else {
        return Ok(Leftovers::default());
    };
    let catalog = cluster.catalog().await.map_err(failure)?;
    let mut leftovers = Leftovers {
        namespaces: record.namespaces.clone(),
        ..Leftovers::default()
    };
    let kinds = record.kinds.iter();
    for api in kinds.filter_map(|kind| catalog.preferred(kind)) {
        let owned = Query::all(api, None, Detail::Metadata).labelled(owner.selector());
        let objects = cluster.list(&owned).await.map_err(failure)?;
        let keys = objects.into_iter().map(|live| live.key).collect();
        leftovers.kinds.push((api.clone(), keys));
    }
    Ok(leftovers)
}
