//! Posts to the URL in one file. The URL is a secret, so errors name only the file.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use http::{StatusCode, header};
use reqwest::Client;
use tokio::time::sleep;
use url::Url;

use super::message::Message;
use crate::cluster::{
    Backoff, key_files,
    net::{self, NetError},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 8;
const BACKOFF: Backoff = Backoff::millis(1500, 60_000);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Receiver {
    file: PathBuf,
    client: Client,
}

#[derive(Debug, thiserror::Error)]
#[error("--notify {}: {why}", file.display())]
pub struct ReceiverError {
    file: PathBuf,
    why: String,
}

/// What follows from one try.
#[derive(Debug, PartialEq, Eq)]
enum Answer {
    Taken,
    /// With the least wait before the next try.
    Later(Duration),
    Refused,
}

impl Receiver {
    pub fn open(file: &Path) -> Result<Self, ReceiverError> {
        if file.to_string_lossy().contains("://") {
            return Err(ReceiverError {
                file: "FILE".into(),
                why: "it takes the path of a file that holds the URL, which is a secret".into(),
            });
        }
        let error = |why| ReceiverError {
            file: file.into(),
            why,
        };
        read_url(file).map_err(error)?;
        let client = net::client_builder(None).timeout(REQUEST_TIMEOUT).build();
        Ok(Self {
            file: file.into(),
            client: client.map_err(|it| error(NetError::from(it).to_string()))?,
        })
    }

    pub fn warn(&self, words: &str) {
        tracing::warn!("--notify {}: {words}", self.file.display());
    }

    /// Returns whether the message is done with: taken, or refused for good. It tries again only while `may_send` holds.
    pub async fn deliver(&self, message: &Message, may_send: impl Fn() -> bool) -> bool {
        for earlier in (0..TRIES).take_while(|_| may_send()) {
            let (answer, words) = match Box::pin(self.post(message)).await {
                Ok(answered) => answered,
                Err(why) => (Answer::Later(Duration::ZERO), why),
            };
            match answer {
                Answer::Taken => return true,
                Answer::Refused => {
                    self.warn(&format!("{words}, so a message is lost; check the URL"));
                    return true;
                }
                Answer::Later(wait) => {
                    if earlier == 0 {
                        self.warn(&format!("{words}; trying again"));
                    }
                    sleep(BACKOFF.after(earlier).max(wait)).await;
                }
            }
        }
        false
    }

    async fn post(&self, message: &Message) -> Result<(Answer, String), String> {
        let url = read_url(&self.file)?;
        // An error of TLS names the host, which at some services is the whole secret.
        let host = url.host_str().unwrap_or_default().to_owned();
        let hidden = |error: NetError| error.to_string().replace(&host, "the receiver");
        let request = self
            .client
            .post(url)
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::json!(message).to_string())
            .build();
        let request = request.map_err(|it| hidden(it.into()))?;
        let response = net::send(&self.client, request).await.map_err(hidden)?;
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let status = response.status();
        Ok((
            answer(status, retry_after.and_then(|it| it.to_str().ok())),
            format!("the receiver answered {status}"),
        ))
    }
}

fn answer(status: StatusCode, retry_after: Option<&str>) -> Answer {
    match status.as_u16() {
        200..300 => Answer::Taken,
        408 | 429 | 500.. => {
            let seconds = retry_after.and_then(|it| it.trim().parse().ok());
            Answer::Later(Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER))
        }
        _ => Answer::Refused,
    }
}

fn read_url(file: &Path) -> Result<Url, String> {
    let content = key_files::read(file).map_err(|it| format!("cannot read the file: {it}"))?;
    let text = str::from_utf8(content.trim_ascii()).ok();
    let url = text.filter(|it| !it.contains(char::is_whitespace));
    url.and_then(|it| Url::parse(it).ok())
        .filter(|it| matches!(it.scheme(), "http" | "https"))
        .ok_or_else(|| "the file must hold one https:// or http:// URL, and nothing else".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_receiver_is_tried_again_and_not_before_it_asks() {
        let later = |seconds| Answer::Later(Duration::from_secs(seconds));
        for (code, retry_after, expected) in [
            (200, None, Answer::Taken),
            (302, None, Answer::Refused),
            (404, Some("1"), Answer::Refused),
            (429, Some("30"), later(30)),
            (429, Some("99999999999"), later(600)),
            (503, Some("soon"), later(0)),
        ] {
            let status = StatusCode::from_u16(code).unwrap();
            assert_eq!(answer(status, retry_after), expected);
        }
    }
}
