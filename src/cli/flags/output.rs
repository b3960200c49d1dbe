//! The flags for standard output and the log.

use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct OutputArgs {
    /// The format of standard output
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        global = true
    )]
    pub output: Format,
    /// With --print-db: show the values of Secrets, and decrypted ones
    #[arg(long)]
    pub show_secrets: bool,
    /// Show the logs of containers that failed, also when the output is not a terminal
    #[arg(long, global = true)]
    pub logs: bool,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", global = true)]
    pub log_level: tracing::Level,
    /// The format of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", global = true)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// Only for --diff
    Markdown,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}
