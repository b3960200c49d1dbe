//! The programs that apply a bundle, and what one run of each costs.

use std::process::Command;

use crate::bare;
use crate::harness::*;
use crate::table::median;
use crate::usage::Usage;
use crate::workload::Workload;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Contestant {
    Bare,
    Kubectl,
    Helm,
    Sync,
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub usage: Usage,
    pub requests: usize,
    pub writes: usize,
}

impl Cost {
    /// The median of the times, and the worst of the rest.
    pub fn over(runs: &[Self]) -> Self {
        let usages = || runs.iter().map(|run| run.usage);
        let usage = Usage {
            seconds: median(usages().map(|usage| usage.seconds)),
            cpu_seconds: median(usages().map(|usage| usage.cpu_seconds)),
            peak_mib: usages().map(|usage| usage.peak_mib).fold(0.0, f64::max),
        };
        let most = |count: fn(&Self) -> usize| runs.iter().map(count).max().unwrap();
        Self {
            usage,
            requests: most(|run| run.requests),
            writes: most(|run| run.writes),
        }
    }
}

impl Contestant {
    pub fn title(self) -> &'static str {
        match self {
            Self::Bare => "bare applies",
            Self::Kubectl => "`kubectl apply --server-side`",
            Self::Helm => "`helm upgrade --install`",
            Self::Sync => "`sync --run-once`",
        }
    }

    /// The audit log is read only before and after the clock runs.
    pub fn apply(self, workload: &Workload, plane: &ControlPlane, identity: &Identity) -> Cost {
        let audit = plane.audit(identity);
        let usage = match self {
            Self::Bare => Usage {
                seconds: bare::apply(plane, identity, &workload.objects),
                ..Usage::default()
            },
            Self::Kubectl => kubectl(workload, identity),
            Self::Helm => {
                let chart = workload.chart();
                Usage::of(
                    identity
                        .tool("helm")
                        .args(["upgrade", "--install", "bench"])
                        .arg(chart.path()),
                )
            }
            Self::Sync => Usage::of(sync_command(workload, identity).arg("--run-once")),
        };
        Cost {
            usage,
            requests: audit.requests().len(),
            writes: audit.writes().len(),
        }
    }
}

/// With CRDs, these are the three commands of kube-prometheus's README.
fn kubectl(workload: &Workload, identity: &Identity) -> Usage {
    let apply = |folder: &_| {
        Usage::of(
            identity
                .tool("kubectl")
                .args(["apply", "--server-side", "-f"])
                .arg(folder),
        )
    };
    let wait = || {
        Usage::of(identity.tool("kubectl").args([
            "wait",
            "--for=condition=Established",
            "--all",
            "crd",
        ]))
    };
    let setup = workload
        .setup()
        .map(|setup| apply(setup.as_path()).then(wait()));
    setup.unwrap_or_default().then(apply(workload.folder()))
}

/// `sync` with default flags.
pub fn sync_command(workload: &Workload, identity: &Identity) -> Command {
    let mut command = sync(&["--name", "bench"]);
    command
        .arg("--kubeconfig")
        .arg(identity.kubeconfig())
        .arg("-f")
        .arg(workload.folder());
    command
}
