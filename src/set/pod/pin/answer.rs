//! The pod's answer to a request for a pin, as a function of what it knows.

use crate::{
    inventory::{NotAPin, Pin, PinRequest, PinState, PinStatus},
    source::PinFailure,
};

/// How the sets are doing with the bundles of the last load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PinVerdict {
    Ready,
    Progressing(Vec<String>),
    /// A set has failed to load, but another load is under way and may succeed.
    Retrying(Vec<String>),
    Failed(Vec<String>),
}

#[derive(Clone)]
pub struct Load {
    pub pin: Pin,
    pub failure: Option<PinFailure>,
}

#[derive(Clone)]
pub struct Facts {
    pub writer: String,
    pub request: PinRequest,
    /// What was pulled last.
    pub held: Option<Pin>,
    /// Why the last pull failed, if one has since the request came.
    pub pull_failure: Option<PinFailure>,
    pub load: Option<Load>,
    /// What the record says that the cluster runs.
    pub recorded: Option<Pin>,
    pub is_paused: bool,
    pub sets: PinVerdict,
}

impl PinVerdict {
    pub fn waiting(cause: impl ToString) -> Self {
        Self::Progressing(vec![cause.to_string()])
    }

    fn of_failure(failure: &PinFailure) -> Self {
        let causes = Vec::from_iter(failure.message.lines().map(String::from));
        match failure.is_refusal {
            true => Self::Failed(causes),
            false => Self::Progressing(causes),
        }
    }
}

impl Facts {
    /// The pin to write into a record that has none: the pulled revision, once it is recorded or has failed.
    /// Until then it does not count, because a new leader may have pulled an older one than the cluster runs.
    pub fn found(&self) -> Option<Pin> {
        let held = self.held.clone().filter(|_| self.request.pin.is_none())?;
        let has_failed = || matches!(self.verdict_on(&held), PinVerdict::Failed(_));
        (self.recorded == self.held || has_failed()).then_some(held)
    }

    fn verdict(&self) -> PinVerdict {
        match (self.request.pin(), &self.pull_failure) {
            (Some(Err(_)), _) => PinVerdict::Failed(vec![format!("the pin is refused: {NotAPin}")]),
            (_, Some(failure)) => PinVerdict::of_failure(failure),
            (Some(Ok(pin)), None) => self.verdict_on(&pin),
            (None, None) if self.is_paused => PinVerdict::waiting(PAUSED),
            (None, None) => PinVerdict::waiting("it has no pin yet"),
        }
    }

    /// The sets' health counts only once the pull, the load and the record are all of this pin.
    fn verdict_on(&self, pin: &Pin) -> PinVerdict {
        if self.held.as_ref() != Some(pin) {
            return PinVerdict::waiting("the pin is being pulled");
        }
        let Some(load) = self.load.as_ref().filter(|it| it.pin == *pin) else {
            return PinVerdict::waiting("the pin is being loaded");
        };
        let is_recorded = self.recorded.as_ref() == Some(pin);
        match (&load.failure, &self.sets) {
            (Some(failure), _) => PinVerdict::of_failure(failure),
            (_, PinVerdict::Ready | PinVerdict::Progressing(_))
                if self.is_paused && !is_recorded =>
            {
                PinVerdict::waiting(PAUSED)
            }
            (_, PinVerdict::Ready) if !is_recorded => {
                PinVerdict::waiting("the pin is being recorded")
            }
            (_, sets) => sets.clone(),
        }
    }
}

pub const PAUSED: &str = "it is paused; remove the annotation syncpod.dev/paused from its record";

/// `previous` is the last answer, which may be another process's.
pub fn answer(previous: Option<&PinStatus>, facts: &Facts) -> PinStatus {
    let previous = previous.filter(|it| it.request.pin == facts.request.pin);
    let was = |state| previous.is_some_and(|it| it.state == state && it.writer == facts.writer);
    let lapses = previous.map_or(0, |it| it.lapses);
    let (state, causes) = match facts.verdict() {
        PinVerdict::Ready => {
            let lapse = previous.filter(|_| lapses > 0);
            let causes = lapse.map(|it| it.causes.clone());
            (PinState::Ready, causes.unwrap_or_default())
        }
        PinVerdict::Failed(causes) => (PinState::Failed, causes),
        PinVerdict::Retrying(causes) if was(PinState::Failed) => (PinState::Failed, causes),
        PinVerdict::Progressing(causes) | PinVerdict::Retrying(causes) => {
            (PinState::Progressing, causes)
        }
    };
    // Only the pod that reported ready can count a lapse. A new leader starts as progressing.
    let has_lapsed = was(PinState::Ready) && state != PinState::Ready;
    PinStatus {
        writer: facts.writer.clone(),
        request: facts.request.clone(),
        state,
        source: facts.recorded.clone(),
        lapses: lapses.saturating_add(has_lapsed.into()),
        causes,
    }
    .bounded()
}

#[cfg(test)]
mod tests {
    use PinState::*;

    use super::*;

    fn pin(digit: char) -> Pin {
        digit.to_string().repeat(40).parse().unwrap()
    }

    fn load(digit: char, failure: Option<PinFailure>) -> Option<Load> {
        let pin = pin(digit);
        Some(Load { pin, failure })
    }

    fn failure(is_refusal: bool) -> Option<PinFailure> {
        Some(PinFailure::new("why", is_refusal))
    }

    fn why() -> Vec<String> {
        vec!["why".into()]
    }

    /// Ready on `b`, but for the change.
    fn facts(change: impl FnOnce(&mut Facts)) -> Facts {
        let mut facts = Facts {
            writer: "we".into(),
            request: PinRequest {
                pin: Some(pin('b').to_string()),
                rollout: None,
            },
            held: Some(pin('b')),
            pull_failure: None,
            load: load('b', None),
            recorded: Some(pin('b')),
            is_paused: false,
            sets: PinVerdict::Ready,
        };
        change(&mut facts);
        facts
    }

    type Change = fn(&mut Facts);

    #[test]
    fn only_the_health_of_the_requested_pin_counts() {
        #[rustfmt::skip]
        let cases: &[(Change, PinState, &str)] = &[
            (|_| {}, Ready, ""),
            (|it| it.is_paused = true, Ready, ""),
            (|it| it.request.pin = None, Progressing, "no pin"),
            (|it| it.request.pin = Some("main".into()), Failed, "whole commit id"),
            (|it| it.held = Some(pin('a')), Progressing, "pulled"),
            (|it| it.pull_failure = failure(false), Progressing, "why"),
            (|it| it.pull_failure = failure(true), Failed, "why"),
            (|it| it.load = load('a', None), Progressing, "loaded"),
            (|it| it.load = load('a', failure(true)), Progressing, "loaded"),
            (|it| (it.load, it.sets) = (load('a', None), PinVerdict::Failed(why())), Progressing, "loaded"),
            (|it| it.load = load('b', failure(true)), Failed, "why"),
            (|it| it.load = load('b', failure(false)), Progressing, "why"),
            (|it| it.recorded = Some(pin('a')), Progressing, "recorded"),
            (|it| (it.recorded, it.is_paused) = (Some(pin('a')), true), Progressing, "paused"),
            (|it| it.sets = PinVerdict::Progressing(why()), Progressing, "why"),
            (|it| it.sets = PinVerdict::Retrying(why()), Progressing, "why"),
            (|it| (it.recorded, it.sets) = (Some(pin('a')), PinVerdict::Failed(why())), Failed, "why"),
        ];
        for (index, (change, state, words)) in cases.iter().enumerate() {
            let status = answer(None, &facts(change));
            assert_eq!(status.state, *state, "case {index}");
            assert!(status.causes.concat().contains(words), "{status:?}");
        }
    }

    #[test]
    fn a_lapse_is_counted_once_and_kept_until_the_pin_moves() {
        #[rustfmt::skip]
        let steps: &[(Change, PinState, u32, &str)] = &[
            (|it| it.sets = PinVerdict::Progressing(why()), Progressing, 0, "why"),
            (|_| {}, Ready, 0, ""),
            (|it| it.sets = PinVerdict::Progressing(why()), Progressing, 1, "why"),
            (|it| it.sets = PinVerdict::Failed(why()), Failed, 1, "why"),
            (|it| it.sets = PinVerdict::Retrying(why()), Failed, 1, "why"),
            (|it| it.request.rollout = Some("1.1.1.1".into()), Ready, 1, "why"),
            (|it| (it.writer, it.sets) = ("next".into(), PinVerdict::Progressing(why())), Progressing, 1, "why"),
            (|it| it.request.pin = Some(pin('c').to_string()), Progressing, 0, "the pin is being pulled"),
        ];
        let mut previous = None;
        for (change, state, lapses, words) in steps {
            let status = answer(previous.as_ref(), &facts(change));
            let found = (status.state, status.lapses, &*status.causes.concat());
            assert_eq!(found, (*state, *lapses, *words));
            previous = Some(status);
        }
    }

    #[test]
    fn what_was_found_is_pinned_once_it_has_been_tried() {
        #[rustfmt::skip]
        let cases: &[(Change, bool)] = &[
            (|_| {}, true),
            (|it| it.request.pin = Some("main".into()), false),
            (|it| it.recorded = Some(pin('c')), false),
            (|it| (it.recorded, it.load) = (None, load('b', failure(true))), true),
            (|it| (it.held, it.recorded) = (None, None), false),
        ];
        for (index, (change, is_pinned)) in cases.iter().enumerate() {
            let mut facts = facts(|it| it.request.pin = None);
            change(&mut facts);
            assert_eq!(facts.found(), is_pinned.then(|| pin('b')), "case {index}");
        }
    }
}
