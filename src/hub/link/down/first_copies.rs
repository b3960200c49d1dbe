//! Keeps a new target from being ready before the member has what the hub held for it at the start.

use std::time::Duration;

use tokio::time::Instant;

use crate::object::Key;

/// Missing copies are reported only after this long without progress, so a normal start causes no extra status write.
const STALL: Duration = Duration::from_secs(1);

/// How far the copy of one source has got.
pub enum CopyProgress {
    Made,
    /// No copy is expected: the source is not selected, or its SyncStatus says why it cannot be sent.
    NotDue,
    Awaited(String),
    Refused(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum FirstCopiesState {
    Done,
    UnderWay,
    Stalled(String),
}

pub struct FirstCopies {
    sources: Vec<Key>,
    has_made_one: bool,
    last_progress: Instant,
}

impl FirstCopies {
    pub fn of(sources: Vec<Key>) -> Self {
        Self {
            sources,
            has_made_one: false,
            last_progress: Instant::now(),
        }
    }

    /// One tenant's invalid object must not make the target unready, so a refusal counts only if no copy was made.
    pub fn check(&mut self, progress: impl Fn(&Key) -> CopyProgress) -> FirstCopiesState {
        let before = self.sources.len();
        let (mut awaited, mut refused) = (None, None);
        self.sources.retain(|source| {
            let (first, why) = match progress(source) {
                CopyProgress::Awaited(why) => (&mut awaited, why),
                CopyProgress::Refused(why) => (&mut refused, why),
                settled => {
                    self.has_made_one |= matches!(settled, CopyProgress::Made);
                    return false;
                }
            };
            first.get_or_insert_with(|| format!("{source} has no copy yet: {why}"));
            true
        });
        if self.sources.len() < before {
            self.last_progress = Instant::now();
        }
        match awaited.or(refused.filter(|_| !self.has_made_one)) {
            None => {
                self.sources = Vec::new();
                FirstCopiesState::Done
            }
            Some(_) if self.last_progress.elapsed() < STALL => FirstCopiesState::UnderWay,
            Some(why) => FirstCopiesState::Stalled(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{FirstCopiesState::*, *};

    fn start(names: &[&str]) -> FirstCopies {
        let key = |name| Key::parse(&format!("Secret/a/{name}")).unwrap();
        FirstCopies::of(names.iter().map(key).collect())
    }

    fn by_name(source: &Key) -> CopyProgress {
        match source.name() {
            "made" => CopyProgress::Made,
            "awaited" => CopyProgress::Awaited("slow".into()),
            "refused" => CopyProgress::Refused("invalid".into()),
            _ => CopyProgress::NotDue,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_copy_must_be_tried_and_one_must_be_made() {
        for (names, cause) in [
            (&[][..], None),
            (&["made", "other"], None),
            (&["made", "refused"], None),
            (&["made", "awaited"], Some("awaited has no copy yet: slow")),
            (&["refused"], Some("refused has no copy yet: invalid")),
        ] {
            let mut copies = start(names);
            assert_eq!(copies.check(by_name), cause.map_or(Done, |_| UnderWay));
            tokio::time::advance(STALL).await;
            let expected = cause.map_or(Done, |cause| Stalled(format!("Secret/a/{cause}")));
            assert_eq!(copies.check(by_name), expected, "{names:?}");
            assert_eq!(copies.check(|_| CopyProgress::Made), Done);
        }
    }
}
