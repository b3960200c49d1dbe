//! The HTTP endpoints. They answer from memory, and no client can keep another from `/ready`.

use std::{
    collections::{HashMap, VecDeque},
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
const CONNECTIONS: usize = 256;
/// It also closes idle connections, so it is no common scrape interval.
const HEADERS_WITHIN: Duration = Duration::from_secs(7);
/// An answer is reused for this many times as long as it took to make, which bounds the share of
/// our time that a flood of requests can take.
const REUSE: u32 = 10;

/// What a process shows of itself.
pub trait View: Send + Sync + 'static {
    fn report(&self) -> Report;
    /// The lines of `/ready`.
    fn problems(&self) -> Vec<Problem>;
}

struct Site {
    view: Arc<dyn View>,
    metrics: Arc<Metrics>,
    answers: Mutex<HashMap<Page, Answer>>,
}

struct Answer {
    until: Instant,
    code: StatusCode,
    body: Bytes,
}

impl Answer {
    fn is_fresh(&self) -> bool {
        Instant::now() < self.until
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Page {
    Ready,
    Metrics,
    Status,
    Home,
}

pub async fn serve(listener: TcpListener, view: Arc<dyn View>, metrics: Arc<Metrics>) -> ! {
    let page =
        |page: Page| get(move |State(site): State<Arc<Site>>| async move { site.answer(page) });
    let router = Router::new()
        .route("/ready", page(Page::Ready))
        .route("/healthz/ready", page(Page::Ready))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", page(Page::Metrics))
        .route("/status", page(Page::Status))
        .route("/", page(Page::Home))
        .with_state(Arc::new(Site {
            view,
            metrics,
            answers: Mutex::default(),
        }));

    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let accepted = listener.accept().await;
        while tasks.try_join_next().is_some() {}
        open.retain(|connection| !connection.is_finished());
        if open.len() >= CONNECTIONS || accepted.is_err() {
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
            .header_read_timeout(HEADERS_WITHIN)
            .max_buf_size(32 * 1024);
        open.push_back(tasks.spawn(builder.serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(router.clone()),
        )));
        // Lets this connection be served before a burst of newer ones can push it out.
        tokio::task::yield_now().await;
    }
}

impl Site {
    fn answer(&self, page: Page) -> Response {
        let mut answers = self.answers.lock();
        answers.retain(|_, answer| answer.is_fresh() || !answer.body.is_unique());
        let answer = match answers.remove(&page) {
            Some(answer) if answer.is_fresh() => answer,
            stale => self.renew(page, stale),
        };
        let Answer { code, body, .. } = answers.entry(page).or_insert(answer);
        let content_type = match page {
            Page::Ready => "text/plain; charset=utf-8",
            Page::Metrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Page::Status => "application/json",
            Page::Home => "text/html; charset=utf-8",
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
    fn renew(&self, page: Page, stale: Option<Answer>) -> Answer {
        let began = Instant::now();
        let (code, text) = self
            .render(page)
            .unwrap_or_else(|error| (StatusCode::INTERNAL_SERVER_ERROR, error));
        let body = stale
            .map(|answer| answer.body)
            .filter(|body| *body == text)
            .unwrap_or_else(|| text.into());
        Answer {
            until: Instant::now() + began.elapsed() * REUSE,
            code,
            body,
        }
    }

    fn render(&self, page: Page) -> Result<(StatusCode, String), String> {
        let body = match page {
            Page::Ready => match self.view.problems() {
                problems if problems.is_empty() => "ok\n".into(),
                problems => {
                    return Err(problems
                        .iter()
                        .map(|problem| format!("{problem}\n"))
                        .collect());
                }
            },
            Page::Metrics => self.metrics.render(&self.view.report()),
            Page::Status => {
                serde_json::to_string(&self.view.report()).map_err(|error| error.to_string())?
            }
            Page::Home => self
                .view
                .report()
                .to_page()
                .map_err(|error| error.to_string())?,
        };
        Ok((StatusCode::OK, body))
    }
}
