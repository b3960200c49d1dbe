//! Tells every receiver of `--notify`: beside a pod's work, or at the end of a one-off run.

use std::{future::pending, path::PathBuf, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{
    event::{CurrentEvents, Event, EventKind},
    ledger::Batch,
    message::{Heading, Message},
    outbox::{Outbox, Subject},
    receiver::{Receiver, ReceiverError},
};
use crate::{
    cluster::{ApiError, Backoff, Cluster, retry_until_ok},
    inventory::{Owner, Record},
    release::{read_record, records_query},
    report::Report,
};

const POLL: Duration = Duration::from_millis(500);
const ERROR_RETRY: Backoff = Backoff::millis(1000, 30_000);
/// How long a pod remembers that it has sent an event which no longer holds. Otherwise a restart, or a source
/// that fails at every other poll, would send it again.
const MEMORY: Duration = Duration::from_secs(300);
/// How long a one-off run waits for its receivers.
const PATIENCE: Duration = Duration::from_secs(10);

/// Without receivers it makes no request.
#[derive(Default)]
pub struct Notifier {
    receivers: Vec<Receiver>,
    cluster_name: Option<String>,
}

/// The notifications of a one-off run that has begun.
pub struct RunNotifier<'a> {
    notifier: &'a Notifier,
    subject: Subject,
    past: Vec<Event>,
}

impl Notifier {
    pub fn open(files: &[PathBuf], cluster_name: Option<String>) -> Result<Self, ReceiverError> {
        let receivers = files.iter().map(|it| Receiver::open(it));
        Ok(Self {
            receivers: receivers.collect::<Result<_, _>>()?,
            cluster_name,
        })
    }

    pub fn is_on(&self) -> bool {
        !self.receivers.is_empty()
    }

    /// `look` sends no request. It gives `None` while the process may not write, or has no record.
    pub async fn follow(
        &self,
        cluster: &Cluster,
        owner: &Owner,
        look: impl Fn() -> Option<CurrentEvents>,
    ) -> ! {
        if self.is_on() {
            let subject = self.subject(cluster, owner);
            let read = async || Box::pin(read_past(&subject)).await;
            let past = retry_until_ok(ERROR_RETRY, read, drop).await;
            let receivers = self.receivers.iter().enumerate();
            join_all(receivers.map(|it| keep_telling(&subject, it, &past, &look))).await;
        }
        pending().await
    }

    /// Call it before the run's first write.
    pub async fn begin_run(&self, cluster: &Cluster, owner: &Owner) -> Option<RunNotifier<'_>> {
        let subject = self.is_on().then(|| self.subject(cluster, owner))?;
        let past = timeout(PATIENCE, Box::pin(read_past(&subject))).await;
        Some(RunNotifier {
            notifier: self,
            past: past.ok().and_then(Result::ok).unwrap_or_default(),
            subject,
        })
    }

    /// For a one-off run that cannot load its source. Without an owner, nothing remembers the message.
    pub async fn refuse_run(&self, cluster: &Cluster, owner: Option<&Owner>, why: &str) {
        let mut current = CurrentEvents::default();
        current.add_refusal(None, why);
        let Some(owner) = owner else {
            let heading = Heading {
                cluster: &self.name_of(cluster),
                name: None,
                source: None,
            };
            if let Some(message) = Message::new(heading, &current.events) {
                let deliver = async |(_, receiver): (usize, &Receiver)| {
                    receiver.deliver(&message, || true).await;
                    Ok(())
                };
                self.for_each_in_time(deliver).await;
            }
            return;
        };
        if let Some(run) = self.begin_run(cluster, owner).await {
            run.send(&current, Duration::MAX).await;
        }
    }

    fn name_of(&self, cluster: &Cluster) -> String {
        self.cluster_name.clone().unwrap_or_else(|| cluster.name())
    }

    fn subject(&self, cluster: &Cluster, owner: &Owner) -> Subject {
        Subject {
            cluster: cluster.clone(),
            cluster_name: self.name_of(cluster),
            owner: owner.clone(),
        }
    }

    async fn for_each_in_time(
        &self,
        work: impl AsyncFn((usize, &Receiver)) -> Result<(), ApiError>,
    ) {
        let work = &work;
        let receivers = self.receivers.iter().enumerate();
        let tries = receivers.map(|(index, receiver)| async move {
            match timeout(PATIENCE, Box::pin(work((index, receiver)))).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => warn_of_record(receiver, &error),
                Err(_) => {
                    receiver.warn("the message was not delivered in time; the next run tries again")
                }
            }
        });
        join_all(tries).await;
    }
}

impl RunNotifier<'_> {
    /// `reports` are the run's, each with the name of its set if that is a platform's.
    pub async fn finish(&self, reports: Vec<(Option<&str>, &Report)>) {
        let read = timeout(PATIENCE, Box::pin(read_current(&self.subject))).await;
        let Ok(Ok(mut current)) = read else {
            return tracing::warn!("--notify: nothing is sent, because the record cannot be read");
        };
        for (member, report) in reports {
            current.add_holds(
                member,
                report.objects.iter().map(|it| (&it.key, &it.outcome)),
            );
        }
        self.send(&current, Duration::ZERO).await;
    }

    async fn send(&self, current: &CurrentEvents, memory: Duration) {
        let send = async |receiver: (usize, &Receiver)| {
            let mut outbox = Outbox::open(&self.subject, receiver, &self.past).await?;
            let news = outbox.news(current, memory);
            // Save before sending. Without a stored ledger, the next run would take an undelivered event for an old one.
            let saved = outbox.save().await;
            match news.is_empty() {
                true => saved,
                false => outbox.send(news, current.source.as_deref(), || true).await,
            }
        };
        self.notifier.for_each_in_time(send).await;
    }
}

async fn keep_telling(
    subject: &Subject,
    receiver: (usize, &Receiver),
    past: &[Event],
    look: &impl Fn() -> Option<CurrentEvents>,
) {
    let (mut outbox, mut batch, mut failures) = (None, Batch::default(), 0);
    loop {
        sleep(POLL).await;
        let Some(current) = look() else {
            outbox = None;
            continue;
        };
        let step = async {
            let outbox = match &mut outbox {
                Some(outbox) => outbox,
                closed => closed.insert(Outbox::open(subject, receiver, past).await?),
            };
            let news = outbox.news(&current, MEMORY);
            if batch.is_due(&news, current.is_releasing, Instant::now()) {
                let source = current.source.as_deref();
                outbox.send(news, source, || look().is_some()).await?;
            }
            outbox.save().await
        };
        let stepped: Result<(), ApiError> = Box::pin(step).await;
        let Err(error) = stepped else {
            failures = 0;
            continue;
        };
        if failures == 0 {
            warn_of_record(receiver.1, &error);
        }
        sleep(ERROR_RETRY.after(failures)).await;
        failures += 1;
    }
}

fn warn_of_record(receiver: &Receiver, error: &ApiError) {
    receiver.warn(&format!("cannot note in the record what was sent: {error}"));
}

/// The releases that had ended well before this process began.
async fn read_past(subject: &Subject) -> Result<Vec<Event>, ApiError> {
    let mut events = read_current(subject).await?.events;
    events.retain(|it| matches!(it.kind, EventKind::Ready | EventKind::RolledBack));
    Ok(events)
}

/// The events in the records. They lack held deletions, which no record has, and a pod's source error.
async fn read_current(Subject { cluster, owner, .. }: &Subject) -> Result<CurrentEvents, ApiError> {
    let mut current = CurrentEvents::default();
    let record = read_record(cluster, owner).await?.unwrap_or_default();
    let Some(platform) = &record.platform else {
        current.add_release(None, &record, false);
        return Ok(current);
    };
    current.add_list(platform);
    for live in cluster.list(&records_query(Some(&owner.namespace))).await? {
        if let Some(name) = owner.member_with_record(&live.key)
            && platform.sets.get(name).is_some_and(|it| it.left.is_none())
            && let Ok(record) = Record::read(&owner.member(name), &live.value())
        {
            current.add_release(Some(name), &record, false);
        }
    }
    Ok(current)
}
