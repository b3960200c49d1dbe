//! The HTTP endpoints. They answer from memory, and a slow or flooding client cannot block `/ready`.

use std::{
    collections::{HashMap, VecDeque},
    fmt::Display,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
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
    time::{Instant, sleep},
};

use crate::report::{Metrics, Problem, Report};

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

struct Endpoints {
    view: Arc<dyn View>,
    metrics: Arc<Metrics>,
    responses: Mutex<HashMap<Endpoint, CachedResponse>>,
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Endpoint {
    Ready,
    Metrics,
    Status,
    Home,
}

pub async fn serve(listener: TcpListener, view: Arc<dyn View>, metrics: Arc<Metrics>) -> ! {
    let endpoint = |endpoint: Endpoint| {
        get(
            move |State(endpoints): State<Arc<Endpoints>>| async move { endpoints.answer(endpoint) },
        )
    };
    let router = Router::new()
        .route("/ready", endpoint(Endpoint::Ready))
        .route("/healthz/ready", endpoint(Endpoint::Ready))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", endpoint(Endpoint::Metrics))
        .route("/status", endpoint(Endpoint::Status))
        .route("/", endpoint(Endpoint::Home))
        .with_state(Arc::new(Endpoints {
            view,
            metrics,
            responses: Mutex::default(),
        }));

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
    fn answer(&self, endpoint: Endpoint) -> Response {
        let mut responses = self.responses.lock();
        responses.retain(|_, answer| answer.is_fresh() || !answer.body.is_unique());
        let answer = match responses.remove(&endpoint) {
            Some(answer) if answer.is_fresh() => answer,
            stale => self.renew(endpoint, stale),
        };
        let CachedResponse { code, body, .. } = responses.entry(endpoint).or_insert(answer);
        let content_type = match endpoint {
            Endpoint::Ready => "text/plain; charset=utf-8",
            Endpoint::Metrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Endpoint::Status => "application/json",
            Endpoint::Home => "text/html; charset=utf-8",
        };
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
    fn renew(&self, endpoint: Endpoint, stale: Option<CachedResponse>) -> CachedResponse {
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

    fn render(&self, endpoint: Endpoint) -> (StatusCode, String) {
        match endpoint {
            Endpoint::Ready => match self.view.problems() {
                problems if problems.is_empty() => (StatusCode::OK, "ok\n".into()),
                problems => {
                    let lines = problems.iter().map(|problem| format!("{problem}\n"));
                    (StatusCode::INTERNAL_SERVER_ERROR, lines.collect())
                }
            },
            Endpoint::Metrics => (StatusCode::OK, self.metrics.render(&self.view.report())),
            Endpoint::Status => ok_or_500(serde_json::to_string(&self.view.report())),
            Endpoint::Home => ok_or_500(self.view.report().to_page()),
        }
    }
}

fn ok_or_500(rendered: Result<String, impl Display>) -> (StatusCode, String) {
    match rendered {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}
