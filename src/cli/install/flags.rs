//! The flags of this command line that the pod gets too.

use clap::{ArgMatches, Command, parser::ValueSource};

use super::packing::LocalFiles;

/// These say what to print, or how this machine reaches a cluster.
const LOCAL: [&str; 11] = [
    "print-install",
    "cluster-admin",
    "image",
    "upgrade",
    "output",
    "kubeconfig",
    "context",
    "service-account",
    "namespace",
    "hub-kubeconfig",
    "hub-server",
];

#[derive(Default)]
pub struct PodFlags {
    pub(super) subcommand: Option<String>,
    /// Long names, each with its value unless it is a switch.
    pub(super) flags: Vec<(String, Option<String>)>,
    /// Whether `--service-account` was given.
    pub names_account: bool,
    pub hub_access: Option<HubAccess>,
    pub local_files: LocalFiles,
    pub runs_programs: bool,
    /// Whether the pod writes its source out, even if it runs no program.
    pub needs_scratch: bool,
}

/// How an agent's pod reaches the hub.
pub struct HubAccess {
    /// It holds no credential, and names [`Self::TOKEN_FILE`].
    pub kubeconfig: String,
    /// A shell command that prints the token.
    pub read_token: String,
}

impl HubAccess {
    pub const TOKEN_FILE: &str = "/etc/sync/hub/token";
}

impl PodFlags {
    pub fn of(command: &Command, matches: &ArgMatches) -> Self {
        if let Some((name, matches)) = matches.subcommand()
            && let Some(command) = command.find_subcommand(name)
        {
            return Self {
                subcommand: Some(name.into()),
                ..Self::of(command, matches)
            };
        }
        let mut flags = Vec::new();
        for argument in command.get_arguments() {
            let id = argument.get_id().as_str();
            let is_given = |_: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
            let Some(long) = argument
                .get_long()
                .filter(|long| !LOCAL.contains(long))
                .filter(is_given)
            else {
                continue;
            };
            let has_value = argument.get_action().takes_values();
            for value in matches.get_raw(id).into_iter().flatten() {
                flags.push((
                    long.into(),
                    has_value.then(|| value.to_string_lossy().into()),
                ));
            }
        }
        Self {
            flags,
            names_account: command
                .get_arguments()
                .any(|it| it.get_id() == "service_account")
                && matches.value_source("service_account") == Some(ValueSource::CommandLine),
            ..Self::default()
        }
    }

    /// Does nothing if the flag was given.
    pub fn add_default(&mut self, long: &str, value: &str) {
        if self.flags.iter().all(|(given, _)| given != long) {
            self.flags.push((long.into(), Some(value.into())));
        }
    }
}
