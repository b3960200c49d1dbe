//! Measures `sync` against its targets and beside its peers. `docs/performance.md` gives the method.

#[path = "../../tests/harness/mod.rs"]
mod harness;

mod argo_cd;
mod bare;
mod constellation;
mod contestant;
mod delivery;
mod expand;
mod hash;
mod history;
mod hub;
mod hub_scale;
mod hub_streams;
mod platform;
mod platform_pod;
mod pod;
mod process_tree;
mod race;
mod rendering;
mod requests;
mod rollout;
mod rollout_targets;
mod site;
mod stored;
mod table;
mod usage;
mod waves;
mod workload;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::contestant::Contestant;
use self::table::Targets;

/// A section prints its own details, and adds a row for each target that it measures.
type Section = fn(&Options, &mut Targets);

const SECTIONS: &[(&str, Section)] = &[
    ("small", race::small),
    ("distant", race::distant),
    ("large", race::large),
    ("prometheus", race::prometheus),
    ("change", race::change),
    ("requests", requests::requests),
    ("history", history::history),
    ("delivery", delivery::delivery),
    ("rendering", rendering::rendering),
    ("repair", pod::repair),
    ("memory", pod::memory),
    ("foreign", pod::foreign),
    ("idle", pod::idle),
    ("namespaces", pod::namespaces),
    ("reload", pod::reload),
    ("argo-cd", argo_cd::compare),
    (platform::NAME, platform::platform),
    ("rollout", rollout::rollout),
    ("expand", expand::expand),
    ("hash", hash::hash),
    ("waves", waves::waves),
    ("hub-small", hub::small),
    ("hub-large", hub::large),
    ("hub-targets", hub::targets),
    ("hub-scale", hub_scale::scale),
    ("hub-up", hub::up),
    (hub_streams::NAME, hub_streams::streams),
];

/// Measures sync on local control planes and prints Markdown. Exits 1 if a target is missed.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// The sections to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SECTIONS.iter().map(|(name, _)| name)))]
    sections: Vec<String>,
    /// Who runs in the races; a target that needs somebody else is left out
    #[arg(long, value_delimiter = ',', default_value = "bare,kubectl,helm,sync")]
    contestants: Vec<Contestant>,
    /// What the section platform measures besides sync's first sync and its memory
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "bare,argo-cd,commit,rest,scale"
    )]
    parts: Vec<platform::Part>,
    /// What the section rollout measures
    #[arg(long, value_delimiter = ',', default_value = "stages,targets,trigger")]
    rollout_parts: Vec<rollout::Part>,
    /// Fresh control planes for each contestant; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// How long to observe a pod at rest
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// Divide the sizes in the hub's sections, platform and rollout by this, to try them out; the verdicts then mean nothing
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    shrink: u32,
    /// A section passes this when it starts the benchmark again in a network namespace, for Argo CD
    #[arg(long, hide = true)]
    isolated: bool,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn scaled(&self, size: usize) -> usize {
        size.div_ceil(self.shrink as usize)
    }
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        eprintln!("this is a benchmark; run it with cargo bench --bench compare");
        return ExitCode::SUCCESS;
    }
    let (options, mut targets) = (Options::parse(), Targets::default());
    if options.isolated {
        match options.sections == [platform::NAME] {
            true => platform::argo_cd_in_isolation(&options),
            false => argo_cd::compare_in_isolation(&options),
        }
        return ExitCode::SUCCESS;
    }
    if cfg!(debug_assertions) {
        println!("This driver is a debug build, which slows the bare applies and the relay.\n");
    }
    println!("{}", usage::machine());
    for (name, section) in SECTIONS {
        if options.sections.is_empty() || options.sections.iter().any(|chosen| chosen == name) {
            println!("\n## {name}\n");
            let began = Instant::now();
            section(&options, &mut targets);
            println!("\nThis section took {} s.", began.elapsed().as_secs());
        }
    }
    println!("\n## Targets\n");
    targets.print();
    if targets.are_met() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The folder of kube-prometheus's manifests. Without one, it says what is left out.
fn kube_prometheus() -> Option<std::path::PathBuf> {
    if std::env::var_os("SYNC_CORPUS").is_none() {
        println!("kube-prometheus is left out, because SYNC_CORPUS is not set.\n");
        return None;
    }
    Some(harness::corpus().join("kube-prometheus/manifests"))
}
