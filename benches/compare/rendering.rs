//! Kustomizations, charts and Git, beside the real programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::Options;
use crate::harness::*;
use crate::table::{Targets, figure, header, median, row};
use crate::usage::{Usage, resident_mib};
use crate::workload::Workload;

const RUNS: usize = 9;
const POLL: Duration = Duration::from_secs(1);
const POLLS: u32 = 10;

pub fn rendering(_: &Options, targets: &mut Targets) {
    if std::env::var_os("SYNC_CORPUS").is_none() {
        return println!("This section is left out, because SYNC_CORPUS is not set.");
    }
    loads(targets);
    repeat(targets);
    pod(targets);
}

fn sync_with_programs(args: &[&str]) -> Command {
    let mut command = sync(args);
    command.env("PATH", tools::path_with(&["helm", "kustomize"]));
    command
}

/// The median seconds of each. They take turns.
fn race<const N: usize>(commands: [&Command; N]) -> [f64; N] {
    let runs = [(); RUNS].map(|()| commands.map(|it| Usage::of(it).seconds));
    std::array::from_fn(|index| median(runs.map(|run| run[index])))
}

fn loads(targets: &mut Targets) {
    let prometheus = Workload::copy_of(&corpus().join("kube-prometheus/manifests"));
    let kustomization = json!({"resources": prometheus.files()}).to_string();
    fs::write(
        prometheus.folder().join("kustomization.yaml"),
        kustomization,
    )
    .unwrap();
    let in_corpus = |path: &'static str| (path, corpus().join(path));
    let units: [(&str, PathBuf); 6] = [
        in_corpus("podinfo/kustomize"),
        in_corpus("microservices-demo/kustomize/tests/spanner-with-all-components"),
        ("kube-prometheus", prometheus.folder().into()),
        in_corpus("podinfo/charts/podinfo"),
        in_corpus("prometheus-charts/charts/kube-state-metrics"),
        in_corpus("harbor"),
    ];
    header(&["Seconds", "The program", "`sync --print-db`"]);
    let mut worst = 0.0_f64;
    for (name, folder) in units {
        let (program, args) = match folder.join("Chart.yaml").exists() {
            true => ("helm", &["template", "--include-crds", "bench"][..]),
            false => ("kustomize", &["build"][..]),
        };
        let mut theirs = process::isolated(tools::path(program));
        let mut ours = sync_with_programs(&["--name", "bench", "--print-db", "-f"]);
        let [theirs, ours] = race([theirs.args(args).arg(&folder), ours.arg(&folder)]);
        row(&[&name, &figure(theirs), &figure(ours)]);
        worst = worst.max((ours - 0.05) / theirs);
    }
    let unit = "x the program's time, plus 50 ms";
    targets.at_most("A load, at worst", worst, 1.2, unit);
}

fn repeat(targets: &mut Targets) {
    let (harbor, plane) = (corpus().join("harbor"), ControlPlane::bare());
    let user = plane.new_user();
    let mut theirs = process::isolated(tools::path("helm"));
    theirs.args([
        "upgrade",
        "--install",
        "--create-namespace",
        "-n",
        "helm",
        "harbor",
    ]);
    theirs
        .arg(&harbor)
        .arg("--kubeconfig")
        .arg(user.kubeconfig());
    let ours = || {
        let mut command =
            sync_with_programs(&["--name", "harbor", "-n", "sync", "--run-once", "-f"]);
        command
            .arg(&harbor)
            .arg("--kubeconfig")
            .arg(user.kubeconfig());
        command
    };
    let installs = [&theirs, &ours()].map(|it| figure(Usage::of(it).seconds));
    let repeats = race([&theirs, &ours()]);
    println!(
        "\nHarbor, under Helm and under sync: an install takes {} s, and a repeat {} s.",
        installs.join(" and "),
        repeats.map(figure).join(" and ")
    );
    let work = "A repeat of an unchanged chart";
    targets.at_least(
        work,
        repeats[0] / repeats[1],
        10.0,
        "x the speed of helm upgrade",
    );
    let programs = Programs::new();
    run(programs.give(&mut ours())).exits(0);
    targets.none(work, programs.take_starts().len(), "programs started");
}

/// A pod follows Harbor in Git, through five changes of its values.
fn pod(targets: &mut Targets) {
    let (plane, folder, programs) = (ControlPlane::bare(), temp_dir(), Programs::new());
    let (user, repository) = (plane.new_user(), folder.path());
    run(Command::new("cp")
        .arg("-r")
        .arg(corpus().join("harbor"))
        .arg(repository))
    .exits(0);
    git(repository, &["init", "--quiet"]);
    let commit = |number: usize| {
        let url = format!("https://harbor{number}.test");
        let settings = json!({"chart": {"from": "harbor"}, "values": {"externalURL": url}});
        fs::write(repository.join("sync.yaml"), settings.to_string()).unwrap();
        git(repository, &["add", "."]);
        git(repository, &["commit", "--quiet", "--message", &url]);
        url
    };
    let mut url = commit(0);
    let address = format!("git+file://{}", repository.display());
    let mut command = sync(&[
        "--name",
        "harbor",
        "--poll",
        "1s",
        "-f",
        &address,
        "--kubeconfig",
    ]);
    let pod = Daemon::start(programs.give(command.arg(user.kubeconfig())));
    for number in 1.. {
        eventually("the commit has arrived", || {
            let config = plane.cluster.find("ConfigMap/default/harbor-core");
            config.is_some_and(|it| it["data"]["EXT_ENDPOINT"] == *url)
        });
        if number > 5 {
            break;
        }
        url = commit(number);
    }
    std::thread::sleep(POLL * 2);
    programs.take_starts();
    std::thread::sleep(POLL * POLLS);
    let starts = programs.take_starts();
    let (asked, others): (Vec<_>, Vec<_>) = starts.iter().partition(|it| it.contains("ls-remote"));
    let work = "An unchanged ref";
    let per_poll = asked.len() as f64 / f64::from(POLLS);
    targets.at_most(work, per_poll, 1.0, " ls-remote for each poll");
    targets.none(work, others.len(), "other programs started");
    targets.at_most(
        "A pod between renders",
        resident_mib(&pod.process),
        30.0,
        " MiB",
    );
}

fn git(repository: &Path, args: &[&str]) {
    let mut git = process::isolated("git");
    git.args([
        "-c",
        "user.name=bench",
        "-c",
        "user.email=bench@example.test",
    ]);
    run(git.current_dir(repository).args(args)).exits(0);
}
