//! Lays out `-h` and `--help`.
//!
//! Both use clap's compact layout, because its long one takes three lines or more for each flag.
//! Only a copy of the command is changed, so parsing and completions do not depend on this file.

use std::path::PathBuf;

use clap::{Arg, Command, builder::StyledStr};
use itertools::Itertools;

use super::pages::{MAIN, Page, SUBCOMMANDS};

const EXIT_CODES: &str = "\
Exit codes: 0 done; 1 an object failed, the cluster could not be reached, or a wait ran out;
2 bad usage or input. With --diff: 0 no change, 1 changes, 2 any error.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Length {
    Short,
    Full,
}

/// The program as its user types it.
pub fn program() -> &'static str {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match path.file_stem().is_some_and(|it| it == "kubectl-sync") {
        true => "kubectl sync",
        false => "sync",
    }
}

/// What `sync -h` prints.
pub fn short_page(root: Command) -> StyledStr {
    render(root, &MAIN, Length::Short)
}

/// The page for arguments in which clap has found a request for help.
pub fn requested_page(root: Command, arguments: &[String]) -> StyledStr {
    let name = arguments.iter().find(|it| *it != "help");
    let page = SUBCOMMANDS
        .iter()
        .find(|page| name.is_some_and(|it| it == page.command));
    let length = match arguments.iter().any(|it| it == "--help") {
        true => Length::Full,
        false => Length::Short,
    };
    render(root, page.unwrap_or(&MAIN), length)
}

fn render(mut root: Command, page: &Page, length: Length) -> StyledStr {
    // This adds `--help` and the global flags to each subcommand.
    root.build();
    let command = match root.find_subcommand(page.command) {
        Some(subcommand) => subcommand.clone(),
        None => root
            .override_usage(format!("{} [OPTIONS | COMMAND]", program()))
            .mut_subcommand("help", |it| it.hide(true)),
    };
    let about = match length {
        Length::Short => command.get_about(),
        Length::Full => command.get_long_about().or(command.get_about()),
    };
    let about = about.cloned().unwrap_or_default();
    let header = command.get_styles().get_header();
    let template = format!(
        "{{about}}\n\n{header}Examples:{header:#}\n{}\n\n{{usage-heading}} {{usage}}\n\n{{all-args}}{}",
        examples(page),
        footer(page, length)
    );
    command
        .about(about)
        .help_template(template)
        .mut_args(|arg| place(arg, page, length))
        .mut_args(|arg| describe(arg, page, length))
        .render_help()
}

fn examples(page: &Page) -> String {
    let program = format!("{} ", program());
    let lines = page.examples.iter().map(|it| it.replace("sync ", &program));
    lines.map(|line| format!("  {line}")).join("\n")
}

fn footer(page: &Page, length: Length) -> String {
    match (length, page.command, program()) {
        (Length::Short, "", sync) => {
            format!("\n\nSee `{sync} COMMAND -h` for a command, and `{sync} --help` for all flags.")
        }
        (Length::Short, name, sync) => format!("\n\nSee `{sync} {name} --help` for all flags."),
        (Length::Full, "", _) => format!("\n\n{EXIT_CODES}"),
        (Length::Full, ..) => String::new(),
    }
}

/// Hides the flag, or chooses its heading. clap prints the flags without a heading first.
fn place(arg: Arg, page: &Page, length: Length) -> Arg {
    let Some(long) = arg.get_long() else {
        return arg;
    };
    let position_in = |list: &str| list.split_whitespace().position(|it| it == long);
    match (position_in(page.common), position_in(page.unused)) {
        (Some(position), _) => arg.help_heading(None::<&str>).display_order(position),
        (_, unused) if length == Length::Short || unused.is_some() => arg.hide(true),
        _ if arg.get_help_heading().is_none() => arg.help_heading("Other options"),
        _ => arg,
    }
}

/// `-h` has the first paragraph of a flag's doc comment. `--help` has all of it, and says what each value means.
fn describe(arg: Arg, page: &Page, length: Length) -> Arg {
    let text = match length {
        Length::Full => arg.get_long_help().or(arg.get_help()),
        Length::Short => arg.get_help(),
    };
    let text = text.map(ToString::to_string).unwrap_or_default();
    let mut text = text.replace("\n\n", " ").trim_end_matches('.').to_owned();
    let mut values = arg.get_possible_values();
    // Only plain `sync --diff` prints Markdown.
    values.retain(|it| page.command.is_empty() || it.get_name() != "markdown");
    if arg.get_action().takes_values() && !values.is_empty() {
        let names = values.iter().map(|it| it.get_name()).join(", ");
        if length == Length::Short {
            text += &format!(": {names}");
        } else {
            text += &format!(" [possible values: {names}]");
            for value in &values {
                let name = value.get_name();
                text.extend(value.get_help().map(|help| format!("\n{name}: {help}")));
            }
        }
    }
    arg.help(text).hide_possible_values(true)
}
