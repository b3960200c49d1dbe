//! The HTTP endpoints. They answer from memory, and a slow or flooding client cannot block `/ready`.

use std::{
    collections::{HashMap, VecDeque},
    fmt::Display,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use super::webhook::Webhook;
use crate::report::{Metrics, PlatformReport, Problem, Report, SetReport};

/// Past this many, the oldest connection makes room for the newest.
const MAX_CONNECTIONS: usize = 256;
/// This also closes idle connections. It differs from the usual scrape intervals, so that a close
/// does not race with the next scrape.
const HEADER_TIMEOUT: Duration = Duration::from_secs(7);
/// An answer is reused for this many times as long as it took to make, which bounds the share of
/// our time that a flood of requests can take.
const REUSE: u32 = 10;

/// The state of a process, as the endpoints read it.
pub trait View: Send + Sync + 'static {
    fn report(&self) -> Report;
    /// The lines of `/ready`.
    fn problems(&self) -> Vec<Problem>;
}

/// The state of a platform, as the endpoints read it.
pub trait PlatformView: Send + Sync + 'static {
    /// Without its objects, a set's report still has their `summary`.
    fn report(&self, with_objects: bool) -> PlatformReport;
    fn set(&self, name: &str) -> Option<SetReport>;
    /// The lines of `/ready`.
    fn problems(&self) -> Vec<Problem>;
    /// By the name of the set in its platform.
    fn metrics(&self) -> Vec<(String, Arc<Metrics>)>;
    fn cluster(&self) -> String;
}

#[derive(Clone)]
pub enum Served {
    Set(Arc<dyn View>),
    Platform(Arc<dyn PlatformView>),
}

pub(super) struct Endpoints {
    served: Mutex<Served>,
    metrics: Arc<Metrics>,
    /// Only those that are fresh, or that an open connection still reads.
    responses: Mutex<HashMap<Endpoint, CachedResponse>>,
    next_set_page: tokio::sync::Mutex<Instant>,
}

struct CachedResponse {
    until: Instant,
    code: StatusCode,
    body: Bytes,
}

impl CachedResponse {
    fn is_fresh(&self) -> bool {
        Instant::now() < self.until
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Endpoint {
    Ready,
    Metrics,
    Status,
    Home,
    SetPage(String),
}

pub(super) async fn serve(
    listener: TcpListener,
    endpoints: Arc<Endpoints>,
    webhook: Option<Arc<Webhook>>,
) -> ! {
    let endpoint = |endpoint: Endpoint| {
        get(
            move |State(endpoints): State<Arc<Endpoints>>| async move { endpoints.answer(endpoint) },
        )
    };
    let set_page = async |State(endpoints): State<Arc<Endpoints>>, Path(name)| {
        endpoints.answer_with_set_page(name).await
    };
    let mut router = Router::new()
        .route("/ready", endpoint(Endpoint::Ready))
        .route("/healthz/ready", endpoint(Endpoint::Ready))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", endpoint(Endpoint::Metrics))
        .route("/status", endpoint(Endpoint::Status))
        .route("/", endpoint(Endpoint::Home))
        .route("/sets/{name}", get(set_page))
        .with_state(endpoints);
    if let Some(webhook) = webhook {
        let reload = move |headers: HeaderMap, body: Body| async move {
            webhook.answer(&headers, body).await
        };
        router = router.route("/reload", post(reload));
    }

    let mut tasks = JoinSet::new();
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = listener.accept().await;
        while tasks.try_join_next().is_some() {}
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS || accepted.is_err() {
            open.pop_front().inspect(AbortHandle::abort);
        }
        let Ok((stream, _)) = accepted else {
            // Out of file descriptors, most likely.
            sleep(Duration::from_millis(20)).await;
            continue;
        };
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(32 * 1024);
        open.push_back(tasks.spawn(builder.serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(router.clone()),
        )));
        // Lets this connection be served before a burst of newer ones can push it out.
        tokio::task::yield_now().await;
    }
}

impl Endpoints {
    pub fn new(served: Served, metrics: Arc<Metrics>) -> Self {
        Self {
            served: served.into(),
            metrics,
            responses: Mutex::default(),
            next_set_page: Instant::now().into(),
        }
    }

    pub fn switch_to(&self, served: Served) {
        *self.served.lock() = served;
        self.responses.lock().clear();
    }

    /// Set pages are rendered one at a time, with a rest. A flood that went from set to set would never hit the cache.
    async fn answer_with_set_page(&self, name: String) -> Response {
        let mut turn = self.next_set_page.lock().await;
        sleep_until(*turn).await;
        let began = Instant::now();
        let response = self.answer(Endpoint::SetPage(name));
        *turn = Instant::now() + began.elapsed() * REUSE;
        response
    }

    fn answer(&self, endpoint: Endpoint) -> Response {
        let mut responses = self.responses.lock();
        responses.retain(|_, answer| answer.is_fresh() || !answer.body.is_unique());
        let answer = match responses.remove(&endpoint) {
            Some(answer) if answer.is_fresh() => answer,
            stale => self.renew(&endpoint, stale),
        };
        let content_type = match endpoint {
            Endpoint::Ready => "text/plain; charset=utf-8",
            Endpoint::Metrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Endpoint::Status => "application/json",
            Endpoint::Home | Endpoint::SetPage(_) => "text/html; charset=utf-8",
        };
        let CachedResponse { code, body, .. } = responses.entry(endpoint).or_insert(answer);
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (
                header::CONTENT_SECURITY_POLICY,
                "default-src 'none'; style-src 'unsafe-inline'",
            ),
        ];
        (*code, headers, body.clone()).into_response()
    }

    /// Clients that are slow to read share one copy of a body for as long as it stays the same.
    fn renew(&self, endpoint: &Endpoint, stale: Option<CachedResponse>) -> CachedResponse {
        let began = Instant::now();
        let (code, text) = self.render(endpoint);
        let body = stale
            .map(|answer| answer.body)
            .filter(|body| *body == text)
            .unwrap_or_else(|| text.into());
        CachedResponse {
            until: Instant::now() + began.elapsed() * REUSE,
            code,
            body,
        }
    }

    fn render(&self, endpoint: &Endpoint) -> (StatusCode, String) {
        let served = self.served.lock().clone();
        match served {
            Served::Set(view) => self.render_set(&*view, endpoint),
            Served::Platform(view) => self.render_platform(&*view, endpoint),
        }
    }

    fn render_set(&self, view: &dyn View, endpoint: &Endpoint) -> (StatusCode, String) {
        match endpoint {
            Endpoint::Ready => readiness(&view.problems()),
            Endpoint::Metrics => (StatusCode::OK, self.metrics.render(&view.report())),
            Endpoint::Status => ok_or_500(serde_json::to_string(&view.report())),
            Endpoint::Home => ok_or_500(view.report().to_page()),
            Endpoint::SetPage(_) => no_such_set(),
        }
    }

    fn render_platform(
        &self,
        view: &dyn PlatformView,
        endpoint: &Endpoint,
    ) -> (StatusCode, String) {
        match endpoint {
            Endpoint::Ready => readiness(&view.problems()),
            Endpoint::Metrics => {
                let (report, sets) = (view.report(false), view.metrics());
                (StatusCode::OK, self.metrics.render_platform(&report, &sets))
            }
            Endpoint::Status => ok_or_500(serde_json::to_string(&view.report(true))),
            Endpoint::Home => ok_or_500(view.report(false).to_page()),
            Endpoint::SetPage(name) => match view.set(name) {
                Some(set) => ok_or_500(set.to_page(&view.cluster())),
                None => no_such_set(),
            },
        }
    }
}

fn readiness(problems: &[Problem]) -> (StatusCode, String) {
    if problems.is_empty() {
        return (StatusCode::OK, "ok\n".into());
    }
    let lines = problems.iter().map(|problem| format!("{problem}\n"));
    (StatusCode::INTERNAL_SERVER_ERROR, lines.collect())
}

fn no_such_set() -> (StatusCode, String) {
    let page =
        "<!doctype html><title>No such set</title>There is no such set. <a href=\"../\">Back</a>\n";
    (StatusCode::NOT_FOUND, page.into())
}

fn ok_or_500(rendered: Result<String, impl Display>) -> (StatusCode, String) {
    match rendered {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Unready;

    impl View for Unready {
        fn report(&self) -> Report {
            Report::default()
        }

        fn problems(&self) -> Vec<Problem> {
            vec![Problem::FirstRun]
        }
    }

    struct WithoutSets;

    impl PlatformView for WithoutSets {
        fn report(&self, _: bool) -> PlatformReport {
            PlatformReport::default()
        }

        fn set(&self, _: &str) -> Option<SetReport> {
            None
        }

        fn problems(&self) -> Vec<Problem> {
            Vec::new()
        }

        fn metrics(&self) -> Vec<(String, Arc<Metrics>)> {
            Vec::new()
        }

        fn cluster(&self) -> String {
            String::new()
        }
    }

    #[test]
    fn a_set_that_becomes_a_platform_leaves_no_answer_behind() {
        let endpoints = Endpoints::new(Served::Set(Arc::new(Unready)), Arc::default());
        assert_eq!(endpoints.answer(Endpoint::Ready).status(), 500);
        endpoints.switch_to(Served::Platform(Arc::new(WithoutSets)));
        for endpoint in [Endpoint::Ready, Endpoint::Home, Endpoint::Metrics] {
            assert_eq!(endpoints.answer(endpoint).status(), 200);
        }
    }

    #[tokio::test]
    async fn answers_for_unknown_sets_do_not_pile_up() {
        let endpoints = Endpoints::new(Served::Platform(Arc::new(WithoutSets)), Arc::default());
        for number in 0..20 {
            let response = endpoints.answer_with_set_page(number.to_string()).await;
            assert_eq!(response.status(), 404);
        }
        assert_eq!(endpoints.responses.lock().len(), 1);
    }
}
