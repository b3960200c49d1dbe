//! A number that a link keeps on both sides, and by which it sees that one side has gone back in time.
//!
//! A step writes `begun` on the hub, then the member's number, then `done` on the hub. So wherever
//! it is cut short, `done <= on_member <= begun` holds.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    pub begun: u64,
    pub done: u64,
    pub on_member: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    Intact,
    HubWentBack,
    /// The member was restored or rebuilt, or the link has never seen it.
    MemberWentBack,
}

/// The sides that count as intact after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trusted {
    Both,
    Hub,
}

impl Sequence {
    pub fn continuity(self) -> Continuity {
        if self.on_member > self.begun {
            Continuity::HubWentBack
        } else if self.on_member < self.done || self.on_member == 0 {
            Continuity::MemberWentBack
        } else {
            Continuity::Intact
        }
    }

    /// The numbers after each of a step's three writes. The last may be left with nothing to change.
    pub fn step(self, trusted: Trusted) -> [Self; 3] {
        let next = self.begun.max(self.on_member).saturating_add(1);
        let (begun, done) = match trusted {
            Trusted::Both => (next, self.done),
            Trusted::Hub => (next.saturating_add(1), next.saturating_add(1)),
        };
        [(self.on_member, done), (next, done), (next, begun)].map(|(on_member, done)| Self {
            begun,
            done,
            on_member,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Continuity::*, *};

    fn sequence((begun, on_member, done): (u64, u64, u64)) -> Sequence {
        Sequence {
            begun,
            done,
            on_member,
        }
    }

    #[test]
    fn a_step_that_is_cut_short_shows_no_restore_and_hides_none_of_the_member() {
        for (numbers, before, trusted, after_each_write) in [
            ((7, 7, 7), Intact, Trusted::Both, [Intact; 3]),
            ((8, 7, 7), Intact, Trusted::Both, [Intact; 3]),
            ((8, 8, 7), Intact, Trusted::Both, [Intact; 3]),
            ((7, 8, 7), HubWentBack, Trusted::Both, [Intact; 3]),
            ((0, 8, 0), HubWentBack, Trusted::Hub, [MemberWentBack; 3]),
            ((8, 7, 8), MemberWentBack, Trusted::Hub, [MemberWentBack; 3]),
            ((0, 0, 0), MemberWentBack, Trusted::Hub, [MemberWentBack; 3]),
            (
                (8, 7, 8),
                MemberWentBack,
                Trusted::Both,
                [MemberWentBack, Intact, Intact],
            ),
        ] {
            let sequence = sequence(numbers);
            assert_eq!(sequence.continuity(), before, "{sequence:?}");
            assert_eq!(
                sequence.step(trusted).map(Sequence::continuity),
                after_each_write,
                "{sequence:?} {trusted:?}"
            );
        }
    }

    #[test]
    fn a_backup_of_either_side_from_before_a_step_is_seen() {
        for numbers in [(0, 0, 0), (7, 7, 7), (8, 7, 7), (8, 8, 7), (8, 7, 8)] {
            for trusted in [Trusted::Both, Trusted::Hub] {
                let backup = sequence(numbers);
                let [.., now] = backup.step(trusted);
                let restored_hub = Sequence {
                    on_member: now.on_member,
                    ..backup
                };
                let restored_member = Sequence {
                    on_member: backup.on_member,
                    ..now
                };
                assert_eq!(restored_hub.continuity(), HubWentBack, "{backup:?}");
                assert_eq!(restored_member.continuity(), MemberWentBack, "{backup:?}");
            }
        }
    }
}
