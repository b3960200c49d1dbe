//! `--print-rbac` and `--print-install` for a set.

use std::collections::BTreeMap;

use super::offline;
use crate::{
    bundle::Bundle,
    cli::{
        command::Cli,
        exit::{Exit, Fatal, bad_input, failure},
        install::{Destination, Installation, LocalFiles, PodFlags},
        output::log_warnings,
    },
    cluster::{Cluster, Detail, Query},
    history,
    inventory::{Owner, Record},
    object::apis,
    plan::rbac::{self, Grants, Leftovers},
    program,
    render::{ChartNeeds, Survey},
    runtime::Process,
    set::BundleSpec,
};

pub async fn print(cli: &Cli, mut flags: PodFlags) -> Result<Exit, Fatal> {
    if cli.mode.print_install {
        flags.check_addresses()?;
    }
    let (mut spec, survey) = (cli.bundle_spec().map_err(bad_input)?, Survey::default());
    spec.connector = Some(Process::new(cli.cluster.options()).connector);
    spec.render.survey = Some(survey.clone());
    let bundle = offline::load(&spec).await?;
    let owner = spec.owner(&bundle).map_err(bad_input)?;
    if cli.mode.print_install {
        complete(&mut flags, &bundle, &spec, &owner)?;
    }
    let account = &cli.serve.service_account;
    let roles = match cli.mode.cluster_admin {
        true => rbac::cluster_admin(&owner, account),
        false => {
            let grants = narrowest(cli, &spec, bundle, survey.take(), &owner).await?;
            grants.to_objects(&owner.role_name(), &owner.namespace, account)
        }
    };
    let destination = Destination::of(&cli.cluster).await;

    let installation = Installation {
        name: account,
        instance: &owner.name,
        namespace: &owner.namespace,
        image: cli.mode.image.as_deref(),
        serve: &cli.serve,
        roles,
        flags,
    };
    installation.print(cli.output.output, &destination).await?;
    Ok(Exit::Done)
}

async fn narrowest(
    cli: &Cli,
    spec: &BundleSpec,
    bundle: Bundle,
    chart: ChartNeeds,
    owner: &Owner,
) -> Result<Grants, Fatal> {
    let leftovers = match cli.mode.upgrade {
        true => leftovers(&cli.cluster.connect().await?, owner).await?,
        false => Leftovers::default(),
    };
    warn_of_chart(&chart, bundle.uses_lookup);
    let (mut bundle, policy) = (spec.desired(bundle), cli.history.policy());
    // The pod's next revision is an upgrade, which may have further objects.
    bundle.objects.extend(chart.upgrade);
    bundle.objects.sort_by(|a, b| a.key.cmp(&b.key));
    bundle.objects.dedup_by(|a, b| a.key == b.key);
    let mut grants = Grants::for_bundle(&bundle, owner, &leftovers);
    for read in &chart.reads {
        let (namespace, name) = (read.namespace.as_deref(), read.name.as_deref());
        let verb = if name.is_some() { "get" } else { "list" };
        grants.allow(namespace, &read.resource, name, &[verb]);
    }
    log_warnings(&grants.warnings);
    if policy.limit == 0 {
        return Ok(grants);
    }
    // The last ready revision and the new one come on top of the limit, and each may grow.
    let numbers = |chunks: usize| (0..).take((policy.limit + 2) * (chunks + 1));
    let packed = history::pack(&bundle, owner, policy.with_secrets).ok();
    let chunks = packed.as_ref().map_or(0, |it| it.chunks.len());
    grants.allow_history(numbers(chunks).map(|number| owner.chunk_key(number)));
    let mut bytes = BTreeMap::from_iter(leftovers.namespaces.iter().map(|it| (it.as_str(), 1)));
    for object in packed.iter().flat_map(|it| &it.outlined) {
        let namespace = object.key.namespace().unwrap_or(&owner.namespace);
        *bytes.entry(namespace).or_default() += object.size();
    }
    bytes.remove(owner.namespace.as_str());
    for (namespace, bytes) in bytes {
        let numbers = numbers(history::most_chunks(bytes));
        grants.allow_history(numbers.map(|number| owner.copy_key(namespace, number)));
    }
    Ok(grants)
}

fn warn_of_chart(chart: &ChartNeeds, uses_lookup: bool) {
    match (&chart.offline_because, uses_lookup) {
        (Some(why), true) => tracing::warn!(
            "the chart uses lookup, and the roles lack its reads, because {why}; print them with the cluster's --kubeconfig, or give --cluster-admin"
        ),
        (Some(why), false) => tracing::warn!(
            "the roles lack any object that the chart has only for the cluster's APIs or in an upgrade, because {why}; print them with the cluster's --kubeconfig"
        ),
        (None, true) => tracing::warn!(
            "the chart uses lookup, and the roles allow only what it reads and writes now; print them again when that changes, or give --cluster-admin"
        ),
        (None, false) => {}
    }
}

/// Adds what the pod needs, and this process took from its surroundings.
fn complete(
    flags: &mut PodFlags,
    bundle: &Bundle,
    spec: &BundleSpec,
    owner: &Owner,
) -> Result<(), Fatal> {
    let sets = spec.render.sets.iter();
    let mut names = sets.filter_map(|set| set.split(['=', '.']).next());
    if let Some(name) = names.find(|name| bundle.names_in_secrets.contains(name.trim())) {
        return Err(bad_input(format!(
            "--set {name} goes into a Secret, and anyone who can read the pod would see it; give it with --values"
        )));
    }
    // With its name, the pod can find its stored revision while the registry is down.
    flags.add_default("name", &owner.name);
    let sources = &spec.sources;
    flags.local_files = LocalFiles::new(sources.paths(), sources.reached(), bundle.is_rendered);
    flags.runs_programs =
        bundle.is_rendered || !program::used().is_empty() || flags.local_files.need_scratch();
    flags.add_credentials(bundle, spec)
}

/// What the set has on the cluster now.
async fn leftovers(cluster: &Cluster, owner: &Owner) -> Result<Leftovers, Fatal> {
    let found = cluster.get(&apis::config_maps(), &owner.record_key()).await;
    let Some(found) = found.map_err(failure)? else {
        tracing::warn!("the cluster has no set {owner}, so there is nothing to prune");
        return Ok(Leftovers::default());
    };
    let record = Record::read(owner, &found).map_err(failure)?;
    let catalog = cluster.catalog().await.map_err(failure)?;
    let mut leftovers = Leftovers {
        namespaces: record.namespaces,
        ..Leftovers::default()
    };
    for api in record
        .kinds
        .iter()
        .filter_map(|kind| catalog.preferred(kind))
    {
        let owned = Query::all(api, None, Detail::Metadata).labelled(owner.selector());
        let objects = cluster.list(&owned).await.map_err(failure)?;
        leftovers.kinds.push((
            api.clone(),
            objects.into_iter().map(|live| live.key).collect(),
        ));
    }
    Ok(leftovers)
}
