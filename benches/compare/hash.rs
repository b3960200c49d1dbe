//! Loading a bundle, with no cluster.

use std::process::Command;

use crate::Options;
use crate::harness::*;
use crate::table::{Targets, figure, header, median, row};
use crate::usage::Usage;
use crate::workload::Workload;

/// Ten times the objects may cost this much more for each, and still count as linear.
const LINEAR: f64 = 1.25;

pub fn hash(_: &Options, targets: &mut Targets) {
    let prometheus = crate::kube_prometheus().map(|folder| Workload::copy_of(&folder));
    header(&["Median of 5", "Seconds", "Peak MiB"]);
    if let Some(workload) = prometheus {
        let ours = time(
            "`sync --hash`, kube-prometheus",
            sync(&["--hash", "-f"]).arg(workload.folder()),
        );
        let kustomization = json!({"resources": workload.files()});
        std::fs::write(
            workload.folder().join("kustomization.yaml"),
            kustomization.to_string(),
        )
        .unwrap();
        let mut kustomize = process::isolated(tools::path("kustomize"));
        let theirs = time(
            "`kustomize build`, kube-prometheus",
            kustomize.arg("build").arg(workload.folder()),
        );
        targets.at_least(
            "`--hash` of kube-prometheus",
            theirs / ours,
            10.0,
            "x kustomize's speed",
        );
    }
    let [_, large, largest] = [1000, 10_000, 100_000].map(|size| {
        let workload = Workload::apps(size);
        time(
            &format!("`sync --hash`, {size} objects"),
            sync(&["--hash", "-f"]).arg(workload.folder()),
        ) / size as f64
    });
    targets.at_most(
        "`--hash` of 100,000 objects",
        largest / large,
        LINEAR,
        "x the time per object of 10,000",
    );
}

fn time(title: &str, command: &Command) -> f64 {
    let runs = [(); 5].map(|()| Usage::of(command));
    let seconds = median(runs.map(|run| run.seconds));
    row(&[
        &title,
        &figure(seconds),
        &figure(median(runs.map(|run| run.peak_mib))),
    ]);
    seconds
}
