//! Parses the command line, starts the log and the async runtime, and runs the chosen command.

use std::{
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, error::ErrorKind};

use super::{
    command::Cli,
    commands::{against, offline, online, roles},
    exit::{Exit, Fatal, bad_input, failure},
    flags::Format,
    help,
    install::PodFlags,
    output::{log, print_comment},
};
use crate::{bundle::serve_templates, cluster::in_pod, render::template_process, report::Comment};

/// Runs `sync` with the process's arguments.
pub fn main() -> ExitCode {
    // A bare `sync` may be meant for coreutils' `sync`, so outside a pod it must not touch a cluster.
    if std::env::args_os().len() <= 1 && !in_pod() {
        let page = help::short_page(Cli::command());
        let _ = write!(anstream::stderr(), "{}", page.ansi());
        return Exit::BadInput.into();
    }
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == template_process::ARGUMENT)
    {
        let served = serve_templates(io::stdin().lock(), io::stdout().lock());
        return served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let mut command = Cli::command();
    let matches = match command.try_get_matches_from_mut(std::env::args_os()) {
        Ok(matches) => matches,
        Err(error) if error.kind() == ErrorKind::DisplayHelp => return print_help(),
        Err(error) => help::with_tip(error).exit(),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let exit = run(&cli, PodFlags::of(&command, &matches)).unwrap_or_else(|error| {
        let (exit, message) = (Exit::from(&error), error.to_string());
        message.lines().for_each(|line| tracing::error!("{line}"));
        if cli.mode.diff && cli.output.output == Format::Markdown {
            // A pipeline that posts the output must not post nothing.
            let _ = print_comment(&Comment::of_error(&message));
        }
        if cli.mode.diff { Exit::BadInput } else { exit }
    });
    exit.into()
}

fn print_help() -> ExitCode {
    let arguments = std::env::args_os().skip(1);
    let arguments = Vec::from_iter(arguments.map(|it| it.to_string_lossy().into_owned()));
    let page = help::requested_page(Cli::command(), &arguments);
    let _ = write!(anstream::stdout(), "{}", page.ansi());
    Exit::Done.into()
}

fn run(cli: &Cli, flags: PodFlags) -> Result<Exit, Fatal> {
    if cli.output.output == Format::Markdown && !cli.mode.diff {
        log::start(&cli.output, false);
        return Err(bad_input(
            "-o markdown is only for sync --diff; use -o text or -o json",
        ));
    }
    if let Some(command) = &cli.command {
        log::start(&cli.output, command.is_long_running());
        return block_on(command.run(&cli.output, flags));
    }
    let mode = &cli.mode;
    let is_offline = mode.print_db
        || mode.hash
        || mode.print_plan
        || mode.print_sets
        || mode.completions.is_some();
    let prints_roles = mode.print_rbac || mode.print_install;
    let is_one_off = is_offline || prints_roles || mode.run_once || mode.diff || mode.uninstall;
    log::start(&cli.output, !is_one_off);
    if let Some(source) = &mode.against {
        return block_on(against::run(cli, source));
    } else if is_offline {
        return block_on(offline::run(cli));
    }
    cli.check_pinned()?;
    if prints_roles {
        block_on(roles::print(cli, flags))
    } else {
        block_on(online::run(cli))
    }
}

/// One thread is plenty for work that waits on a server, and it keeps memory small.
fn block_on(work: impl Future<Output = Result<Exit, Fatal>>) -> Result<Exit, Fatal> {
    // Installing fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failure)?;
    let result = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(Box::pin(work))));
    // A name lookup or a read that hangs must not hold up the exit, least of all after a panic.
    runtime.shutdown_background();
    result.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// Over HTTP/1.1 each watch takes a socket. Go programs raise the soft limit too, so container
/// runtimes and systemd leave it at 1024.
fn raise_open_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_panic_ends_the_command_even_while_a_read_hangs() {
        let (_never_sent, hanging) = mpsc::channel::<()>();
        let (has_begun, begun) = tokio::sync::oneshot::channel();
        let work = async move {
            tokio::task::spawn_blocking(move || (has_begun.send(()), hanging.recv()));
            begun.await.unwrap();
            panic!("a bug")
        };
        assert!(panic::catch_unwind(AssertUnwindSafe(|| block_on(work))).is_err());
    }
}
