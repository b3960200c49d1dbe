//! The modes of plain `sync` that need a cluster. Each is a `SetSpec`.

use std::sync::Arc;

use super::one_off::finish_any;
use crate::{
    cli::{
        command::Cli,
        exit::{Exit, Fatal, bad_input},
        output::{progress::ProgressLine, shows_logs},
    },
    notify::Notifier,
    plan::Policy,
    platform::{self, PlatformSpec},
    set::{SetSpec, Task},
};

pub async fn run(cli: &Cli) -> Result<Exit, Fatal> {
    let (spec, mut process) = (spec(cli)?, cli.serve.process(&cli.cluster));
    process.options.elects |= spec.is_pinned;
    if let Some(file) = &cli.bundle.webhook_secret {
        process.accept_triggers(file).map_err(bad_input)?;
    }
    if matches!(spec.task, Task::Follow { .. } | Task::Sync { .. }) {
        let notifier = Notifier::open(&cli.bundle.notify, cli.serve.cluster_name.clone());
        process.notifier = notifier.map_err(bad_input)?;
    }
    let is_following = matches!(spec.task, Task::Follow { .. });
    let spec = PlatformSpec {
        set: spec,
        only: cli.bundle.only.clone(),
        cluster_name: cli.serve.cluster_name.clone(),
    };
    let run = platform::run(spec, &process, Arc::new(ProgressLine::new(&cli.output)));
    if !is_following {
        return finish_any(&process, run, cli.mode.summary, &cli.output).await;
    }
    let ended = process.until_stopped(run).await;
    if ended.is_none() {
        tracing::info!("stopping");
    }
    process.step_down().await;
    ended.transpose()?;
    Ok(Exit::Done)
}

fn spec(cli: &Cli) -> Result<SetSpec, Fatal> {
    let task = match &cli.mode {
        mode if mode.diff => Task::Diff,
        mode if mode.run_once => Task::Sync { waits: mode.wait },
        mode if mode.uninstall => Task::Uninstall {
            keeps_objects: mode.keep_objects,
        },
        _ => Task::Follow {
            poll: cli.bundle.poll,
        },
    };
    Ok(SetSpec {
        bundle: cli.bundle_spec().map_err(bad_input)?,
        task,
        policy: Policy {
            history: Some(cli.history.policy()),
            ..cli.policy.policy(cli.bundle.no_waves)
        },
        rollback_on_failure: cli.history.rollback_on_failure,
        ignores_lease: cli.serve.leader_elect == Some(false),
        is_pinned: cli.bundle.pinned,
        prober: cli.router.prober()?,
        shows_logs: shows_logs(&cli.output),
    })
}
