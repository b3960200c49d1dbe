//! The modes that need no cluster.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    time::Instant,
};

use clap::CommandFactory;
use clap_complete::Shell;
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::loaded::{self, Loaded};
use crate::{
    bundle::{Bundle, to_yaml},
    cli::{
        command::Cli,
        exit::{Exit, Fatal, bad_input, failure},
        flags::{Format, OutputArgs},
        output::{print, print_as, print_objects},
    },
    inventory::Owner,
    plan::{Policy, offline::OfflinePlanner},
    platform::{self, Platform},
    report::{PlanView, table},
    set::{BundleSpec, InputError},
};

#[derive(Serialize)]
struct Plans {
    install: PlanView,
    uninstall: PlanView,
    upgrade: PlanView,
}

#[derive(Serialize)]
struct SetPlans<'a> {
    name: &'a str,
    /// With the sets that define its Namespaces and kinds.
    follows: Vec<&'a String>,
    prune: bool,
    #[serde(flatten)]
    plans: Plans,
}

pub async fn run(cli: &Cli) -> Result<Exit, Fatal> {
    if let Some(shell) = cli.mode.completions {
        print_completions(shell)?;
        return Ok(Exit::Done);
    }
    let spec = cli.bundle_spec().map_err(bad_input)?;
    if cli.mode.print_sets {
        print_sets(cli, &spec).await?;
        return Ok(Exit::Done);
    }
    let loaded = Loaded::applicable(spec, &cli.bundle.only).await?;
    match &loaded {
        Loaded::Set(spec, bundle) if cli.mode.print_plan => print_plans(cli, spec, bundle),
        Loaded::Platform(_, platform) if cli.mode.print_plan => print_sets_plans(cli, platform),
        _ if cli.mode.hash => print_hash(cli.output.output, &loaded),
        _ => print_database(&cli.output, &loaded),
    }?;
    Ok(Exit::Done)
}

async fn print_sets(cli: &Cli, spec: &BundleSpec) -> Result<(), Fatal> {
    let listing = platform::list(spec, &cli.bundle.only).await;
    let listing = listing.map_err(bad_input)?;
    let (sets, or_dash) = (&listing.sets, |text: String| {
        if text.is_empty() { "-".into() } else { text }
    });
    let rows = sets.iter().map(|set| {
        let state = set.declared.as_ref().map(|it| match it {
            _ if it.error.is_some() => " (failed)",
            _ if it.suspended => " (suspended)",
            _ if it.left_out => " (left out)",
            _ => "",
        });
        let object = set.declared.as_ref().map(|it| it.object.clone());
        [
            or_dash(set.name.clone().unwrap_or_default()),
            set.namespace.clone(),
            set.form.to_string(),
            set.source.clone(),
            or_dash(set.depends_on.join(",")),
            or_dash(object.unwrap_or_default() + state.unwrap_or_default()),
        ]
    });
    let header = [
        "NAME",
        "NAMESPACE",
        "FORM",
        "SOURCE",
        "DEPENDS ON",
        "OBJECT",
    ];
    let without_object = |[cells @ .., _]: [String; 6]| cells;
    let text = match sets.iter().any(|it| it.declared.is_some()) {
        true => table(header, rows),
        false => table(
            std::array::from_fn(|it| header[it]),
            rows.map(without_object),
        ),
    };
    print_as(cli.output.output, sets, |out| write!(out, "{text}"))?;
    listing
        .failures
        .lines()
        .iter()
        .for_each(|it| tracing::warn!("{it}"));
    // The list is printed as far as it is known.
    listing
        .hiding
        .is_empty()
        .then_some(())
        .ok_or(bad_input(listing.hiding))
}

fn print_hash(format: Format, loaded: &Loaded) -> Result<(), Fatal> {
    let sets = loaded.chosen();
    let objects: usize = sets.iter().map(|(_, it)| it.objects.len()).sum();
    let mut json = json!({"objects": objects});
    let hash = match loaded {
        Loaded::Set(_, bundle) => bundle.hash,
        Loaded::Platform(_, platform) => {
            let hashes = loaded::with_bundles(platform);
            let hashes = hashes.map(|(set, it)| (set.name(), it.hash.to_string()));
            json["sets"] = json!(BTreeMap::from_iter(hashes));
            let hash = platform.hash();
            hash.ok_or_else(|| failure("a set could not be loaded, so there is no hash"))?
        }
    };
    json["hash"] = hash.to_string().into();
    print_as(format, &json, |out| writeln!(out, "{hash}"))
}

/// The script completes the name that we were called by, `sync` or `kubectl-sync`.
fn print_completions(shell: Shell) -> Result<(), Fatal> {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_stem().and_then(|name| name.to_str());
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut Cli::command(),
        name.unwrap_or("sync"),
        &mut script,
    );
    print(|out| out.write_all(&script))
}

fn print_plans(cli: &Cli, spec: &BundleSpec, bundle: &Bundle) -> Result<(), Fatal> {
    let owner = match spec.owner(bundle) {
        // A plan does not depend on the set's name.
        Err(InputError::Unnamed) => Owner::new("", spec.home(bundle)),
        owner => owner.map_err(bad_input)?,
    };
    let policy = cli.policy.policy(cli.bundle.no_waves);
    let plans = Plans::new(spec, bundle, &owner, &policy)?;
    print_as(cli.output.output, &plans, |out| plans.write_text(out))
}

fn print_sets_plans(cli: &Cli, platform: &Platform) -> Result<(), Fatal> {
    let (mut sets, policy) = (Vec::new(), cli.policy.policy(cli.bundle.no_waves));
    for (set, bundle) in loaded::with_bundles(platform) {
        sets.push(SetPlans {
            name: set.name(),
            follows: platform.order.needs(set.name()).collect(),
            prune: !set.entry.flags.keeps_orphans,
            plans: Plans::new(&set.spec, bundle, &set.owner, &policy)?,
        });
    }
    print_as(cli.output.output, &json!({"sets": sets}), |out| {
        for (index, set) in sets.iter().enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            let after = if set.follows.is_empty() {
                ""
            } else {
                ", after "
            };
            let follows = set.follows.iter().join(", ");
            writeln!(out, "{gap}# set {}{after}{follows}", set.name)?;
            if !set.prune {
                writeln!(
                    out,
                    "# prune: false, so the objects below stay instead of being deleted"
                )?;
            }
            set.plans.write_text(out)?;
        }
        Ok(())
    })
}

impl Plans {
    fn new(
        spec: &BundleSpec,
        bundle: &Bundle,
        owner: &Owner,
        policy: &Policy,
    ) -> Result<Self, Fatal> {
        let planner = OfflinePlanner::new(spec.desired(bundle.clone()), owner, policy);
        let planner = planner.map_err(bad_input)?;
        let began = Instant::now();
        let upgrade = planner.sync(false);
        tracing::debug!(
            "planned in {:.1} ms",
            began.elapsed().as_secs_f64() * 1000.0
        );
        Ok(Self {
            install: PlanView::new(&planner.sync(true), false),
            upgrade: PlanView::new(&upgrade, true),
            uninstall: PlanView::new(&planner.uninstall(), false),
        })
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        self.install.write_text("install", out)?;
        self.upgrade.write_text("upgrade", out)?;
        self.uninstall.write_text("uninstall", out)
    }
}

fn print_database(args: &OutputArgs, loaded: &Loaded) -> Result<(), Fatal> {
    let sets = loaded.chosen();
    if args.output == Format::Json {
        let objects = sets
            .iter()
            .flat_map(|(_, it)| it.manifests(args.show_secrets));
        return print_objects(args.output, &Vec::from_iter(objects));
    }
    print(|out| {
        for (index, (name, bundle)) in sets.iter().enumerate() {
            if index > 0 {
                writeln!(out, "---")?;
            }
            if let Some(name) = name {
                writeln!(out, "# set {name}")?;
            }
            let documents = bundle.manifests(args.show_secrets).map(|it| to_yaml(&it));
            write!(out, "{}", documents.format("---\n"))?;
        }
        Ok(())
    })
}
