//! The modes of the sync pod that need a cluster.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    command::Cli,
    exit::{Exit, Fatal, bad_input, failure},
    input::{refuse_empty, refuse_other_set},
    one_off::OneOff,
    output::log_warnings,
    stored, uninstall,
};
use crate::{
    bundle::Bundle,
    cluster::{ApiError, Backoff, Cause, Cluster, LeaderState, Lease, retry_transient},
    daemon::{self, FollowedFiles, Reloader},
    plan::{DesiredBundle, Policy, PruneGuard},
    reconcile::{Config, Mode},
    runtime::{release, stop_signal, with_election},
    source::Source,
};

const SERVER_RETRY: Backoff = Backoff::millis(100, 2000);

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
    let lease = Lease::new(&cluster, owner.lease_key(), Lease::DURATION);
    let held =
        (cli.serve.elects() && mode != Mode::Preview && !cli.mode.uninstall).then_some(&lease);
    let cluster = held.map_or(cluster.clone(), |lease| cluster.fenced(lease.fence()));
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

    let result = if let Some(files) = files {
        let args = cli.bundle.clone();
        let reloader = Reloader::new(files, cli.bundle.poll, source_failure, move |source| {
            let mut bundle = args.check_hash(source.reload()?)?;
            refuse_empty(&bundle, may_be_empty)?;
            refuse_other_set(&owner, &args.owner(&bundle)?)?;
            let warnings = std::mem::take(&mut bundle.warnings);
            Ok((args.desired(bundle), warnings))
        });
        // Outside a pod this process does not contend for the Lease, so it refuses to start while
        // another holds it. `--leader-elect=false` skips the check.
        if cli.serve.leader_elect.is_none()
            && held.is_none()
            && let Ok(Some(holder)) = lease.holder().await
        {
            return Err(is_held(&holder));
        }
        let socket = cli.serve.http_socket();
        Box::pin(daemon::run(
            cluster, held, config, auto, bundle, reloader, socket,
        ))
        .await
        .map(|()| Exit::Done)
        .map_err(bad_input)
    } else {
        tokio::select! {
            result = once(cli, cluster, &lease, held, config, bundle, uninstalling) => result,
            () = stop_signal() => Err(failure("stopped before the end; run it again to finish")),
        }
    };
    release(&lease).await;
    result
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
    lease: &Lease,
    held: Option<&Lease>,
    mut config: Config,
    mut bundle: DesiredBundle,
    uninstalling: Uninstalling,
) -> Result<Exit, Fatal> {
    let mode = config.mode;
    let patience = config.timeout;
    if mode != Mode::Preview && cli.serve.leader_elect != Some(false) {
        refuse_if_held(lease, patience).await?;
    }
    if uninstalling.needs_stored_hooks
        && let Some(stored) = uninstall::stored_bundle(&cluster, &config.owner).await?
    {
        config.has_gates = stored.is_ordered();
        bundle = stored;
    }
    let auto = cli.history.rollback_on_failure;
    let run = OneOff::new(cluster.clone(), config, auto, bundle, &cli.output)?;
    let engine = run.engine();
    let work = async {
        if let Some(lease) = held {
            let mut leader_state = lease.leader_state();
            if timeout(patience, leader_state.wait_for(LeaderState::is_leading))
                .await
                .is_err()
            {
                return Err(failure(&*lease.leader_state().borrow()));
            }
        }
        match cli.mode.uninstall {
            true => {
                run.report(engine.uninstall(cli.mode.keep_objects).await)
                    .await
            }
            false => run.sync().await,
        }
    };
    let mut report = Box::pin(with_election(held, work, |_| {})).await?;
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

/// Reading the Lease is the run's first request, so this also waits for the server to be reachable.
async fn refuse_if_held(lease: &Lease, patience: Duration) -> Result<(), Fatal> {
    let warn = |error: &ApiError| {
        let patience = humantime::format_duration(patience);
        tracing::warn!("{error}; trying again for up to {patience}");
    };
    let deadline = Instant::now() + patience;
    match retry_transient(SERVER_RETRY, deadline, async || lease.holder().await, warn).await {
        Ok(Some(holder)) => Err(is_held(&holder)),
        Err(error) if error.cause != Cause::Forbidden => Err(failure(error)),
        _ => Ok(()),
    }
}

fn is_held(holder: &str) -> Fatal {
    failure(format!(
        "{holder} holds this set's Lease and keeps it in sync; change its bundle, or stop it first"
    ))
}
