//! What `sync logs` and `sync exec` ask of the hub.

use std::time::Duration;

use http::HeaderMap;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    time::timeout,
};

use super::protocol::{EXEC_UPGRADE, LogEvent, PodAction, PodRequest, workloads};
use crate::{
    cluster::{ApiError, Cause, Cluster, StreamRequest, Upgraded},
    object::Key,
};

/// A stream that is silent for this long is cut off. The gateway sends a keep-alive every 20 s.
const SILENCE: Duration = Duration::from_secs(60);
/// Far above the longest event that the gateway sends. A line that is cut here does not parse.
const LINE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the hub does not serve pod access; `sync hub` is down, or lacks --pod-access ({0})")]
    NotServed(ApiError),
    #[error(transparent)]
    Refused(ApiError),
    #[error("the connection to the hub has ended")]
    CutOff,
}

impl From<ApiError> for ClientError {
    fn from(error: ApiError) -> Self {
        match error.cause {
            Cause::NotServed => Self::NotServed(error),
            Cause::Busy if error.is_outage() && error.retry_after().is_zero() => {
                Self::NotServed(error)
            }
            _ => Self::Refused(error),
        }
    }
}

fn to_http(request: &PodRequest, target: Option<&str>) -> StreamRequest {
    let api = workloads();
    let key = Key::new(&api.kind, Some(&request.namespace), &request.name);
    let http = match &request.action {
        PodAction::Logs {
            follow,
            previous,
            tail,
        } => StreamRequest::get(&api, &key, "log")
            .with("follow", &follow.to_string())
            .with("previous", &previous.to_string())
            .with("tail", &tail.map(|it| it.to_string()).unwrap_or_default()),
        PodAction::Exec {
            command,
            stdin,
            tty,
        } => StreamRequest::post(&api, &key, "exec")
            .with("stdin", &stdin.to_string())
            .with("tty", &tty.to_string())
            .with_command(command),
    };
    http.with("kind", &request.kind)
        .with("target", target.unwrap_or_default())
        .with(
            "container",
            request.container.as_deref().unwrap_or_default(),
        )
}

pub async fn exec(
    hub: &Cluster,
    request: &PodRequest,
    target: &str,
) -> Result<Upgraded, ClientError> {
    let http = to_http(request, Some(target));
    Ok(hub.upgrade(&http, EXEC_UPGRADE, HeaderMap::new()).await?)
}

pub struct Logs(Box<dyn AsyncBufRead + Unpin>);

impl Logs {
    pub async fn open(
        hub: &Cluster,
        request: &PodRequest,
        target: Option<&str>,
    ) -> Result<Self, ClientError> {
        let body = hub.read_stream(&to_http(request, target)).await?;
        Ok(Self(Box::new(body)))
    }

    pub async fn next(&mut self) -> Result<LogEvent, ClientError> {
        let (mut body, mut line) = ((&mut self.0).take(LINE_BYTES), Vec::new());
        let Ok(Ok(_)) = timeout(SILENCE, body.read_until(b'\n', &mut line)).await else {
            return Err(ClientError::CutOff);
        };
        serde_json::from_slice(&line).map_err(|_| ClientError::CutOff)
    }
}
