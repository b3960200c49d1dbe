//! Whether a live object is ready, and why not.

use super::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    Ready,
    Progressing(NotReady),
    /// It has stopped, and waiting will not make it ready.
    Failed(NotReady),
    /// An admitted Route, which is ready if it answers.
    Probe(Box<RouteUrl>),
    /// A claim that is ready if this StorageClass waits for the first consumer.
    Unbound(Box<str>),
}

/// The part of a status that does not say which generation it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UndatedStatus {
    pub digest: Digest,
    /// True if the rest of the status does name its generation, and this part can only report a failure.
    pub is_only_failure: bool,
    /// Whether `managedFields` shows no write of the status after our last apply.
    pub predates_apply: bool,
}

/// Where a router serves a Route.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouteUrl {
    pub has_tls: bool,
    pub host: Box<str>,
    pub path: Box<str>,
}

impl RouteUrl {
    pub fn scheme(&self) -> &'static str {
        if self.has_tls { "https" } else { "http" }
    }
}

/// Why an object is not ready.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum NotReady {
    #[error("{updated},{available}/{wanted}")]
    Rollout {
        updated: i32,
        available: i32,
        wanted: i32,
    },
    /// The words of its controller, from a condition or a container's state.
    #[error("{0}")]
    Reported(Box<str>),
    #[error("it is being deleted")]
    Terminating,
    #[error("it has no status yet")]
    NoStatus,
    #[error("its status is from an older generation")]
    OutdatedStatus,
    #[error("its status has not changed since it was updated")]
    UnchangedStatus,
    #[error("it has no {0} condition yet")]
    NoCondition(Box<str>),
    #[error("its {0} condition is from an older generation")]
    OutdatedCondition(Box<str>),
    /// A field that a rule reads, as the rule writes it.
    #[error("it has no {0} yet")]
    NoField(Box<str>),
    /// The expression of a user's rule that decided.
    #[error("its rule's {field} is {is_true}: {source_text}")]
    Rule {
        field: &'static str,
        is_true: bool,
        source_text: Box<str>,
    },
    #[error("its rule {0}")]
    RuleBroken(&'static str),
    #[error("it has not completed")]
    JobRunning,
    #[error("it is suspended; set spec.suspend to false to let it run")]
    JobSuspended,
    #[error("it failed")]
    PodFailed,
    #[error("its containers are not ready")]
    ContainersUnready,
    #[error("its load balancer has no address")]
    NoAddress,
    #[error("it has no host yet")]
    NoHost,
    /// The host that a Route had when a router last admitted it.
    #[error("it is still admitted as {0}")]
    AdmittedAs(Box<str>),
    /// The status code of a Route's answer, or why there was none.
    #[error("{0}")]
    ProbeFailed(Box<str>),
    #[error("it is not bound")]
    NotBound,
    #[error("it is not bound, and its class cannot be read: {0}")]
    ClassUnreadable(Box<str>),
    #[error("it has not been checked yet")]
    NotChecked,
    #[error("it has not been applied yet")]
    NotAppliedYet,
    #[error("it could not be applied: {0}")]
    NotApplied(Box<str>),
    #[error("its TTL removed it before its end was seen; sync retry runs it again")]
    OutcomeUnknown,
    #[error("it does not exist")]
    Missing,
    #[error("it cannot be watched: {0}")]
    Unwatched(Box<str>),
    #[error("its outcome is yet to be recorded")]
    OutcomeNotRecorded,
}

impl NotReady {
    /// Passes the text that comes from an object or a bundle through `mask`.
    pub fn masked(mut self, mask: impl FnOnce(&str) -> Box<str>) -> Self {
        if let Self::Reported(text)
        | Self::AdmittedAs(text)
        | Self::ProbeFailed(text)
        | Self::Rule {
            source_text: text, ..
        } = &mut self
        {
            *text = mask(text);
        }
        self
    }

    /// As it is displayed, but with a rollout's counts named.
    pub fn in_words(&self) -> String {
        match self {
            Self::Rollout {
                updated,
                available,
                wanted,
            } => format!("{updated} updated and {available} available of {wanted}"),
            other => other.to_string(),
        }
    }
}
