//! Whether a pin on a target may replace the one on its member.

use crate::{hub::api::PinChange, inventory::PinRequest};

/// `settled` is the target's previous request, and `found` is on the member's record now.
///
/// A link may have been down for long, so the change replaces only a request that its rollout knew of, or
/// the request of a rollout that began earlier.
pub fn may_carry(change: &PinChange, settled: &PinRequest, found: &PinRequest) -> bool {
    let PinChange { request, replaces } = change;
    let (Some(Ok(_)), Some(mark)) = (request.pin(), request.mark()) else {
        return false;
    };
    let is_known = found == replaces || found == settled;
    match found.mark() {
        _ if request.rollout == settled.rollout => false,
        // The same rollout asks again for the same pin, to check it at the end of a soak.
        Some(theirs) if theirs.id == mark.id => {
            theirs.check < mark.check && found.pin == request.pin
        }
        Some(theirs) if theirs.id > mark.id => false,
        _ if is_known => true,
        // A person has edited the pin by hand, leaving the rollout's mark as it was. Their edit stays.
        Some(_) if found.rollout == replaces.rollout || found.rollout == settled.rollout => false,
        Some(theirs) => theirs.id.started_ms < mark.id.started_ms,
        // No rollout has marked the record: the pod pinned its own first revision. Replace that only if the
        // rollout knew of no pin.
        None => *replaces == PinRequest::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a 1.10.0.0` is the commit `aaa…` with that mark.
    fn request(text: &str) -> PinRequest {
        let mut words = text.split_whitespace();
        PinRequest {
            pin: words.next().map(|digit| digit.repeat(40)),
            rollout: words.next().map(Into::into),
        }
    }

    #[test]
    fn a_request_on_the_target_never_undoes_a_later_pin() {
        let ours = "b 5.50.0.0";
        #[rustfmt::skip]
        let cases = [
            // What happened, the request, what it replaces, settled, found, carried.
            ("the first rollout", ours, "a", "", "a", true),
            ("the pod had no pin yet", ours, "", "", "a", true),
            ("a direct rollout before, with a fast clock", ours, "a 4.90.0.0", "", "a 4.90.0.0", true),
            ("a person before", ours, "c 4.40.0.0", "a 4.40.0.0", "c 4.40.0.0", true),
            ("an overlapping one through the hub", ours, "a", "c 4.90.0.0", "c 4.90.0.0", true),
            ("an overlapping direct one", ours, "a", "", "c 4.40.0.0", true),
            ("the end of a soak", "b 5.50.0.1", ours, ours, ours, true),
            ("carried already", ours, "a", "", ours, false),
            ("a person while the link was down", ours, "a 4.40.0.0", "", "c 4.40.0.0", false),
            ("the same before any rollout", ours, "a", "", "c", false),
            ("the same after an overlapping one", ours, "a", "d 4.40.0.0", "c 4.40.0.0", false),
            ("a person afterwards", ours, "a", "", "c 5.50.0.0", false),
            ("a person who restores all", ours, "a", ours, "a", false),
            ("a person during the soak", "b 5.50.0.1", "c 5.50.0.0", ours, "c 5.50.0.0", false),
            ("a new record", ours, "a 4.40.0.0", "", "c", false),
            ("a direct rollout afterwards", ours, "a", "", "c 6.60.0.0", false),
            ("a direct rollout that did not see it", ours, "a", "", "c 1.60.0.0", false),
            ("no mark", "b", "a", "c 4.40.0.0", "a", false),
            ("no pin", "z 5.50.0.0", "a", "", "a", false),
        ];
        for (case, asked, replaces, settled, found, is_carried) in cases {
            let change = PinChange {
                request: request(asked),
                replaces: request(replaces),
            };
            let carried = may_carry(&change, &request(settled), &request(found));
            assert_eq!(carried, is_carried, "{case}");
        }
    }
}
