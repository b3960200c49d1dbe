//! Waiting for a condition, with a deadline.

use std::fmt::{Debug, Display};
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it is generous enough for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// One look at a condition: `bool`, `Option`, or a `Result` whose error says what was seen instead.
pub trait Attempt {
    type Output;
    fn outcome(self) -> Result<Self::Output, String>;
}

impl Attempt for bool {
    type Output = ();
    fn outcome(self) -> Result<(), String> {
        self.then_some(()).outcome()
    }
}

impl<T> Attempt for Option<T> {
    type Output = T;
    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(|| "it never happened".to_owned())
    }
}

impl<T, E: Display> Attempt for Result<T, E> {
    type Output = T;
    fn outcome(self) -> Result<T, String> {
        self.map_err(|seen| format!("last seen: {seen}"))
    }
}

#[track_caller]
pub fn eventually<A: Attempt>(what: &str, look: impl FnMut() -> A) -> A::Output {
    within(PATIENCE, what, look)
}

#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    mut look: impl FnMut() -> T,
    expected: U,
) {
    eventually(what, || match look() {
        seen if seen == expected => Ok(()),
        seen => Err(format!("{seen:?}, expected {expected:?}")),
    });
}

#[track_caller]
pub fn within<A: Attempt>(limit: Duration, what: &str, mut look: impl FnMut() -> A) -> A::Output {
    let start = Instant::now();
    loop {
        match look().outcome() {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > limit => panic!("waited {limit:?} until {what}; {seen}"),
            Err(_) => {
                let pause = (start.elapsed() / 10)
                    .clamp(Duration::from_millis(5), Duration::from_millis(200));
                std::thread::sleep(pause);
            }
        }
    }
}
