//! `--print-sets` of a Flux repository, beside the builds that it needs.

use crate::Options;
use crate::harness::*;
use crate::table::{Targets, figure, header, median, row};
use crate::usage::Usage;

const UNITS: usize = 150;

pub fn expand(options: &Options, targets: &mut Targets) {
    let (units, path) = (options.scaled(UNITS), tools::path_with(&["kustomize"]));
    let repository = repository(units);
    let mut builds = process::isolated("sh");
    builds.args([
        "-c",
        "for it in cluster apps/*; do kustomize build $it; done",
    ]);
    let mut ours = sync(&["-f", ".//cluster", "--expand", "flux", "--name", "bench"]);
    ours.arg("--print-sets");
    for command in [&mut builds, &mut ours] {
        command.current_dir(repository.path()).env("PATH", &path);
    }
    let listed = run(&mut ours).exits(0).stdout;
    assert_eq!(listed.matches("Kustomization/").count(), units, "{listed}");

    let runs = Vec::from_iter((0..options.runs).map(|_| [&builds, &ours].map(Usage::of)));
    let [(seconds, cpu), (our_seconds, our_cpu)] = [0, 1].map(|index| {
        let of = |read: fn(&Usage) -> f64| median(runs.iter().map(|it| read(&it[index])));
        (of(|it| it.seconds), of(|it| it.cpu_seconds))
    });
    header(&[&format!("{units} Kustomizations"), "Seconds", "CPU, s"]);
    row(&[&"`kustomize build` of each", &figure(seconds), &figure(cpu)]);
    row(&[
        &"`sync --print-sets`",
        &figure(our_seconds),
        &figure(our_cpu),
    ]);
    let work = format!("`--print-sets` of {units} units");
    targets.at_most(&work, our_cpu / cpu, 1.5, "x the CPU of its builds");
    targets.at_least(&work, our_cpu / our_seconds, 1.5, " cores in use");
}

/// Each unit has five objects, a target Namespace and a variable.
fn repository(units: usize) -> GitRepository {
    let (repository, mut declared) = (GitRepository::new(), Vec::new());
    for name in (0..units).map(|it| format!("app-{it}")) {
        let objects = [
            namespace(&name),
            service_account("web"),
            config_map("web", "${APP}"),
            secret("web", "not-a-secret"),
            deployment("web"),
        ];
        repository
            .write(&format!("apps/{name}/all.json"), platform::list_of(objects))
            .write(
                &format!("apps/{name}/kustomization.yaml"),
                "resources: [all.json]",
            );
        declared.push(json!({
            "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
            "kind": "Kustomization",
            "metadata": {"name": name, "namespace": "flux-system"},
            "spec": {
                "interval": "1h",
                "prune": true,
                "sourceRef": {"kind": "GitRepository", "name": "flux-system"},
                "path": format!("./apps/{name}"),
                "targetNamespace": name,
                "postBuild": {"substitute": {"APP": name}},
            },
        }));
    }
    repository
        .write("cluster/units.json", platform::list_of(declared))
        .write("cluster/kustomization.yaml", "resources: [units.json]");
    repository
}
