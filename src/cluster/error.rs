//! The one place that says what a failed request means.

use std::{error::Error, time::Duration};

use serde_json::Value;

use crate::object::{Kind, json::non_empty};

const DROPPED_VERSION: &str = "convert CR to an invalid group/version";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No answer, or none in time.
    Unreachable,
    /// The server, or something in front of it, is overloaded or in trouble.
    Busy,
    Unauthorized,
    Forbidden,
    /// The server says that a named object does not exist.
    NotFound,
    /// A 404 that names no object, as for an unknown resource. It does not prove that an object is absent.
    NotServed,
    AlreadyExists,
    /// A precondition failed.
    Conflict,
    /// The object did not pass the API's own validation.
    Invalid,
    /// Refused for another reason that trying again at once will not change.
    Rejected,
    /// A watch or a paged list is too old to continue.
    Expired,
    /// Not sent: we do not hold the Lease.
    Fenced,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub cause: Cause,
    pub message: String,
    pub(super) retry_after: Option<Duration>,
    /// The status code, if the server answered.
    code: Option<u16>,
}

impl ApiError {
    pub(super) fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
            retry_after: None,
            code: None,
        }
    }

    /// Discovery reports the server of this API group as down, so what it holds is unknown.
    pub fn group_unavailable(group: &str) -> Self {
        Self::new(Cause::Busy, format!("the API {group} is unavailable"))
    }

    /// Discovery lists no version of this kind.
    pub fn not_served(kind: &Kind) -> Self {
        Self::new(Cause::NotServed, format!("no version of {kind} is served"))
    }

    /// Versions have gone back, so what was read before is void.
    pub fn restored() -> Self {
        Self::new(
            Cause::Expired,
            "the cluster has gone back to an earlier state",
        )
    }

    pub(super) fn watch_cache_ahead(retry_after: Duration) -> Self {
        let message = "the API server answers from a cache that is newer than its restored etcd; \
                       restart the API server";
        Self {
            retry_after: Some(retry_after),
            ..Self::new(Cause::Busy, message)
        }
    }

    pub(super) fn unreachable(address: &str, error: &dyn Error) -> Self {
        let cause = root_cause(error);
        Self::new(
            Cause::Unreachable,
            format!(
                "cannot reach the API server at {address}: {cause}; check that this is the right cluster, and that it is up"
            ),
        )
    }

    pub(super) fn timed_out(waited: Duration) -> Self {
        let seconds = waited.as_secs_f32().round();
        let message = format!("the API server did not answer within {seconds}s");
        Self::new(Cause::Unreachable, message)
    }

    /// An answer that does not parse. serde's message is left out, because it may quote a Secret's value.
    pub(super) fn undecodable(error: &serde_json::Error) -> Self {
        if error.to_string().starts_with("recursion limit") {
            let message = "the object on the cluster is nested too deeply to be read; flatten it";
            return Self::new(Cause::Rejected, message);
        }
        let category = error.classify();
        let message = format!("the API server's answer cannot be read ({category:?} error)");
        Self::new(Cause::Busy, message)
    }

    /// Classifies a `Status`, or whatever else came with this code.
    pub(super) fn from_status(code: u16, status: &Value) -> Self {
        let message = non_empty(&status["message"]);
        let says = |words: &[&str]| {
            message.is_some_and(|message| words.iter().any(|words| message.contains(words)))
        };
        let cause = match code {
            401 => Cause::Unauthorized,
            // Admission may answer with any code; its refusals say nothing about the object's state.
            _ if says(&["denied the request", "denied request"]) => Cause::Rejected,
            403 => Cause::Forbidden,
            404 if status["details"]["name"].is_string() => Cause::NotFound,
            404 => Cause::NotServed,
            409 if status["reason"] == "AlreadyExists" => Cause::AlreadyExists,
            409 => Cause::Conflict,
            410 => Cause::Expired,
            422 => Cause::Invalid,
            500 if says(&[
                "webhook",
                "typed patch",
                "typed live",
                "manager for existing fields",
                "field not declared in schema",
                "failed to convert",
                DROPPED_VERSION,
            ]) =>
            {
                Cause::Rejected
            }
            408 | 429 | 500.. => Cause::Busy,
            _ => Cause::Rejected,
        };
        let message = match (cause, message) {
            (Cause::Unauthorized, _) => {
                "the API server refused our credentials; check the kubeconfig"
            }
            (_, Some(message)) => message,
            (_, None) => &format!("the API server answered HTTP {code}"),
        };
        Self {
            code: Some(code),
            ..Self::new(cause, message)
        }
    }

    /// The server's `Retry-After`, or zero.
    pub fn retry_after(&self) -> Duration {
        self.retry_after.unwrap_or_default()
    }

    pub fn is_transient(&self) -> bool {
        matches!(
            self.cause,
            Cause::Unreachable | Cause::Busy | Cause::Expired | Cause::Conflict
        )
    }

    /// Whether the server, or what it relies on, is in trouble. A conversion webhook that is down counts.
    pub fn is_outage(&self) -> bool {
        matches!(self.cause, Cause::Unreachable | Cause::Busy) || self.code >= Some(500)
    }

    pub(super) fn is_unsupported_verb(&self) -> bool {
        self.code == Some(405)
    }

    /// The answers of a server that patches only what exists, does not patch, or knows no apply.
    pub(super) fn may_mean_apply_cannot_create(&self) -> bool {
        matches!(self.cause, Cause::NotFound | Cause::NotServed)
            || matches!(self.code, Some(405 | 415))
    }

    /// Whether etcd has not reached the version that was asked for. Older servers pass on etcd's words.
    pub(super) fn is_future_version(&self) -> bool {
        self.says(&["Too large resource version", "is a future revision"])
    }

    /// Whether an admission webhook gave no answer. Only the server's message says so.
    pub fn is_webhook_unreachable(&self) -> bool {
        self.cause == Cause::Rejected && self.message.contains("failed calling webhook")
    }

    /// Whether the authorizer refused the request. Quotas, Pod Security and terminating Namespaces
    /// answer 403 too, and only the server's message tells them apart.
    pub fn is_rbac_denial(&self) -> bool {
        self.cause == Cause::Forbidden && self.message.contains("is forbidden: User")
    }

    /// The Namespace and name of the ServiceAccount that lacks a right, or may not give one out.
    pub fn refused_account(&self) -> Option<(&str, &str)> {
        let words = |user| format!("is forbidden: {user} \"system:serviceaccount:");
        let after = |user| self.message.split_once(&words(user));
        let (_, rest) = after("User").or_else(|| after("user"))?;
        let (account, _) = rest.split_once('"')?;
        account
            .split_once(':')
            .filter(|_| self.cause == Cause::Forbidden)
    }

    pub fn lacks_namespace(&self) -> bool {
        self.cause == Cause::NotFound && self.message.starts_with("namespaces \"")
    }

    /// Whether RBAC refused a role or binding that gives rights which we lack.
    pub fn is_escalation(&self) -> bool {
        self.cause == Cause::Forbidden && self.says(&["attempting to grant RBAC permissions"])
    }

    /// Whether the server's own schema, validation or size limit refused the object, whatever else is
    /// on the cluster. An apply that does not fit the schema is answered with 500.
    pub fn fails_validation(&self) -> bool {
        let is_refusal = matches!(self.code, Some(400 | 413 | 422)) || self.says(&["typed patch"]);
        let is_of_admission = self.says(&["webhook \"", "denied request"]);
        let may_pass =
            self.is_taken() || self.names_dropped_version() || self.may_blame_other_version();
        is_refusal && !is_of_admission && !may_pass
    }

    /// Whether the object changed, or was created, between our read and our write.
    pub fn is_conflict(&self) -> bool {
        matches!(self.cause, Cause::Conflict | Cause::AlreadyExists)
    }

    /// Whether an entry of the object's `managedFields` has a version that its CRD has dropped.
    pub fn names_dropped_version(&self) -> bool {
        self.message.contains(DROPPED_VERSION)
    }

    /// Whether the cause may be the schema of another API version, in which one of the object's field managers
    /// wrote. If the request's own version does not fit, the server's message has "create typed" instead.
    pub fn may_blame_other_version(&self) -> bool {
        let is_misfit = self.says(&["field not declared in schema", "failed to convert"]);
        self.code == Some(500) && is_misfit && !self.says(&["create typed", "webhook"])
    }

    /// Whether another object already has the node port or the IP address that this one asks for, or is
    /// already the default class.
    pub fn is_taken(&self) -> bool {
        let wordings = ["is already allocated", "is already marked as default"];
        self.cause != Cause::Rejected && self.says(&wordings)
    }

    /// Whether a Service was refused for a node port. A dry run does not check that one is in range.
    pub fn is_about_node_port(&self) -> bool {
        self.message.contains("provided port is")
    }

    /// The name of the quota that refused the request, if one did.
    pub fn exceeded_quota(&self) -> Option<&str> {
        let (_, rest) = self.message.split_once("is forbidden: exceeded quota: ")?;
        rest.split(',')
            .next()
            .filter(|_| self.cause == Cause::Forbidden)
    }

    /// Whether the server's words are those it uses for a field that cannot be updated.
    pub fn mentions_immutability(&self) -> bool {
        let wordings = [
            "immutable",
            "may not change",
            "cannot change",
            "are forbidden",
            "may not be changed",
            "may not be updated",
        ];
        self.cause == Cause::Invalid && self.says(&wordings)
    }

    /// Whether the server's message has one of these wordings.
    fn says(&self, wordings: &[&str]) -> bool {
        wordings.iter().any(|words| self.message.contains(words))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let unsent = |error: &dyn Error| {
            Self::new(Cause::Rejected, format!("cannot send the request: {error}"))
        };
        match error {
            // The transport has classified every failure that reached it.
            kube::Error::Service(error) => match error.downcast() {
                Ok(classified) => *classified,
                Err(error) => unsent(&*error),
            },
            kube::Error::SerdeError(error) => Self::undecodable(&error),
            kube::Error::FromUtf8(_) => {
                Self::new(Cause::Busy, "the API server's answer is not UTF-8")
            }
            error => unsent(&error),
        }
    }
}

pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_named_object_is_not_found() {
        assert_eq!(
            ApiError::from_status(404, &json!({"details": {"name": "a"}})).cause,
            Cause::NotFound
        );
        assert_eq!(
            ApiError::from_status(404, &json!({"details": {}})).cause,
            Cause::NotServed
        );
        assert_eq!(
            ApiError::from_status(404, &Value::Null).cause,
            Cause::NotServed
        );
    }

    #[test]
    fn only_the_authorizers_403_is_an_rbac_denial() {
        for (message, expected) in [
            (
                r#"pods "a" is forbidden: User "u" cannot patch resource "pods""#,
                true,
            ),
            (r#"pods "a" is forbidden: exceeded quota: q"#, false),
            (
                r#"webhook "w" denied the request: it is forbidden: User error"#,
                false,
            ),
        ] {
            let error = ApiError::from_status(403, &json!({"message": message}));
            assert_eq!(error.is_rbac_denial(), expected, "{message}");
        }
    }

    #[test]
    fn a_policy_that_denies_an_update_is_no_reason_to_recreate() {
        let denial = json!({"message": "ValidatingAdmissionPolicy 'freeze' with binding 'b' denied request: immutable"});
        assert_eq!(ApiError::from_status(422, &denial).cause, Cause::Rejected);
    }
}
