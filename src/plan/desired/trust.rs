//! How far the desired bundle is trusted to be all that its author wants.

use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    #[default]
    Full,
    /// The source's files have changed and may be half written. Nothing is pruned.
    Changing,
    /// The files are loaded. Nothing is pruned yet, because a tree that is still being copied looks
    /// like one with files removed.
    Settling,
    /// The source has no usable bundle. Nothing is pruned, because the last good one may itself have
    /// been read from a half-copied tree.
    Rejected,
    /// This pipe brought no object, so nothing is ever pruned. The second field is the trust in the other inputs.
    EmptyPipe(Arc<str>, Box<Trust>),
    /// Another process may have pulled a newer artifact, so the bundle is written only if it is the newest
    /// revision. The field is the trust that applies once a pull has confirmed the bundle.
    Stale(Box<Trust>),
}

/// What has happened to the source of the desired bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceEvent {
    Changed,
    Loaded,
    LoadFailed,
    /// Nothing has changed for long enough.
    Settled,
    PipeWasEmpty(Arc<str>),
    /// This process starts from a stored revision, or another may have been the writer.
    MayBeBehind,
    /// A pull and a load have succeeded since `MayBeBehind`.
    Confirmed,
}

impl Trust {
    pub fn step(self, event: SourceEvent) -> Self {
        use SourceEvent::*;
        match (self, event) {
            (Self::EmptyPipe(pipe, rest), event) => Self::EmptyPipe(pipe, rest.step(event).into()),
            (rest, PipeWasEmpty(pipe)) => Self::EmptyPipe(pipe, rest.into()),
            (same @ Self::Stale(_), MayBeBehind) => same,
            (Self::Stale(rest), Confirmed) => *rest,
            (Self::Stale(rest), event) => Self::Stale(rest.step(event).into()),
            (rest, MayBeBehind) => Self::Stale(rest.into()),
            (_, Changed) => Self::Changing,
            (_, Loaded) => Self::Settling,
            (_, LoadFailed) => Self::Rejected,
            (Self::Settling, Settled) => Self::Full,
            (same, Settled | Confirmed) => same,
        }
    }

    pub fn is_stale(&self) -> bool {
        match self {
            Self::EmptyPipe(_, rest) => rest.is_stale(),
            _ => matches!(self, Self::Stale(_)),
        }
    }

    /// The trust in what was loaded, whether or not the source has something newer.
    pub fn of_content(&self) -> &Self {
        match self {
            Self::Stale(rest) | Self::EmptyPipe(_, rest) => rest.of_content(),
            _ => self,
        }
    }

    /// Whether the source may be in the middle of a change, so that objects may be missing.
    pub fn is_unsettled(&self) -> bool {
        matches!(
            self.of_content(),
            Self::Changing | Self::Settling | Self::Rejected
        )
    }

    pub fn empty_pipe(&self) -> Option<Arc<str>> {
        match self {
            Self::EmptyPipe(pipe, _) => Some(pipe.clone()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{SourceEvent::*, Trust::*, *};

    #[test]
    fn full_trust_returns_only_after_a_load_that_has_settled() {
        let stale = |rest: Trust| Stale(rest.into());
        for (events, expected) in [
            (vec![Changed], Changing),
            (vec![Changed, Settled], Changing),
            (vec![Changed, Loaded], Settling),
            (vec![Changed, Loaded, Settled], Full),
            (vec![Loaded, Changed, Settled], Changing),
            (vec![Changed, LoadFailed, Settled], Rejected),
            (vec![LoadFailed, Confirmed], Rejected),
            (vec![LoadFailed, Loaded, Settled], Full),
            (vec![MayBeBehind, Loaded, Settled], stale(Full)),
            (vec![MayBeBehind, MayBeBehind, Confirmed], Full),
            (vec![LoadFailed, MayBeBehind], stale(Rejected)),
            (vec![MayBeBehind, Changed, Confirmed], Changing),
            (
                vec![PipeWasEmpty("-".into()), Loaded, Settled],
                EmptyPipe("-".into(), Full.into()),
            ),
            (
                vec![PipeWasEmpty("-".into()), MayBeBehind, Changed],
                EmptyPipe("-".into(), stale(Changing).into()),
            ),
        ] {
            let trust = events.iter().cloned().fold(Full, Trust::step);
            assert_eq!(trust, expected, "{events:?}");
        }
    }
}
