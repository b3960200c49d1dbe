//! Sends one receiver what it has not had, and keeps its ledger in an annotation of the record.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{
    event::{CurrentEvents, Event},
    ledger::Ledger,
    message::{Heading, Message},
    receiver::Receiver,
};
use crate::{
    cluster::{ApiError, Cluster},
    inventory::{Owner, Record},
    object::apis,
};

const NOTIFIED: &str = "syncpod.dev/notified";

/// The set or platform that messages are about.
pub struct Subject {
    pub cluster: Cluster,
    pub cluster_name: String,
    pub owner: Owner,
}

pub struct Outbox<'a> {
    subject: &'a Subject,
    receiver: &'a Receiver,
    /// Each receiver has its own annotation, so one that is down does not hold up the others.
    annotation: String,
    ledger: Ledger,
    has_record: bool,
    is_saved: bool,
}

impl<'a> Outbox<'a> {
    /// A receiver is known by its place among the flags, which outlasts a new URL. One that has no
    /// ledger yet is not told of the `past`.
    pub async fn open(
        subject: &'a Subject,
        (index, receiver): (usize, &'a Receiver),
        past: &[Event],
    ) -> Result<Self, ApiError> {
        let mut outbox = Self {
            subject,
            receiver,
            annotation: match index {
                0 => NOTIFIED.into(),
                _ => format!("{NOTIFIED}-{}", index + 1),
            },
            ledger: Ledger::default(),
            has_record: false,
            is_saved: false,
        };
        match outbox.read().await? {
            Some(stored) => (outbox.ledger, outbox.is_saved) = (stored, true),
            None => outbox.ledger.add(past, Instant::now()),
        }
        Ok(outbox)
    }

    /// The events that have not been sent. One that has been over for longer than `memory` is forgotten.
    pub fn news(&mut self, current: &CurrentEvents, memory: Duration) -> Vec<Event> {
        let now = Instant::now();
        let news = self.ledger.news(&current.events, now);
        self.is_saved &= !self.ledger.forget(memory, now);
        news
    }

    /// Leaves out what another process has sent meanwhile.
    pub async fn send(
        &mut self,
        mut news: Vec<Event>,
        source: Option<&str>,
        may_send: impl Fn() -> bool,
    ) -> Result<(), ApiError> {
        let stored = self.read().await?.unwrap_or_default();
        let sent = Vec::from_iter(news.extract_if(.., |it| stored.has(it)));
        self.ledger.add(&sent, Instant::now());
        let heading = Heading {
            cluster: &self.subject.cluster_name,
            name: Some(&self.subject.owner.name),
            source,
        };
        if let Some(message) = Message::new(heading, &news)
            && self.receiver.deliver(&message, may_send).await
        {
            self.ledger.add(&news, Instant::now());
            self.is_saved = false;
        }
        self.save().await
    }

    /// It patches only its annotation, so it needs no version and never conflicts.
    pub async fn save(&mut self) -> Result<(), ApiError> {
        if self.has_record && !self.is_saved {
            let (api, key) = (apis::config_maps(), self.subject.owner.record_key());
            let before = json!({"metadata": {"annotations": {}}});
            let mut after = before.clone();
            after["metadata"]["annotations"][&self.annotation] = self.ledger.to_text().into();
            let cluster = &self.subject.cluster;
            Box::pin(cluster.edit(&api, &key, "", &before, &after)).await?;
            self.is_saved = true;
        }
        Ok(())
    }

    /// A ConfigMap that is not the set's record, or is paused, is left alone.
    async fn read(&mut self) -> Result<Option<Ledger>, ApiError> {
        let Subject { cluster, owner, .. } = self.subject;
        let found = Box::pin(cluster.get(&apis::config_maps(), &owner.record_key())).await?;
        let found = found.unwrap_or_default();
        self.has_record = Record::read(owner, &found).is_ok_and(|it| !it.paused);
        let text = found["metadata"]["annotations"][&self.annotation].as_str();
        Ok(text.map(|it| Ledger::parse(it, Instant::now())))
    }
}
