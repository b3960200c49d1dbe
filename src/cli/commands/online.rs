//! The modes of the sync pod that need a cluster.

use std::sync::Arc;

use super::{
    one_off::{OneOff, until_stopped},
    stored, uninstall,
};
use crate::{
    bundle::Bundle,
    cli::{
        command::Cli,
        exit::{Exit, Fatal, bad_input, failure},
        flags::input::{refuse_empty, refuse_other_set},
        output::{log_warnings, rights_advice},
    },
    cluster::{Cluster, Lease, RunLease},
    plan::{DesiredBundle, Policy, PruneGuard},
    reconcile::{Config, Mode},
    set::pod::{self, FollowedFiles, PodError, Reloader, Writer},
    source::Source,
};

pub async fn run(cli: &Cli) -> Result<Exit, Fatal> {
    let auto = cli.history.rollback_on_failure;
    let mode = match &cli.mode {
        mode if mode.diff => Mode::Preview,
        mode if mode.wait || (mode.run_once && auto.is_some()) => Mode::UntilReady,
        mode if mode.run_once || mode.uninstall => Mode::Once,
        _ => Mode::Forever,
    };
    let source = cli.bundle.source(cli.cluster.timeout).map_err(bad_input)?;
    let can_do_without = mode == Mode::Forever && !source.remotes.is_empty() && source.can_reload();
    // A mistake in the flags must not pass for a fault of the registry.
    for remote in source.remotes.iter().filter(|_| can_do_without) {
        remote.repository.check_files().map_err(bad_input)?;
    }
    let (files, loaded) = if mode == Mode::Forever {
        let args = cli.bundle.clone();
        let started = FollowedFiles::start(source, move |source: &Source| args.load(source)).await;
        let (files, loaded) = started.map_err(failure)?;
        (Some(files), loaded)
    } else {
        (None, cli.bundle.load(&source))
    };
    let may_be_empty = cli.policy.allows(PruneGuard::Empty);
    let mut policy = cli.policy.policy(&cli.bundle);
    policy.history = Some(cli.history.policy());
    policy.prunes_when_ready = auto.is_some();
    let checked = loaded.and_then(|bundle| {
        if !cli.mode.uninstall {
            cli.bundle.refuse_example(&bundle)?;
        }
        refuse_empty(&bundle, may_be_empty || cli.mode.uninstall).map(|()| bundle)
    });
    let (owner, start, uninstalling) = match checked {
        Ok(bundle) => {
            let owner = cli.bundle.owner(&bundle).map_err(bad_input)?;
            let (bundle, uninstalling) = prepare(cli, bundle, &mut policy);
            (owner, Ok(bundle), uninstalling)
        }
        Err(error) => match cli.bundle.owner_by_flags().filter(|_| can_do_without) {
            Some(owner) => (owner, Err(error.into_problems()), Uninstalling::default()),
            None => return Err(bad_input(error)),
        },
    };
    let prober = cli.router.prober()?;

    let metrics = Arc::default();
    let settings = cli.cluster.settings(&metrics, cli.serve.interval);
    let cluster = cli.cluster.connect(&settings).await?;
    let cluster = cluster.advising(rights_advice::for_set(&owner, &cli.bundle.source.filename));
    if mode != Mode::Preview {
        tracing::info!("writing to {}", cluster.server());
    }
    let (bundle, source_failure) = match start {
        Ok(bundle) => (bundle, None),
        Err(failure) => {
            let mut stored = stored::newest_revision(&cluster, &owner, &failure).await?;
            if cli
                .bundle
                .expect_hash
                .is_some_and(|hash| hash != stored.hash)
            {
                return Err(bad_input(failure));
            }
            stored.no_hooks = cli.bundle.no_hooks;
            (stored, Some(failure))
        }
    };
    // An elected pod keeps the Lease. Every other writer holds it only while it writes.
    let is_elected = mode == Mode::Forever && cli.serve.elects();
    let elected = is_elected.then(|| Lease::new(&cluster, owner.lease_key(), Lease::DURATION));
    let takes_lease = !is_elected && mode != Mode::Preview && cli.serve.leader_elect != Some(false);
    let lease =
        takes_lease.then(|| RunLease::new(&cluster, owner.lease_key(), cli.cluster.timeout));

    let config = Config {
        owner: owner.clone(),
        policy,
        mode,
        has_gates: bundle.is_ordered(),
        interval: cli.serve.interval,
        timeout: cli.cluster.timeout,
        prober: Some(prober),
        always_tracked: Vec::new(),
        verifier: None,
        metrics,
        listener: Box::new(|_| {}),
    };

    if let Some(files) = files {
        let args = cli.bundle.clone();
        let reloader = Reloader::new(files, cli.bundle.poll, source_failure, move |source| {
            let mut bundle = args.check_hash(source.reload()?)?;
            refuse_empty(&bundle, may_be_empty)?;
            refuse_other_set(&owner, &args.owner(&bundle)?)?;
            let warnings = std::mem::take(&mut bundle.warnings);
            Ok((args.desired(bundle), warnings))
        });
        let writer = match (&elected, &lease) {
            (Some(lease), _) => Writer::Elected(lease),
            (_, Some(lease)) => Writer::Unelected(lease),
            _ => Writer::Unguarded,
        };
        let socket = cli.serve.http_socket();
        let pod = pod::run(cluster, writer, config, auto, bundle, reloader, socket);
        return match Box::pin(pod).await {
            Ok(()) => Ok(Exit::Done),
            Err(error @ PodError::Lease(_)) => Err(failure(error)),
            Err(error) => Err(bad_input(error)),
        };
    }
    let once = Box::pin(once(cli, cluster, lease, config, bundle, uninstalling));
    until_stopped(once).await
}

/// Fits the bundle and the policy to each other, and to the mode.
fn prepare(cli: &Cli, bundle: Bundle, policy: &mut Policy) -> (DesiredBundle, Uninstalling) {
    if !cli.mode.uninstall {
        policy.empty_pipe = bundle.empty_pipe.clone().filter(|_| !policy.allow.empty);
        log_warnings(&bundle.warnings);
    }
    // An uninstall needs only the bundle's delete hooks. The embedded ones are not for another set.
    let is_other_set = cli.mode.uninstall && cli.bundle.names_other_set(&bundle);
    let has_own_namespace = bundle.namespace.is_some() && !is_other_set;
    let uninstalling = Uninstalling {
        is_namespace_chosen: cli.bundle.namespace.is_some() || has_own_namespace,
        needs_stored_hooks: is_other_set && !cli.mode.keep_objects && !cli.bundle.no_hooks,
    };
    let mut bundle = cli.bundle.desired(bundle);
    if is_other_set || cli.mode.keep_objects {
        bundle.objects.clear();
    }
    (bundle, uninstalling)
}

/// What only `--uninstall` needs to know of the command line.
#[derive(Default)]
struct Uninstalling {
    is_namespace_chosen: bool,
    needs_stored_hooks: bool,
}

async fn once(
    cli: &Cli,
    cluster: Cluster,
    lease: Option<RunLease>,
    mut config: Config,
    mut bundle: DesiredBundle,
    uninstalling: Uninstalling,
) -> Result<Exit, Fatal> {
    if let Some(lease) = &lease {
        lease.start().await.map_err(failure)?;
    }
    if uninstalling.needs_stored_hooks
        && let Some(stored) = uninstall::stored_bundle(&cluster, &config.owner).await?
    {
        config.has_gates = stored.is_ordered();
        bundle = stored;
    }
    let auto = cli.history.rollback_on_failure;
    let run = OneOff::new(cluster.clone(), lease, config, auto, bundle, &cli.output)?;
    let engine = run.engine();
    let mut report = match cli.mode.uninstall {
        true => run.uninstall(cli.mode.keep_objects).await?,
        false => run.sync().await?,
    };
    let found_no_set = cli.mode.uninstall
        && engine.record_uid().is_none()
        && report.objects.iter().all(|entry| entry.hook.is_some());
    if found_no_set {
        let is_chosen = uninstalling.is_namespace_chosen;
        uninstall::say_where(&cluster, engine.owner(), is_chosen, &mut report).await;
    }
    if cli.mode.summary {
        report.summarize_diffs();
    }
    run.finish(&report)
}
