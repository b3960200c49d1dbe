//! `POST /reload`: a caller who knows the secret makes the pod poll at once.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use axum::{body::Body, http::StatusCode};
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::yield_now,
    time::{sleep, timeout},
};

use super::trigger::PollTrigger;
use crate::cluster::{LeaderState, key_files};

const BODY_BYTES: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time between two polls that calls bring forward.
const REST: Duration = Duration::from_secs(1);

type Answer = (StatusCode, &'static str);

const ACCEPTED: Answer = (StatusCode::ACCEPTED, "polling\n");
const UNPROVEN: Answer = (StatusCode::UNAUTHORIZED, "wrong signature or token\n");
const TOO_LARGE: Answer = (StatusCode::PAYLOAD_TOO_LARGE, "the body is over 1 MiB\n");
const INCOMPLETE: Answer = (StatusCode::REQUEST_TIMEOUT, "the body did not arrive\n");
const NO_SECRET: Answer = (
    StatusCode::SERVICE_UNAVAILABLE,
    "the file of --webhook-secret is empty or cannot be read\n",
);
const STANDBY: Answer = (
    StatusCode::SERVICE_UNAVAILABLE,
    "this replica does not lead; call again, or wait for the leader's next poll\n",
);

pub struct Webhook {
    secret_file: PathBuf,
    calls: Notify,
    leader: Mutex<Option<watch::Receiver<LeaderState>>>,
}

#[derive(Debug, thiserror::Error)]
#[error("--webhook-secret {}: {why}", file.display())]
pub struct SecretError {
    file: PathBuf,
    why: String,
}

impl Webhook {
    pub(super) fn open(secret_file: &Path) -> Result<Self, SecretError> {
        read_secret(secret_file)?;
        Ok(Self {
            secret_file: secret_file.into(),
            calls: Notify::new(),
            leader: Mutex::default(),
        })
    }

    pub(super) fn follow_election(&self, states: watch::Receiver<LeaderState>) {
        *self.leader.lock() = Some(states);
    }

    /// A first call fires at once. All that come during the rest after it fire once, at its end.
    pub(super) async fn pass_on(&self, trigger: &PollTrigger) -> ! {
        loop {
            self.calls.notified().await;
            trigger.fire();
            sleep(REST).await;
        }
    }

    pub(super) async fn answer(&self, headers: &HeaderMap, body: Body) -> Answer {
        let Ok(secret) = read_secret(&self.secret_file) else {
            return NO_SECRET;
        };
        let key = hmac::Key::new(hmac::HMAC_SHA256, &secret);
        let signature = match timeout(BODY_TIMEOUT, Box::pin(sign(&key, body))).await {
            Ok(Ok(signature)) => signature,
            Ok(Err(refusal)) => return refusal,
            Err(_) => return INCOMPLETE,
        };
        if !has_signature(headers, signature.as_ref()) && !has_token(headers, &key, &secret) {
            return UNPROVEN;
        }
        self.calls.notify_one();
        match &*self.leader.lock() {
            Some(states) if !states.borrow().is_leading() => STANDBY,
            _ => ACCEPTED,
        }
    }
}

fn read_secret(file: &Path) -> Result<Vec<u8>, SecretError> {
    // The value may be the secret itself, so it is not shown.
    if !file.exists() {
        return Err(SecretError {
            file: "FILE".into(),
            why: "there is no such file; give the path of a file that holds the secret".into(),
        });
    }
    let error = |why| SecretError {
        file: file.into(),
        why,
    };
    let content =
        key_files::read(file).map_err(|it| error(format!("cannot read the file: {it}")))?;
    match content.trim_ascii() {
        [] => Err(error(
            "the file is empty; write a long random secret into it".into(),
        )),
        secret => Ok(secret.into()),
    }
}

/// It keeps none of the body, and lets other tasks run after each piece.
async fn sign(key: &hmac::Key, mut body: Body) -> Result<hmac::Tag, Answer> {
    let (mut context, mut bytes) = (hmac::Context::with_key(key), 0);
    while let Some(frame) = body.frame().await {
        let data = frame.or(Err(INCOMPLETE))?.into_data().unwrap_or_default();
        bytes += data.len();
        if bytes > BODY_BYTES {
            return Err(TOO_LARGE);
        }
        context.update(&data);
        yield_now().await;
    }
    Ok(context.sign())
}

fn has_signature(headers: &HeaderMap, expected: &[u8]) -> bool {
    let forms = [
        ("x-hub-signature-256", "sha256="),
        ("x-gitea-signature", ""),
    ];
    let mut given = forms.into_iter().filter_map(|(name, prefix)| {
        hex::decode(
            headers
                .get(name)?
                .as_bytes()
                .strip_prefix(prefix.as_bytes())?,
        )
        .ok()
    });
    given.any(|it| verify_slices_are_equal(&it, expected).is_ok())
}

/// It compares HMACs, so that the time does not even tell the secret's length.
fn has_token(headers: &HeaderMap, key: &hmac::Key, secret: &[u8]) -> bool {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|it| {
        let (scheme, token) = it.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(token)
    });
    let of_gitlab = headers.get("x-gitlab-token").map(|it| it.as_bytes());
    let expected = hmac::sign(key, secret);
    let mut given = bearer.into_iter().chain(of_gitlab);
    given.any(|it| hmac::verify(key, it, expected.as_ref()).is_ok())
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, convert::Infallible, fs};

    use bytes::Bytes;
    use tempfile::NamedTempFile;

    use super::*;

    /// The example in GitHub's "Validating webhook deliveries".
    const SECRET: &str = "It's a Secret to Everybody";
    const BODY: &str = "Hello, World!";
    const SIGNATURE: &str = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

    fn webhook() -> (Webhook, NamedTempFile) {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, format!("{SECRET}\n")).unwrap();
        (Webhook::open(file.path()).unwrap(), file)
    }

    async fn call(webhook: &Webhook, name: &'static str, value: &str, body: Body) -> Answer {
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        webhook.answer(&headers, body).await
    }

    #[tokio::test]
    async fn only_a_call_that_proves_the_secret_is_accepted() {
        let (webhook, _file) = webhook();
        let (of_github, bearer) = (format!("sha256={SIGNATURE}"), format!("bearer {SECRET}"));
        for (name, value, body, expected) in [
            ("x-hub-signature-256", &*of_github, BODY, ACCEPTED),
            ("x-hub-signature-256", &of_github, "Hello", UNPROVEN),
            ("x-hub-signature-256", &of_github[..9], BODY, UNPROVEN),
            ("x-hub-signature-256", "sha256=", BODY, UNPROVEN),
            ("x-gitea-signature", SIGNATURE, BODY, ACCEPTED),
            ("x-gitlab-token", SECRET, "", ACCEPTED),
            ("x-gitlab-token", &SECRET[..4], "", UNPROVEN),
            ("x-gitlab-token", "", "", UNPROVEN),
            ("authorization", &bearer, "", ACCEPTED),
            ("authorization", SECRET, "", UNPROVEN),
            ("x-other", SECRET, "", UNPROVEN),
        ] {
            let answer = call(&webhook, name, value, body.into()).await;
            assert_eq!(answer, expected, "{name}: {value}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_is_bounded_in_size_and_time_and_an_empty_secret_opens_nothing() {
        let (webhook, file) = webhook();
        let endless = Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>());
        for (body, expected) in [
            (vec![0; BODY_BYTES + 1].into(), TOO_LARGE),
            (endless, INCOMPLETE),
        ] {
            assert_eq!(
                call(&webhook, "x-gitlab-token", SECRET, body).await,
                expected
            );
        }
        fs::write(&file, "\n").unwrap();
        let answer = call(&webhook, "x-gitlab-token", "", Body::empty()).await;
        assert_eq!(answer, NO_SECRET);
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_makes_a_poll_at_once_one_a_second_and_one_after_its_last_call() {
        let ((webhook, _file), trigger) = (webhook(), PollTrigger::default());
        let (mut requests, polls) = (trigger.subscribe(), Cell::new(0));
        let count = async {
            loop {
                requests.next().await;
                polls.set(polls.get() + 1);
            }
        };
        let flood = async {
            for _ in 0..25 {
                call(&webhook, "x-gitlab-token", SECRET, Body::empty()).await;
                sleep(REST / 10).await;
                assert!(polls.get() > 0);
            }
            sleep(REST * 10).await;
        };
        tokio::select! {
            never = webhook.pass_on(&trigger) => never,
            () = count => {}
            () = Box::pin(flood) => {}
        }
        assert_eq!(polls.get(), 4);
    }
}
