//! The HTTP endpoints of a running `sync`, be it a process or a pod.

use super::tls::http_client;
use super::wait::PATIENCE;
use super::{RUNTIME, Report, eventually, eventually_eq};

pub struct Endpoints {
    /// Host and port.
    pub address: String,
    http: reqwest::Client,
}

impl Endpoints {
    pub fn at(address: String) -> Self {
        Self {
            address,
            http: http_client(None),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        Self::send(self.http.get(format!("http://{}{path}", self.address)))
    }

    /// The status of `POST /reload` with this header and body.
    #[track_caller]
    pub fn reload(&self, (name, value): (&str, &str), body: &str) -> u16 {
        let request = self.http.post(format!("http://{}/reload", self.address));
        Self::send(request.header(name, value).body(body.to_owned())).0
    }

    #[track_caller]
    fn send(request: reqwest::RequestBuilder) -> (u16, String) {
        let answer: reqwest::Result<_> = RUNTIME.block_on(async {
            let response = request.timeout(PATIENCE).send().await?;
            Ok((response.status().as_u16(), response.text().await?))
        });
        answer.expect("sync answers HTTP")
    }

    /// The lines of `/ready`; none when it answers 200.
    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        match self.get("/ready") {
            (200, _) => Vec::new(),
            (500, text) if !text.is_empty() => text.lines().map(str::to_owned).collect(),
            other => panic!("/ready answered {other:?}"),
        }
    }

    /// Returns at the first 200, so that a test can check what that vouches for.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually_eq("/ready answers 200", || self.problems(), [""; 0]);
    }

    /// Waits until a set's pod is ready and has written all that it will. A pass prunes and writes its
    /// record after the first 200.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        self.wait_until_ready();
        self.wait_until_recorded();
        self.wait_until_ready();
    }

    /// Waits until no pass is running, and the record has the verdict on the last one.
    #[track_caller]
    pub fn wait_until_recorded(&self) {
        eventually("the pass has ended and is recorded", || {
            self.metric("sync_executions_inflight") == Some(0.0)
                && self.problems() != ["the release is under way"]
        });
    }

    /// Waits for a line of `/ready` that holds the text, and returns it.
    #[track_caller]
    pub fn wait_for_problem(&self, text: &str) -> String {
        eventually(&format!("/ready mentions {text:?}"), || {
            let problems = self.problems();
            problems
                .iter()
                .find(|line| line.contains(text))
                .cloned()
                .ok_or(format!("{problems:?}"))
        })
    }

    #[track_caller]
    pub fn status(&self) -> Report {
        let (_, text) = self.get("/status");
        Report(serde_json::from_str(&text).expect("/status is JSON"))
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: &str, key: &str) {
        eventually_eq(
            &format!("/status shows {key} as {state}"),
            || self.status().state(key).to_owned(),
            state,
        );
    }

    /// The sum of the samples that start with `series`, such as `sync_errors_total` or `sync_objects{state="held"`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (_, text) = self.get("/metrics");
        let samples = text.lines().filter_map(|line| line.strip_prefix(series));
        let samples = samples.filter(|rest| rest.starts_with([' ', '{', ',', '}']));
        samples
            .filter_map(|rest| rest.rsplit(' ').next()?.parse().ok())
            .reduce(|sum: f64, value| sum + value)
    }
}
