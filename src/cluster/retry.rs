//! Retry loops for callers. The transport already retries a single request that gets no answer.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ApiError;

/// Delays that double up to a cap, each shortened by up to a quarter so that clients spread out.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub cap: Duration,
}

impl Backoff {
    pub const fn millis(first: u64, cap: u64) -> Self {
        Self {
            first: Duration::from_millis(first),
            cap: Duration::from_millis(cap),
        }
    }

    /// The delay after `earlier` failures in a row before this one.
    pub fn after(self, earlier: u32) -> Duration {
        self.first
            .saturating_mul(1 << earlier.min(20))
            .min(self.cap)
            .mul_f32(1.0 - fastrand::f32() / 4.0)
    }
}

/// Runs a read-modify-write again, at once, while it loses to another writer. Each run must read afresh.
pub async fn retry_on_conflict<T>(
    attempts: u32,
    mut write: impl AsyncFnMut() -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    for _ in 1..attempts {
        match write().await {
            Err(error) if error.is_conflict() => {}
            result => return result,
        }
    }
    write().await
}

/// Repeats `attempt` until it succeeds, however long that takes. `on_error` hears of each failure.
pub async fn retry_until_ok<T, E>(
    backoff: Backoff,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
    on_error: impl Fn(E),
) -> T {
    let mut failures = 0;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => on_error(error),
        }
        sleep(backoff.after(failures)).await;
        failures = failures.saturating_add(1);
    }
}

/// Repeats a request while its error is transient, and returns that error if the next delay would
/// end after the deadline. `on_first_retry` hears why there is a wait.
pub async fn retry_transient<T>(
    backoff: Backoff,
    deadline: Instant,
    mut request: impl AsyncFnMut() -> Result<T, ApiError>,
    on_first_retry: impl Fn(&ApiError),
) -> Result<T, ApiError> {
    let mut failures = 0;
    loop {
        let error = match request().await {
            Err(error) if error.is_transient() => error,
            result => return result,
        };
        let delay = backoff.after(failures);
        if Instant::now() + delay > deadline {
            return Err(error);
        }
        if failures == 0 {
            on_first_retry(&error);
        }
        sleep(delay.max(error.retry_after())).await;
        failures += 1;
    }
}

/// Calls `check` until it returns a value or an error. `Ok(None)` means that it still had no value
/// once the deadline had passed.
pub async fn poll_until<T, E>(
    backoff: Backoff,
    deadline: Instant,
    mut check: impl AsyncFnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    let mut checks = 0;
    loop {
        let found = check().await?;
        if found.is_some() || Instant::now() > deadline {
            return Ok(found);
        }
        sleep(backoff.after(checks)).await;
        checks += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::cluster::Cause::{self, *};

    const SECOND: Backoff = Backoff::millis(1000, 1000);

    /// Fails with each of these causes in turn, and then succeeds.
    fn failing(causes: &[Cause]) -> impl AsyncFnMut() -> Result<(), ApiError> {
        let mut causes = causes.iter();
        async move || {
            causes
                .next()
                .map_or(Ok(()), |cause| Err(ApiError::new(*cause, "")))
        }
    }

    #[tokio::test]
    async fn only_conflicts_are_retried_and_only_so_often() {
        for (causes, expected) in [
            (&[Conflict, AlreadyExists][..], Ok(())),
            (&[Conflict; 3], Err(Conflict)),
            (&[Conflict, Busy], Err(Busy)),
        ] {
            let result = retry_on_conflict(3, failing(causes)).await;
            assert_eq!(result.map_err(|error| error.cause), expected, "{causes:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn transient_errors_are_retried_until_the_deadline() {
        for (causes, expected, warnings) in [
            (&[Busy, Unreachable][..], Ok(()), 1),
            (&[Busy; 20], Err(Busy), 1),
            (&[Forbidden], Err(Forbidden), 0),
        ] {
            let deadline = Instant::now() + Duration::from_secs(5);
            let warned = Cell::new(0);
            let warn = |_: &ApiError| warned.set(warned.get() + 1);
            let result = retry_transient(SECOND, deadline, failing(causes), warn).await;
            assert_eq!(result.map_err(|error| error.cause), expected, "{causes:?}");
            assert_eq!(warned.get(), warnings, "{causes:?}");
            assert!(Instant::now() <= deadline);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn any_error_is_retried_after_a_growing_delay() {
        let (began, errors) = (Instant::now(), Cell::new(0));
        let attempt = failing(&[Forbidden, Busy, Conflict]);
        let count = |_| errors.set(errors.get() + 1);
        retry_until_ok(Backoff::millis(1000, 9000), attempt, count).await;
        assert_eq!(errors.get(), 3);
        assert!((5200..=7010).contains(&began.elapsed().as_millis()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_poll_ends_with_a_value_an_error_or_the_deadline() {
        for last in [Ok(Some(7)), Err("refused"), Ok(None)] {
            let deadline = Instant::now() + Duration::from_secs(5);
            let mut answers = [Ok(None), last].into_iter();
            let check = async || answers.next().unwrap_or(Ok(None));
            assert_eq!(poll_until(SECOND, deadline, check).await, last);
            assert_eq!(Instant::now() > deadline, last == Ok(None));
        }
    }

    #[test]
    fn delays_double_up_to_the_cap() {
        let backoff = Backoff::millis(1000, 5000);
        for (earlier, full) in [(0, 1000), (1, 2000), (2, 4000), (3, 5000), (u32::MAX, 5000)] {
            assert!(
                (full * 3 / 4 - 1..=full).contains(&backoff.after(earlier).as_millis()),
                "{earlier}"
            );
        }
    }
}
