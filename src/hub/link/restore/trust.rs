//! Decides when a side that has gone back is trusted again.

use crate::hub::rules::sequence::{Continuity, Sequence, Trusted};

/// What the link knew when its watches began, or after its last step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoreState {
    Intact,
    /// The member is new, restored or rebuilt. Mirrors without a source are released.
    MemberBehind,
    /// The hub has gone back, and it is too early to say whether a person has to confirm that.
    HubBehind,
    /// The hub has gone back. A person confirms the restore by annotating the target with this number, the
    /// member's sequence.
    Unconfirmed(u64),
}

pub struct RestoreFacts {
    pub sequence: Sequence,
    /// The number in the target's annotation.
    pub confirmed: Option<u64>,
    /// Whether the member's number was written for an earlier target of this name.
    pub is_new_target: bool,
    /// Whether the first pass over the copies has ended.
    pub is_first_run_done: bool,
    /// Whether the side that has gone back is known to have the source of every replica.
    pub has_all_sources: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum RestoreAction {
    /// The member went back while watches were open. They may not report the objects that it has lost.
    RestartWatches,
    Wait(RestoreState),
    /// Moves the sequence on, which leads to this state.
    Advance(Trusted, RestoreState),
}

impl RestoreState {
    pub fn step(self, facts: &RestoreFacts) -> RestoreAction {
        use RestoreAction::{Advance, RestartWatches, Wait};
        let number = facts.sequence.on_member;
        // Deleting a target deletes its Lease on the hub, so a recreated target looks like a restore even if
        // no source is missing.
        let has_lost_nothing = facts.is_new_target && facts.has_all_sources;
        match facts.sequence.continuity() {
            Continuity::Intact => Advance(Trusted::Both, Self::Intact),
            Continuity::MemberWentBack if self != Self::MemberBehind => RestartWatches,
            Continuity::MemberWentBack if facts.has_all_sources => {
                Advance(Trusted::Both, Self::Intact)
            }
            Continuity::MemberWentBack => Wait(self),
            // The sequence stood still while the hub was behind, so it proves nothing about the member.
            Continuity::HubWentBack if facts.confirmed == Some(number) || has_lost_nothing => {
                Advance(Trusted::Hub, Self::MemberBehind)
            }
            Continuity::HubWentBack if facts.is_new_target && !facts.is_first_run_done => {
                Wait(self)
            }
            Continuity::HubWentBack => Wait(Self::Unconfirmed(number)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{RestoreAction::*, RestoreState::*, *};

    #[test]
    fn a_side_is_trusted_again_only_if_it_has_lost_nothing_or_a_person_says_so() {
        let both = || Advance(Trusted::Both, Intact);
        let hub = || Advance(Trusted::Hub, MemberBehind);
        // The hub has the number 7.
        for (state, on_member, words, expected) in [
            (Intact, 7, "", both()),
            (Unconfirmed(8), 7, "", both()),
            (Intact, 6, "complete", RestartWatches),
            (Unconfirmed(8), 6, "complete", RestartWatches),
            (MemberBehind, 6, "", Wait(MemberBehind)),
            (MemberBehind, 0, "complete", both()),
            (Intact, 8, "complete", Wait(Unconfirmed(8))),
            (HubBehind, 8, "starting", Wait(Unconfirmed(8))),
            (Unconfirmed(8), 8, "confirmed", hub()),
            (Unconfirmed(8), 9, "confirmed", Wait(Unconfirmed(9))),
            (HubBehind, 8, "new starting", Wait(HubBehind)),
            (HubBehind, 8, "new", Wait(Unconfirmed(8))),
            (HubBehind, 8, "new complete", hub()),
        ] {
            let facts = RestoreFacts {
                sequence: Sequence {
                    begun: 7,
                    done: 7,
                    on_member,
                },
                confirmed: words.contains("confirmed").then_some(8),
                is_new_target: words.contains("new"),
                is_first_run_done: !words.contains("starting"),
                has_all_sources: words.contains("complete"),
            };
            assert_eq!(
                state.step(&facts),
                expected,
                "{state:?} {on_member} {words}"
            );
        }
    }
}
