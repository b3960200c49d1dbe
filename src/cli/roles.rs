//! `--print-rbac` and `--print-install` for a set.

use super::{
    command::Cli,
    exit::{Exit, Fatal, bad_input, failure},
    install::{Installation, PodFlags},
    offline,
    output::{log_warnings, print_objects},
};
use crate::{
    bundle::Bundle,
    cluster::{Cluster, Detail, Query},
    history,
    inventory::{Owner, Record},
    object::apis,
    plan::rbac::{Grants, Leftovers},
    source::Source,
};

pub async fn print(cli: &Cli, mut flags: PodFlags) -> Result<Exit, Fatal> {
    let (bundle, source) = offline::load(cli)?;
    let owner = cli.bundle.owner(&bundle).map_err(bad_input)?;
    if cli.mode.print_install {
        complete(&mut flags, &bundle, &source, &owner)?;
    }
    let leftovers = match cli.mode.upgrade {
        true => {
            let cluster = cli
                .cluster
                .connect(&cli.cluster.settings_without_watches())
                .await?;
            leftovers(&cluster, &owner).await?
        }
        false => Leftovers::default(),
    };
    let (bundle, policy) = (cli.bundle.desired(bundle), cli.history.policy());
    let mut grants = Grants::for_bundle(&bundle, &owner, &leftovers);
    if policy.limit > 0 {
        let chunks = history::pack(&bundle, &owner, policy.with_secrets).map_or(0, |it| it.len());
        // The last ready revision and the new one come on top of the limit, and each may grow.
        grants.allow_history(&owner, (policy.limit + 2) * (chunks + 1));
    }
    log_warnings(&grants.warnings);
    let account = &cli.serve.service_account;
    let roles = grants.to_objects(&owner.role_name(), &owner.namespace, account);
    let Some(image) = &cli.mode.image else {
        return print_objects(cli.output.output, &roles).map(|()| Exit::Done);
    };
    let installation = Installation {
        name: account,
        instance: &owner.name,
        namespace: &owner.namespace,
        image,
        serve: &cli.serve,
        roles,
        flags,
    };
    installation.print(cli.output.output).map(|()| Exit::Done)
}

/// Adds what the pod needs, and this process took from its surroundings.
fn complete(
    flags: &mut PodFlags,
    bundle: &Bundle,
    source: &Source,
    owner: &Owner,
) -> Result<(), Fatal> {
    let names = source
        .sets
        .iter()
        .filter_map(|set| set.split(['=', '.']).next());
    if let Some(name) = names
        .into_iter()
        .find(|name| bundle.names_in_secrets.contains(name.trim()))
    {
        return Err(bad_input(format!(
            "--set {name} goes into a Secret, and anyone who can read the pod would see it; give it with --values"
        )));
    }
    // With its name, the pod can find its stored revision while the registry is down.
    flags.add_default("name", &owner.name);
    if bundle.has_decrypted_files {
        let path = source.sops.key_file().unwrap_or_else(|| "KEY_FILE".into());
        flags.add_default("age-key-file", &path.to_string_lossy());
    }
    if source
        .remotes
        .iter()
        .any(|it| it.repository.has_sent_credentials())
    {
        flags.add_default("registry-config", "DOCKER_CONFIG_FILE");
    }
    Ok(())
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
