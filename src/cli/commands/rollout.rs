//! `sync rollout`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, ValueHint};
use itertools::Itertools;

use crate::{
    cli::{
        exit::{Exit, Fatal, bad_input, failure},
        flags::{ClusterArgs, Format},
        help::program,
        output::print_as,
    },
    fleet::{Fleet, FleetStatus, State, Stop},
    inventory::{NotAPin, Pin},
    runtime::Process,
};

const TIMEOUT: Duration = Duration::from_secs(600);
/// The table has every cluster, so the error repeats only the first few.
const CAUSES_SHOWN: usize = 10;

#[derive(Args)]
#[command(mut_arg("timeout", |it| it.help("How long each cluster may take to become ready [default: 10m]")))]
#[command(mut_arg("context", |it| it.help("With hub: true, the hub's context")))]
pub struct RolloutArgs {
    /// A whole commit id, or an artifact's digest
    #[arg(value_name = "COMMIT|DIGEST", value_parser = pin)]
    pin: Pin,
    /// The clusters and their stages
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    fleet: PathBuf,
    /// End after this stage and its soak
    #[arg(long, value_name = "STAGE")]
    until: Option<String>,
    /// Show which clusters would move, and write nothing
    #[arg(long, visible_alias = "dry-run")]
    diff: bool,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
}

/// A digest may follow its reference, as `sync push` prints it.
fn pin(text: &str) -> Result<Pin, NotAPin> {
    text.trim().rsplit('@').next().unwrap_or_default().parse()
}

impl RolloutArgs {
    pub async fn run(&self, format: Format) -> Result<Exit, Fatal> {
        match self.diff {
            true => Box::pin(self.preview(format)).await.map_err(bad_input),
            false => Box::pin(self.roll_out(format)).await,
        }
    }

    fn timeout(&self) -> Duration {
        self.cluster.timeout.unwrap_or(TIMEOUT)
    }

    /// Also returns the last stage to run.
    async fn open(&self) -> Result<(Fleet, usize), Fatal> {
        let process = Process::new(self.cluster.options());
        let fleet = Fleet::open(&self.fleet, &process).await?;
        let names = || fleet.stages.iter().map(|it| &it.name);
        let is_last = |name: &String| self.until.as_ref().is_none_or(|until| until == name);
        let Some(last_stage) = names().rposition(is_last) else {
            return Err(bad_input(format!(
                "--until names no stage of {}; give one of {}",
                self.fleet.display(),
                names().join(", ")
            )));
        };
        Ok((fleet, last_stage))
    }

    async fn preview(&self, format: Format) -> Result<Exit, Fatal> {
        let (fleet, last_stage) = self.open().await?;
        let preview = fleet.preview(&self.pin, last_stage, self.timeout()).await?;
        print_as(format, &preview, |out| write!(out, "{}", preview.table()))?;
        for stage in &fleet.stages {
            let rows = preview.clusters.iter().map(|it| &it.row);
            let down = rows.filter(|it| it.stage == stage.name && it.state == State::Unreachable);
            let (name, down) = (&stage.name, down.count());
            if down > stage.max_unreachable || down == stage.clusters.len() {
                return Err(failure(format!(
                    "the rollout would stop at stage {name}, with {down} unreachable"
                )));
            }
        }
        Ok(Exit::done_if(!preview.clusters.iter().any(|it| it.moves)))
    }

    async fn roll_out(&self, format: Format) -> Result<Exit, Fatal> {
        let (fleet, last_stage) = self.open().await?;
        let ending = fleet.roll_out(&self.pin, last_stage, self.timeout());
        let ending = ending.await?;
        print_status(format, &ending.status)?;
        let rows = ending.status.clusters.iter();
        let left = rows.filter(|it| matches!(it.state, State::Failed | State::Unreachable));
        let causes = left.take(CAUSES_SHOWN).map(|it| it.line());
        let Some(stop) = ending.stop else {
            causes.for_each(|line| tracing::warn!("{line}"));
            return Ok(Exit::Done);
        };
        let mut lines = vec![format!("the rollout has stopped: {stop}")];
        if let Stop::Failed(_) = stop {
            lines.extend(causes);
            if let Some((earlier, stage)) = &ending.way_back {
                let until = (stage + 1 < fleet.stages.len()).then(|| &*fleet.stages[*stage].name);
                lines.push(format!("to go back: {}", self.command(earlier, until)));
            }
        }
        Err(failure(lines.join("\n")))
    }

    /// A rollout to `pin`, as a shell command. It names the program as it was started, since a bare `sync` may be coreutils'.
    fn command(&self, pin: &Pin, until: Option<&str>) -> String {
        let started_as = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let text = |path: &Path| path.display().to_string();
        let mut words = match program().split_once(' ') {
            Some((kubectl, plugin)) => vec![kubectl.into(), plugin.into()],
            None => vec![text(&started_as)],
        };
        words.extend(["rollout".into(), pin.to_string()]);
        let timeout = self.cluster.timeout.map(humantime::format_duration);
        for (flag, value) in [
            ("--fleet", Some(text(&self.fleet))),
            ("--until", until.map(String::from)),
            ("--kubeconfig", self.cluster.kubeconfig.as_deref().map(text)),
            ("--context", self.cluster.context.clone()),
            ("--timeout", timeout.map(|it| it.to_string())),
        ] {
            words.extend(value.into_iter().flat_map(|it| [flag.into(), it]));
        }
        // It fails only for a NUL, which no argument can hold.
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}

pub fn print_status(format: Format, status: &FleetStatus) -> Result<(), Fatal> {
    print_as(format, status, |out| write!(out, "{}", status.table()))
}
