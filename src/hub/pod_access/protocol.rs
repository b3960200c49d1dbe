//! What the commands, the gateway and the links say to each other.

use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{ApiError, Cause},
    hub::api::PodAccess,
    object::Api,
};

pub const GROUP: &str = "access.syncpod.dev";
pub const VERSION: &str = "v1";
/// After this upgrade the connection carries the frames of the member's WebSocket.
pub const EXEC_UPGRADE: &str = "syncpod-exec";
/// After this upgrade the connection carries HTTP/2, with the hub as the client.
pub const TUNNEL_UPGRADE: &str = "syncpod-tunnel";
/// Only v5 can tell a command that its input has ended. Kubernetes 1.29 has only v4.
pub const SUBPROTOCOLS: [&str; 2] = ["v5.channel.k8s.io", "v4.channel.k8s.io"];

/// A Workload has the name of the hub's object, and only the subresources `log` and `exec`.
pub fn workloads() -> Arc<Api> {
    Api::v1(&format!("Workload.{GROUP}"), "workloads", true)
}

/// A Tunnel has the name of its target, and only the subresource `proxy`.
pub fn tunnels() -> Arc<Api> {
    Api::v1(&format!("Tunnel.{GROUP}"), "tunnels", false)
}

/// A request for logs or exec, for the pods of one hub object on one member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodRequest {
    /// On the hub.
    pub namespace: String,
    /// A kind, plural or short name, as kubectl accepts it.
    pub kind: String,
    pub name: String,
    pub container: Option<String>,
    pub action: PodAction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PodAction {
    Logs {
        follow: bool,
        previous: bool,
        tail: Option<u32>,
    },
    Exec {
        command: Vec<String>,
        stdin: bool,
        tty: bool,
    },
}

impl PodAction {
    pub fn access(&self) -> PodAccess {
        match self {
            Self::Logs { .. } => PodAccess::Logs,
            Self::Exec { .. } => PodAccess::Exec,
        }
    }
}

/// A stream of logs has one of these on each line, as JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum LogEvent {
    /// The text ends with a newline, unless the line is long or the last.
    Line {
        target: String,
        pod: String,
        text: String,
    },
    /// A member has no logs to give, as when it has no such pods. This is not a failure.
    Notice {
        target: String,
        message: String,
    },
    Error {
        target: String,
        message: String,
    },
    /// A member has sent all its logs.
    Done {
        target: String,
    },
    /// Sent after a silence, so that load balancers keep the connection open.
    KeepAlive,
    /// The last event. A stream that ends without it was cut off.
    End,
}

impl LogEvent {
    pub fn to_line(&self) -> Vec<u8> {
        format!("{}\n", serde_json::json!(self)).into()
    }
}

#[derive(Debug, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum PodRefusal {
    Invalid(String),
    NotOffered(String),
    NotFound(String),
    #[display("too many streams are open; end some, or try again later")]
    TooManyStreams,
    Unavailable(String),
}

impl PodRefusal {
    pub fn cut_off(_: impl std::error::Error) -> Self {
        Self::Unavailable("the connection to this member has ended".into())
    }

    pub fn code(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotOffered(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::TooManyStreams => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable(_) => StatusCode::CONFLICT,
        }
    }
}

impl From<ApiError> for PodRefusal {
    fn from(error: ApiError) -> Self {
        match error.cause {
            Cause::Rejected => Self::Invalid(error.message),
            _ if error.is_rbac_denial() => {
                Self::Unavailable(format!("the link lacks a right; see --print-rbac: {error}"))
            }
            _ => Self::Unavailable(error.message),
        }
    }
}

/// Whether a name is safe as a part of a path, and in a field selector.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_place() {
        for name in ["web", "web-0.a", "0"] {
            assert!(is_plain_name(name), "{name}");
        }
        for name in [
            "", ".", "..", "a/b", "a%2Fb", "a?b", "a,b=c", "a b", "A", "-a",
        ] {
            assert!(!is_plain_name(name), "{name}");
        }
    }
}
