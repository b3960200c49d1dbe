//! Holds the current credentials, and renews them once for each expiry or refusal.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    credentials::{AuthError, Credentials},
    source::CredentialSource,
};
use crate::cluster::Backoff;

/// Renewal starts in the last fifth of a token's life, but no earlier than this before its end.
const MAX_LEAD: Duration = Duration::from_secs(60);

pub struct Authenticator {
    source: Mutex<Arc<CredentialSource>>,
    state: Mutex<RenewalState>,
    /// Changes when a renewal ends.
    renewed: watch::Sender<()>,
}

/// Times are on the wall clock, which goes on while a laptop sleeps.
struct RenewalState {
    backoff: Backoff,
    current: Arc<Credentials>,
    obtained: SystemTime,
    /// When to fetch the next credentials, while requests go on with these.
    renew_at: Option<SystemTime>,
    acceptance: Acceptance,
    /// Set if `current` replaced credentials that the server refused.
    after_refusal: Option<Replacement>,
    is_renewing: bool,
    /// Whether the source has changed since the last renewal began.
    is_outdated: bool,
    /// Renewals in a row that failed or did not help. They set `not_before`.
    failures: u32,
    not_before: SystemTime,
    error: Option<Arc<AuthError>>,
}

/// What the server has made of the current credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Acceptance {
    Untried,
    Accepted,
    Refused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Replacement {
    Same,
    Different,
}

impl Authenticator {
    pub async fn start(source: CredentialSource) -> Result<Arc<Self>, AuthError> {
        let backoff = backoff_for(&source);
        let first = source.fetch(None).await?;
        Ok(Arc::new(Self {
            source: Mutex::new(Arc::new(source)),
            state: Mutex::new(RenewalState::new(backoff, first, SystemTime::now())),
            renewed: watch::Sender::new(()),
        }))
    }

    /// Waits only if the current credentials have expired or were refused.
    pub async fn credentials(self: &Arc<Self>) -> Result<Arc<Credentials>, Arc<AuthError>> {
        let mut renewed = {
            let now = SystemTime::now();
            let mut state = self.state.lock();
            if state.should_renew(now) {
                state.is_renewing = true;
                let is_outdated = std::mem::take(&mut state.is_outdated);
                let replaced = (!is_outdated).then(|| state.current.clone());
                // A task of its own, so that a request that times out does not stop the plugin.
                tokio::spawn(self.clone().renew(replaced));
            }
            if state.is_usable(now) {
                return Ok(state.current.clone());
            }
            if !state.is_renewing {
                return state.latest();
            }
            self.renewed.subscribe()
        };
        let _ = renewed.changed().await;
        self.state.lock().latest()
    }

    /// Makes the next request fetch the credentials afresh, from another source if one is given.
    pub fn reread(&self, source: Option<CredentialSource>) {
        let mut state = self.state.lock();
        if let Some(source) = source {
            state.backoff = backoff_for(&source);
            *self.source.lock() = Arc::new(source);
        }
        state.is_outdated = true;
    }

    pub fn note_accepted(&self, used: &Arc<Credentials>) {
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.current, used) && state.acceptance == Acceptance::Untried {
            state.acceptance = Acceptance::Accepted;
        }
    }

    /// Has no effect if these credentials have been replaced already.
    pub fn note_refused(&self, used: &Arc<Credentials>) {
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.current, used) {
            state.refuse();
        }
    }

    async fn renew(self: Arc<Self>, replaced: Option<Arc<Credentials>>) {
        let source = self.source.lock().clone();
        // After a panic the renewal must still end, or no other would ever start.
        let fetch = AssertUnwindSafe(source.fetch(replaced.as_deref())).catch_unwind();
        let result = fetch.await.unwrap_or(Err(AuthError::Panicked));
        let mut state = self.state.lock();
        if let (Err(error), None) = (&result, &state.error) {
            tracing::warn!("cannot renew the credentials: {error}");
        }
        state.finish_renewal(result, SystemTime::now());
        self.renewed.send_replace(());
    }
}

fn backoff_for(source: &CredentialSource) -> Backoff {
    match source {
        CredentialSource::Files(_) => Backoff::millis(100, 1000),
        CredentialSource::Exec(_) | CredentialSource::Oidc(..) => Backoff::millis(1000, 30_000),
    }
}

impl RenewalState {
    fn new(backoff: Backoff, mut credentials: Credentials, now: SystemTime) -> Self {
        // If credentials have expired on arrival, our clock is probably wrong. Ignore the expiry, and let the
        // server judge them.
        credentials.expires.take_if(|expires| *expires <= now);
        let ahead_of_expiry = credentials.expires.map(|expires| {
            let life = expires.duration_since(now).unwrap_or_default();
            expires - (life / 5).min(MAX_LEAD)
        });
        Self {
            backoff,
            current: Arc::new(credentials),
            obtained: now,
            renew_at: ahead_of_expiry,
            acceptance: Acceptance::Untried,
            after_refusal: None,
            is_renewing: false,
            is_outdated: false,
            failures: 0,
            not_before: SystemTime::UNIX_EPOCH,
            error: None,
        }
    }

    fn is_usable(&self, now: SystemTime) -> bool {
        self.acceptance != Acceptance::Refused && self.current.expires.is_none_or(|end| now < end)
    }

    fn should_renew(&self, now: SystemTime) -> bool {
        let is_due = !self.is_usable(now) || self.renew_at.is_some_and(|time| time <= now);
        !self.is_renewing && (self.is_outdated || (is_due && self.not_before <= now))
    }

    fn latest(&self) -> Result<Arc<Credentials>, Arc<AuthError>> {
        self.error.clone().map_or(Ok(self.current.clone()), Err)
    }

    fn refuse(&mut self) {
        let was_in_vain = match (self.acceptance, self.after_refusal) {
            (Acceptance::Refused, _) => return,
            (Acceptance::Untried, Some(_)) | (_, Some(Replacement::Same)) => true,
            _ => false,
        };
        self.acceptance = Acceptance::Refused;
        if was_in_vain {
            self.back_off(self.obtained);
        } else {
            self.failures = 0;
        }
    }

    fn finish_renewal(&mut self, result: Result<Credentials, AuthError>, now: SystemTime) {
        self.is_renewing = false;
        let mut next = match result {
            Ok(credentials) => Self::new(self.backoff, credentials, now),
            Err(error) => {
                self.error = Some(Arc::new(error));
                return self.back_off(now);
            }
        };
        // A plugin that answers from its cache would do so again, so the next run waits for the expiry.
        let was_due = self.renew_at.is_none_or(|time| time <= now);
        if was_due && next.current.expires.is_some() && next.current.expires <= self.current.expires
        {
            next.renew_at = None;
        }
        if self.acceptance == Acceptance::Refused {
            next.failures = self.failures;
            next.after_refusal = Some(match next.current == self.current {
                true => Replacement::Same,
                false => Replacement::Different,
            });
        }
        next.is_outdated = self.is_outdated;
        *self = next;
    }

    fn back_off(&mut self, since: SystemTime) {
        self.not_before = since + self.backoff.after(self.failures);
        self.failures = self.failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::auth::credentials::OidcError;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1000 + second)
    }

    fn token(name: u64, expires: Option<u64>) -> Option<Credentials> {
        Some(Credentials {
            authorization: Some(name.into()),
            certificate: None,
            expires: expires.map(at),
        })
    }

    /// Makes 20 requests a second for 100 s, and returns the seconds in which a renewal ran.
    fn renewals(
        source: fn(u64) -> Option<Credentials>,
        is_refused: fn(u64, &Credentials) -> bool,
    ) -> Vec<u64> {
        // With jitter this is 9.75 to 13 s, which the cases allow for.
        let backoff = Backoff::millis(13_000, 13_000);
        let mut state = RenewalState::new(backoff, source(0).unwrap(), at(0));
        let mut seconds = Vec::new();
        for second in (0..2000).map(|request| request / 20) {
            if state.should_renew(at(second)) {
                seconds.push(second);
                let result = source(second).ok_or(OidcError::TimedOut.into());
                state.finish_renewal(result, at(second));
            }
            if is_refused(second, &state.current) {
                state.refuse();
            } else if state.acceptance == Acceptance::Untried {
                state.acceptance = Acceptance::Accepted;
            }
        }
        seconds
    }

    #[test]
    fn credentials_are_renewed_once_for_each_expiry_or_refusal() {
        let never: fn(u64, &Credentials) -> bool = |_, _| false;
        let lasting: fn(u64) -> Option<Credentials> = |now| token(now, None);
        assert_eq!(renewals(lasting, never), [0; 0]);
        let short = renewals(|now| token(now, Some(now + 50)), never);
        assert_eq!(short, [40, 80]);
        let cached = renewals(|now| token(0, Some(now / 50 * 500 + 50)), never);
        assert_eq!(cached, [40, 50]);
        assert_eq!(renewals(|now| token(now, Some(0)), never), [0; 0]);
        let revoked_twice = renewals(lasting, |now, used| {
            let is = |name| token(name, None).unwrap() == *used;
            (now == 5 && is(0)) || (now == 6 && is(5))
        });
        assert_eq!(revoked_twice, [5, 6]);
    }

    #[test]
    fn renewals_that_fail_or_do_not_help_are_spaced_out() {
        let always_refused = renewals(|now| token(now, None), |_, _| true);
        let failing = renewals(|now| token(0, Some(5)).filter(|_| now == 0), |_, _| false);
        for seconds in [always_refused, failing] {
            assert!((8..=10).contains(&seconds.len()), "{seconds:?}");
        }
    }
}
