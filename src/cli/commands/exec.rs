//! `sync exec`. It speaks Kubernetes' WebSocket protocol with the member: each message begins with
//! the number of its channel.

use std::{future::pending, io::IsTerminal, time::Duration};

use clap::Args;
use futures::{Sink, SinkExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::interval,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Error, Message, protocol::Role},
};

use crate::{
    cli::{
        exit::{Exit, Fatal, failure},
        flags::{parse::name, workload::WorkloadArgs},
        output::terminal::RawTerminal,
    },
    hub::pod_access::{
        client,
        protocol::{PodAction, SUBPROTOCOLS},
    },
    object::pod::items,
    runtime::stop_signal,
};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
/// Followed by the channel that has ended.
const CLOSE: u8 = 255;
const SIZE_POLL: Duration = Duration::from_millis(200);
/// Keeps load balancers from dropping an idle session.
const PING: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct ExecArgs {
    /// The member
    #[arg(long, value_name = "NAME", value_parser = name)]
    target: String,
    /// Pass standard input on
    #[arg(short = 'i', long)]
    stdin: bool,
    /// With -i: give the command a terminal
    #[arg(short, long)]
    tty: bool,
    #[command(flatten)]
    workload: WorkloadArgs,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = None::<&str>)]
    command: Vec<String>,
}

impl ExecArgs {
    pub async fn run(&self) -> Result<Exit, Fatal> {
        let tty = self.tty && self.stdin && std::io::stdin().is_terminal();
        if self.tty && !tty {
            tracing::warn!("-t needs -i, and a terminal as standard input; the command gets none");
        }
        let action = PodAction::Exec {
            command: self.command.clone(),
            stdin: self.stdin,
            tty,
        };
        let (hub, request) = self.workload.prepare(action).await?;
        let in_target =
            |error: &dyn std::fmt::Display| failure(format!("{}: {error}", self.target));
        let member = client::exec(&hub, &request, &self.target)
            .await
            .map_err(|error| in_target(&error))?;
        let can_close = member.subprotocol.is_some_and(|it| it == SUBPROTOCOLS[0]);
        let (sink, messages) = WebSocketStream::from_raw_socket(member.stream, Role::Client, None)
            .await
            .split();
        let terminal = tty.then(RawTerminal::enter).flatten();
        let send = async {
            // After a failure here, the output may still hold the exit code.
            let _ = send_input(sink, self.stdin, can_close, terminal.as_ref()).await;
            pending().await
        };
        tokio::select! {
            ended = print_output(messages) => ended.map(Exit::Command).map_err(|error| in_target(&error)),
            never = send => never,
            // The terminal is restored on the way out.
            () = stop_signal() => Err(failure("stopped; the command may still run")),
        }
    }
}

async fn send_input(
    mut sink: impl Sink<Message, Error = Error> + Unpin,
    mut is_reading: bool,
    can_close: bool,
    terminal: Option<&RawTerminal>,
) -> Result<(), Error> {
    let on = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    let (mut stdin, mut buffer) = (tokio::io::stdin(), vec![0; 32 << 10]);
    let (mut size_polls, mut pings, mut sent_size) = (interval(SIZE_POLL), interval(PING), None);
    loop {
        let message = tokio::select! {
            biased;
            _ = size_polls.tick(), if terminal.is_some() => {
                let size = terminal.and_then(RawTerminal::size);
                match size.filter(|_| std::mem::replace(&mut sent_size, size) != size) {
                    Some((width, height)) => on(RESIZE, json!({"Width": width, "Height": height}).to_string().as_bytes()),
                    None => continue,
                }
            }
            _ = pings.tick() => Message::Ping(Default::default()),
            read = stdin.read(&mut buffer), if is_reading => {
                let length = read.unwrap_or(0);
                is_reading = length > 0;
                match length {
                    1.. => on(STDIN, &buffer[..length]),
                    0 if can_close => on(CLOSE, &[STDIN]),
                    0 => {
                        tracing::warn!("the command cannot be told that its input has ended; that takes Kubernetes 1.30 on the member");
                        continue;
                    }
                }
            }
        };
        sink.send(message).await?;
    }
}

/// Returns the command's exit code.
async fn print_output(
    mut messages: impl Stream<Item = Result<Message, Error>> + Unpin,
) -> Result<u8, String> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    let mut status = Vec::new();
    while let Some(Ok(message)) = messages.next().await {
        match message {
            Message::Close(_) => break,
            Message::Binary(bytes) => match bytes.split_first() {
                Some((&STDOUT, bytes)) => write(&mut stdout, bytes).await?,
                Some((&STDERR, bytes)) => write(&mut stderr, bytes).await?,
                Some((&STATUS, bytes)) => status.extend(bytes),
                _ => {}
            },
            _ => {}
        }
    }
    exit_code(&serde_json::from_slice(&status).unwrap_or_default())
}

async fn write(out: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), String> {
    let written = async { out.write_all(bytes).await.and(out.flush().await) };
    written
        .await
        .map_err(|error| format!("cannot write the output: {error}"))
}

fn exit_code(status: &Value) -> Result<u8, String> {
    if status["status"] == "Success" {
        return Ok(0);
    }
    let cause = items(&status["details"]["causes"]).find(|cause| cause["reason"] == "ExitCode");
    let code = cause.and_then(|cause| cause["message"].as_str()?.parse().ok());
    code.ok_or_else(|| {
        status["message"]
            .as_str()
            .unwrap_or("the connection has ended before the command did")
            .into()
    })
}
