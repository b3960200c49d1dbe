//! `sync logs`.

use std::io::{self, Write};

use clap::Args;

use crate::{
    cli::{
        exit::{Exit, Fatal, failure},
        flags::{Format, parse::name, workload::WorkloadArgs},
    },
    hub::pod_access::{
        client::Logs,
        protocol::{LogEvent, PodAction},
    },
    report::one_line,
};

#[derive(Args)]
pub struct LogsArgs {
    /// Only this member, without a prefix on each line
    #[arg(long, value_name = "NAME", value_parser = name)]
    target: Option<String>,
    /// Keep printing, until these pods end
    #[arg(short, long)]
    follow: bool,
    /// The logs from before the containers' last restart
    #[arg(short, long)]
    previous: bool,
    /// Begin with the last N lines of each pod
    #[arg(long, value_name = "N")]
    tail: Option<u32>,
    #[command(flatten)]
    workload: WorkloadArgs,
}

impl LogsArgs {
    /// Fails if any member fails, or none has such pods.
    pub async fn run(&self, format: Format) -> Result<Exit, Fatal> {
        let action = PodAction::Logs {
            follow: self.follow,
            previous: self.previous,
            tail: self.tail,
        };
        let (hub, request) = self.workload.prepare(action).await?;
        let mut logs = Logs::open(&hub, &request, self.target.as_deref())
            .await
            .map_err(failure)?;
        let (mut has_answer, mut has_failure) = (false, false);
        loop {
            match logs.next().await.map_err(failure)? {
                LogEvent::Line { target, pod, text } => match self
                    .print(format, &target, &pod, &text)
                {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                        return Ok(Exit::Done);
                    }
                    printed => printed
                        .map_err(|error| failure(format!("cannot write the output: {error}")))?,
                },
                LogEvent::Notice { target, message } => {
                    tracing::warn!("{target}: {}", one_line(&message))
                }
                LogEvent::Error { target, message } => {
                    tracing::error!("{target}: {}", one_line(&message));
                    has_failure = true;
                }
                LogEvent::Done { .. } => has_answer = true,
                LogEvent::KeepAlive => {}
                LogEvent::End => return Ok(Exit::done_if(has_answer && !has_failure)),
            }
        }
    }

    fn print(&self, format: Format, target: &str, pod: &str, text: &str) -> io::Result<()> {
        let (mut out, line) = (io::stdout().lock(), text.strip_suffix('\n').unwrap_or(text));
        match (format, &self.target) {
            (Format::Json, _) => writeln!(
                out,
                "{}",
                serde_json::json!({"target": target, "pod": pod, "text": line})
            ),
            (_, None) => writeln!(out, "[{target}/{pod}] {line}"),
            (_, Some(_)) => write!(out, "{text}").and_then(|()| out.flush()),
        }
    }
}
