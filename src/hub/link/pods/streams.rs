//! Answers the gateway's calls for one member. Its streams end with the link's Lease.

use std::{future::pending, sync::Arc};

use base64::prelude::*;
use futures::future::join_all;
use http::{HeaderMap, HeaderValue, header};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, DuplexStream, WriteHalf, duplex, split},
    sync::Mutex,
    task::JoinSet,
};

use super::finder::{Container, MemberPods};
use crate::{
    cluster::{StreamRequest, Upgraded},
    hub::{
        link::connection::MemberConnection,
        pod_access::{
            call_router::Call,
            protocol::{LogEvent, PodAction, PodRefusal, PodRequest, SUBPROTOCOLS},
            slots::StreamSlot,
            splice::splice,
            tunnel,
        },
    },
    object::apis,
};

const BUFFER_BYTES: usize = 32 << 10;
/// A longer line is sent in pieces.
const LINE_BYTES: u64 = 32 << 10;

pub async fn run(connection: &Arc<MemberConnection>) -> ! {
    let MemberConnection { hub, target, .. } = &**connection;
    let is_allowed = |it| hub.options.allowed_pod_access.contains(it);
    if !target.spec.pod_access.iter().any(is_allowed) {
        pending::<()>().await;
    }
    let pods = Arc::new(MemberPods {
        connection: connection.clone(),
        catalog: Default::default(),
    });
    let answer = async {
        // Each stream has a task of its own, so that it cannot delay the Lease's renewal on the link's task.
        let (mut calls, mut open) = (hub.call_router.attach(target.name()), JoinSet::new());
        while let Some(call) = calls.recv().await {
            while open.try_join_next().is_some() {}
            open.spawn(pods.clone().answer(call));
        }
        pending().await
    };
    tokio::select! {
        never = answer => never,
        never = tunnel::hold(hub, target.name()), if !target.is_push() => never,
    }
}

/// What a call has been granted.
enum Granted {
    Logs(Vec<Container>),
    Exec(Upgraded, StreamSlot),
}

impl MemberPods {
    async fn answer(self: Arc<Self>, Call { request, reply }: Call) {
        let granted = match self.grant(&request).await {
            Ok(granted) => granted,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        let (ours, theirs) = duplex(BUFFER_BYTES);
        let accept = |subprotocol| {
            drop(reply.send(Ok(Upgraded {
                stream: Box::new(theirs),
                subprotocol,
            })))
        };
        match granted {
            Granted::Logs(containers) => {
                accept(None);
                self.send_logs(&request, &containers, ours).await;
            }
            Granted::Exec(member, _slot) => {
                accept(member.subprotocol);
                splice(ours, member.stream).await;
            }
        }
    }

    async fn grant(&self, request: &PodRequest) -> Result<Granted, PodRefusal> {
        let MemberConnection { hub, target, .. } = &*self.connection;
        let access = request.action.access();
        if !target.spec.pod_access.contains(&access)
            || !hub.options.allowed_pod_access.contains(&access)
        {
            return Err(PodRefusal::NotOffered(format!(
                "{} must be in both spec.podAccess and the agent's --allow-pod-access",
                access.name()
            )));
        }
        let containers = self.find(request).await?;
        let PodAction::Exec {
            command,
            stdin,
            tty,
        } = &request.action
        else {
            return Ok(Granted::Logs(containers));
        };
        let running = containers.iter().find(|it| it.is_running);
        let container = running.ok_or(PodRefusal::Unavailable(
            "none of its pods is running".into(),
        ))?;
        let slot = hub.streams.take(&request.namespace)?;
        let http = StreamRequest::get(&apis::pods(), &container.pod, "exec")
            .with("container", &container.name)
            .with("stdin", &stdin.to_string())
            .with("stdout", "true")
            .with("stderr", &(!tty).to_string())
            .with("tty", &tty.to_string())
            .with_command(command);
        let member = &self.connection.on_member;
        let upgraded = member.upgrade(&http, "websocket", websocket_headers());
        Ok(Granted::Exec(upgraded.await?, slot))
    }

    async fn send_logs(
        &self,
        request: &PodRequest,
        containers: &[Container],
        stream: DuplexStream,
    ) {
        let (mut from_user, to_user) = split(stream);
        let to_user = &Mutex::new(to_user);
        let send_one = |container| async move {
            if let Err(error) = self.send_log(request, container, to_user).await {
                let message = format!("{}: {error}", container.pod.name());
                let target = String::new();
                send(to_user, LogEvent::Error { target, message }).await;
            }
        };
        let send_all = async {
            join_all(containers.iter().map(send_one)).await;
            send(to_user, LogEvent::End).await;
        };
        // The user sends nothing, so this read ends only when they leave.
        tokio::select! {
            () = send_all => {}
            _ = from_user.read_u8() => {}
        }
    }

    async fn send_log(
        &self,
        request: &PodRequest,
        container: &Container,
        to_user: &Mutex<WriteHalf<DuplexStream>>,
    ) -> Result<(), PodRefusal> {
        let PodAction::Logs {
            follow,
            previous,
            tail,
        } = request.action
        else {
            return Ok(());
        };
        let _slot = self.connection.hub.streams.take(&request.namespace)?;
        let http = StreamRequest::get(&apis::pods(), &container.pod, "log")
            .with("container", &container.name)
            .with("follow", &follow.to_string())
            .with("previous", &previous.to_string())
            .with(
                "tailLines",
                &tail.map(|it| it.to_string()).unwrap_or_default(),
            );
        let mut log = self.connection.on_member.read_stream(&http).await?;
        loop {
            let mut line = Vec::new();
            let mut piece = (&mut log).take(LINE_BYTES);
            let read = piece.read_until(b'\n', &mut line).await;
            if read.map_err(PodRefusal::cut_off)? == 0 {
                return Ok(());
            }
            let event = LogEvent::Line {
                target: String::new(),
                pod: container.pod.name().into(),
                text: String::from_utf8_lossy(&line).into(),
            };
            send(to_user, event).await;
        }
    }
}

/// An event's `target` is left empty here, because the gateway fills it in.
async fn send(to_user: &Mutex<WriteHalf<DuplexStream>>, event: LogEvent) {
    let _ = to_user.lock().await.write_all(&event.to_line()).await;
}

fn websocket_headers() -> HeaderMap {
    let fields = [
        (header::SEC_WEBSOCKET_VERSION, "13".into()),
        (
            header::SEC_WEBSOCKET_KEY,
            BASE64_STANDARD.encode(fastrand::u128(..).to_be_bytes()),
        ),
        (header::SEC_WEBSOCKET_PROTOCOL, SUBPROTOCOLS.join(", ")),
    ];
    fields
        .into_iter()
        .filter_map(|(name, text)| Some((name, HeaderValue::try_from(text).ok()?)))
        .collect()
}
