//! `--print-rbac` and `--print-install` for a set or a platform.

use super::{grants, loaded::Loaded};
use crate::{
    cli::{
        command::Cli,
        exit::{Exit, Fatal, bad_input},
        install::{Destination, Installation, LocalFiles, PodFlags},
        output::log_warnings,
    },
    inventory::Owner,
    plan::rbac,
    platform::{Place, Platform},
    program,
    render::Survey,
    runtime::Process,
    source::{Sources, normalize},
};

pub async fn print(cli: &Cli, mut flags: PodFlags) -> Result<Exit, Fatal> {
    if cli.mode.print_install {
        flags.check_addresses()?;
    }
    let mut spec = cli.bundle_spec().map_err(bad_input)?;
    spec.connector = Some(Process::new(cli.cluster.options()).connector);
    spec.render.survey = Some(Survey::default());
    let loaded = Loaded::applicable(spec, &cli.bundle.only).await?;
    let owner = match &loaded {
        Loaded::Set(spec, bundle) => spec.owner(bundle).map_err(bad_input)?,
        Loaded::Platform(_, platform) => platform.owner().clone(),
    };
    if cli.bundle.pinned {
        let spec = loaded.spec();
        spec.sources.pin(&spec.render.remote).map_err(bad_input)?;
    }
    if cli.mode.print_install {
        complete(&mut flags, &loaded, &owner)?;
    }
    let account = &cli.serve.service_account;
    let roles = match cli.mode.cluster_admin {
        true => rbac::cluster_admin(&owner, account),
        false => {
            let grants = grants::narrowest(cli, &loaded, &owner).await?;
            log_warnings(&grants.warnings);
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

/// Adds the files, keys and logins that this process found on its own, and that a pod must be given.
fn complete(flags: &mut PodFlags, loaded: &Loaded, owner: &Owner) -> Result<(), Fatal> {
    let (spec, mut bundles) = (loaded.spec(), Vec::new());
    let (sources, mut has_decrypted_files) = (&spec.sources, false);
    let mut remotes = sources.remotes().to_vec();
    match loaded {
        Loaded::Set(_, bundle) => {
            bundles.push(&**bundle);
            flags.local_files =
                LocalFiles::new(sources.paths(), sources.reached(), bundle.is_rendered);
            flags.runs_programs = bundle.is_rendered || flags.local_files.need_scratch();
        }
        // The pod loads every set, also with --only.
        Loaded::Platform(_, platform) => {
            for set in platform.sets.values() {
                bundles.extend(set.bundle());
                remotes.extend_from_slice(set.spec.sources.remotes());
            }
            has_decrypted_files = platform.outline.source.has_decrypted_files;
            flags.local_files = local_files(platform, sources);
            // Sets are read from folders, so the pod writes its source out.
            flags.needs_scratch = true;
            flags.runs_programs = bundles.iter().any(|it| it.is_rendered);
        }
    }
    flags.runs_programs |= !program::used().is_empty();

    let sets = spec.render.sets.iter();
    let mut names = sets.filter_map(|set| set.split(['=', '.']).next());
    let is_secret = |name: &&str| {
        let mut bundles = bundles.iter();
        bundles.any(|it| it.names_in_secrets.contains(name.trim()))
    };
    if let Some(name) = names.find(is_secret) {
        return Err(bad_input(format!(
            "--set {name} goes into a Secret, and anyone who can read the pod would see it; give it with --values"
        )));
    }
    // With its name, the pod can find its stored revision while the registry is down.
    flags.add_default("name", &owner.name);
    if has_decrypted_files || bundles.iter().any(|it| it.has_decrypted_files) {
        flags.add_age_keys(&spec.render.sops);
    }
    flags.add_credentials(remotes.iter().map(|it| &**it))
}

fn local_files(platform: &Platform, sources: &Sources) -> LocalFiles {
    let start = &platform.outline.source.root.start;
    let entries = platform.outline.entries.values();
    let folders = entries.filter_map(|entry| match &entry.place {
        Place::Path(path) => Some(normalize(&start.join(path))),
        _ => None,
    });
    LocalFiles::of_platform(sources.paths(), sources.reached(), &Vec::from_iter(folders))
}
