//! The next step after a usage error, where clap's own words do not give it.

use clap::{
    Error,
    error::{ContextKind, ContextValue, ErrorKind},
};

use super::render::program;

pub fn with_tip(mut error: Error) -> Error {
    let context = |kind| error.get(kind).map(ToString::to_string);
    let (command, flags) = (
        context(ContextKind::InvalidSubcommand),
        context(ContextKind::InvalidArg),
    );
    let is_preview_of_uninstall = |flag: &str| {
        let pair = [
            flag.into(),
            context(ContextKind::PriorArg).unwrap_or_default(),
        ];
        ["--diff", "--uninstall"]
            .iter()
            .all(|it| pair.contains(&it.to_string()))
    };
    let tip = match (error.kind(), command, flags) {
        (ErrorKind::InvalidSubcommand, Some(word), _) => for_unknown_command(&word),
        (ErrorKind::ArgumentConflict, Some(name), _) => Some(format!(
            "a command comes before its flags, as in `{} {name} ...`",
            program()
        )),
        (ErrorKind::ArgumentConflict, _, Some(flag)) if is_preview_of_uninstall(&flag) => {
            Some("--print-plan with -f lists what an uninstall deletes, without the guards".into())
        }
        (ErrorKind::ValueValidation, _, Some(argument))
            if ["[REVISION]", "[KIND/NAME]"].contains(&&*argument) =>
        {
            Some("to name a set, give --name".into())
        }
        (ErrorKind::MissingRequiredArgument, _, Some(flags)) => for_missing(&flags),
        _ => None,
    };
    if let Some(tip) = tip {
        error.remove(ContextKind::SuggestedSubcommand);
        let tips = ContextValue::StyledStrs(vec![tip.into()]);
        error.insert(ContextKind::Suggested, tips);
    }
    error
}

/// These words are commands in kubectl, helm or flux.
fn for_unknown_command(word: &str) -> Option<String> {
    let (purpose, flags) = match word {
        "apply" | "upgrade" | "deploy" => ("apply a bundle", "--name NAME -f PATH --run-once"),
        "install" => (
            "apply a bundle; --print-install prints a pod that keeps applying it",
            "--name NAME -f PATH --run-once",
        ),
        "diff" | "plan" => ("see what would change", "--name NAME -f PATH --diff"),
        "delete" | "uninstall" => ("delete a set", "--name NAME --uninstall"),
        "template" | "build" | "render" => ("print a bundle's objects", "-f PATH --print-db"),
        "get" | "list" | "ls" => ("list the sets", "status -A"),
        "version" => ("see the version", "--version"),
        _ => return None,
    };
    Some(format!("run `{} {flags}` to {purpose}", program()))
}

fn for_missing(flags: &str) -> Option<String> {
    let tips = [
        (
            "--run-once",
            "add --run-once to apply and then wait; `status --wait` only waits",
        ),
        (
            "--image",
            "add --image with an image of sync that the cluster can pull; the project's Dockerfile builds one",
        ),
        (
            "--fleet",
            "add --fleet with a file that lists the clusters and their stages",
        ),
    ];
    // With several missing, they may be alternatives, and clap's list says more.
    let (_, tip) = tips
        .iter()
        .find(|(flag, _)| flags.starts_with(flag) && !flags.contains(','))?;
    Some((*tip).into())
}
