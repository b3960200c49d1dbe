//! The way to a member that accepts no connection. Its agent dials the gateway through the hub's API
//! server, and then serves HTTP/2 on that connection. Each call is a `CONNECT`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::{body::Incoming, client, server, service::service_fn, upgrade};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    call_router::Call,
    protocol::{PodRefusal, PodRequest, TUNNEL_UPGRADE, tunnels},
    splice::splice,
};
use crate::{
    cluster::{Backoff, StreamRequest, Upgraded},
    hub::state::Hub,
    object::Key,
};

/// The header that holds the [`PodRequest`], as JSON in Base64.
const REQUEST: &str = "syncpod-request";
const HEADER_BYTES: u32 = 1 << 20;
const REFUSAL_BYTES: usize = 64 << 10;
const PING: Duration = Duration::from_secs(10);
const REDIAL: Backoff = Backoff::millis(250, 5000);
const STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream's window, so that a reader that has stopped holds up no other.
const CONNECTION_WINDOW: u32 = 1024 * STREAM_WINDOW;

type Caller = client::conn::http2::SendRequest<Empty<Bytes>>;

/// The hub's end. Passes the target's calls on, until the tunnel breaks or another takes its place.
pub async fn pass_calls(
    hub: &Hub,
    target: &str,
    tunnel: upgrade::Upgraded,
) -> Result<(), hyper::Error> {
    let (caller, mut connection) = client::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(tunnel)
        .await?;
    let mut calls = hub.call_router.attach(target);
    loop {
        let call = tokio::select! {
            ended = &mut connection => return ended,
            call = calls.recv() => call,
        };
        let Some(Call { request, mut reply }) = call else {
            return Ok(());
        };
        let caller = caller.clone();
        tokio::spawn(async move {
            tokio::select! {
                Some(answer) = connect(caller, &request) => drop(reply.send(answer)),
                () = reply.closed() => {}
            }
        });
    }
}

async fn connect(mut caller: Caller, request: &PodRequest) -> Option<Result<Upgraded, PodRefusal>> {
    let encoded = BASE64_STANDARD.encode(serde_json::to_vec(request).ok()?);
    let connect = Request::connect("member:443")
        .header(REQUEST, encoded)
        .body(Empty::new())
        .ok()?;
    let response = caller.send_request(connect).await.ok()?;
    if response.status() != StatusCode::OK {
        let body = Limited::new(response.into_body(), REFUSAL_BYTES)
            .collect()
            .await
            .ok()?;
        return serde_json::from_slice(&body.to_bytes()).ok().map(Err);
    }
    let subprotocol = response
        .headers()
        .get(header::SEC_WEBSOCKET_PROTOCOL)
        .cloned();
    let stream = Box::new(TokioIo::new(upgrade::on(response).await.ok()?));
    Some(Ok(Upgraded {
        stream,
        subprotocol,
    }))
}

/// The agent's end. Dials again whenever the tunnel breaks.
pub async fn hold(hub: &Arc<Hub>, target: &str) -> ! {
    let api = tunnels();
    let request = StreamRequest::post(&api, &Key::new(&api.kind, None, target), "proxy");
    let (mut failures, mut last_error) = (0, None);
    loop {
        let began = Instant::now();
        match hub
            .cluster
            .upgrade(&request, TUNNEL_UPGRADE, HeaderMap::new())
            .await
        {
            Ok(tunnel) => {
                tracing::info!("the tunnel for pod access is open");
                // Dropping the `JoinSet` aborts the connection's task when the link ends.
                let mut served = JoinSet::new();
                served.spawn(serve(hub.clone(), target.into(), tunnel));
                served.join_all().await;
                tracing::warn!("the tunnel for pod access has closed");
                last_error = None;
            }
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => {
                tracing::warn!(
                    "cannot open the tunnel for pod access; does `sync hub` run with --pod-access? {error}"
                );
                last_error = Some(error);
            }
        }
        failures = if began.elapsed() > PING {
            0
        } else {
            failures + 1
        };
        sleep(REDIAL.after(failures)).await;
    }
}

async fn serve(hub: Arc<Hub>, target: String, tunnel: Upgraded) {
    let service = service_fn(move |request| answer(hub.clone(), target.clone(), request));
    let _ = server::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(CONNECTION_WINDOW / STREAM_WINDOW)
        .max_header_list_size(HEADER_BYTES)
        .serve_connection(TokioIo::new(tunnel.stream), service)
        .await;
}

async fn answer(
    hub: Arc<Hub>,
    target: String,
    connect: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let decoded = connect
        .headers()
        .get(REQUEST)
        .and_then(|text| BASE64_STANDARD.decode(text).ok());
    let opened = match decoded.and_then(|json| serde_json::from_slice(&json).ok()) {
        Some(request) => hub.call_router.call(&target, request).await,
        None => Some(Err(PodRefusal::Invalid(
            "the agent does not know this request; upgrade it".into(),
        ))),
    };
    let lost = PodRefusal::Unavailable("the agent has lost its member".into());
    let mut response = Response::new(Full::default());
    match opened.unwrap_or(Err(lost)) {
        Ok(member) => {
            let (stream, subprotocol) = (member.stream, member.subprotocol);
            response
                .headers_mut()
                .extend(subprotocol.map(|it| (header::SEC_WEBSOCKET_PROTOCOL, it)));
            tokio::spawn(async move {
                if let Ok(user) = upgrade::on(connect).await {
                    splice(TokioIo::new(user), stream).await;
                }
            });
        }
        Err(refusal) => {
            *response.status_mut() = refusal.code();
            *response.body_mut() = serde_json::json!(refusal).to_string().into();
        }
    }
    Ok(response)
}
