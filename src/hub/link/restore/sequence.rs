//! Keeps the link's [`Sequence`] in annotations of two Leases, so that nothing else is written at rest.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    cluster::{ApiError, Cluster, retry_on_conflict, retry_until_ok},
    hub::{
        link::connection::MemberConnection,
        options::RETRY,
        rules::sequence::{Continuity, Sequence, Trusted},
    },
    object::{Key, apis},
};

const BEGUN: &str = "syncpod.dev/sequence-begun";
const DONE: &str = "syncpod.dev/sequence";
const TARGET_UID: &str = "syncpod.dev/target-uid";
const WRITER: &str = "sync-sequence";
/// The longest and the shortest time between two periodic steps. The creation of a replica may force one sooner.
const INTERVAL: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(200);
const ATTEMPTS: u32 = 4;

pub struct SequenceStore {
    connection: Arc<MemberConnection>,
    /// A read in the middle of a step could see the member ahead of the hub.
    access: Mutex<()>,
    /// Held by the one replica creation that raises the sequence. The others wait, and that step covers them too.
    turn: Mutex<()>,
    /// A restore from a backup older than this has a lower sequence number, so the link notices it.
    covered_until: parking_lot::Mutex<Option<Instant>>,
    /// The last time at which a source became selected.
    last_selection: watch::Sender<Instant>,
    /// Why the server refuses steps, while it does.
    refusal: parking_lot::Mutex<Option<ApiError>>,
    requested: Notify,
}

/// The two Leases, as they were at one time.
pub struct Reading {
    on_hub: Value,
    on_member: Value,
}

impl Reading {
    pub fn sequence(&self) -> Sequence {
        let number = |lease: &Value, name: &str| {
            let text = lease["metadata"]["annotations"][name].as_str();
            text.and_then(|text| text.parse().ok()).unwrap_or_default()
        };
        Sequence {
            begun: number(&self.on_hub, BEGUN),
            done: number(&self.on_hub, DONE),
            on_member: number(&self.on_member, DONE),
        }
    }

    /// Whether the member's number is from this target, and not an earlier one of its name.
    pub fn is_of_target(&self, uid: &str) -> bool {
        self.on_member["metadata"]["annotations"][TARGET_UID] == uid
    }

    /// When the first step was made, by the member's clock.
    pub fn first_step(&self) -> Option<&str> {
        self.on_member["metadata"]["creationTimestamp"].as_str()
    }
}

impl SequenceStore {
    pub fn new(connection: &Arc<MemberConnection>) -> Self {
        Self {
            connection: connection.clone(),
            access: Mutex::default(),
            turn: Mutex::default(),
            covered_until: Default::default(),
            last_selection: watch::Sender::new(Instant::now()),
            refusal: Default::default(),
            requested: Notify::new(),
        }
    }

    pub fn problem(&self) -> Option<String> {
        let error = self.refusal.lock().clone()?;
        Some(format!(
            "nothing is created, because the Leases that would show a restore cannot be written: {error}"
        ))
    }

    pub fn note_selection(&self, time: Instant) {
        self.last_selection.send_if_modified(|last| {
            let is_later = time > *last;
            *last = time.max(*last);
            is_later
        });
    }

    /// Moves the sequence on after a source becomes selected, also if its replica exists already. Otherwise a
    /// restore that brings back a typo in a label would go unnoticed.
    pub async fn cover_selections(&self) -> ! {
        let mut selections = self.last_selection.subscribe();
        loop {
            let time = *selections.borrow_and_update();
            sleep(PAUSE).await;
            retry_until_ok(RETRY, async || self.cover(time).await, drop).await;
            let _ = selections.changed().await;
        }
    }

    pub async fn wait_until_step_due(&self) {
        sleep(PAUSE).await;
        let _ = timeout(INTERVAL, self.requested.notified()).await;
    }

    pub async fn read(&self) -> Result<Reading, ApiError> {
        let _access = self.access.lock().await;
        let link = &self.connection;
        let hub = link.on_hub.managed_by("sync-sequence-reader").unqueued();
        let (api, hub_key) = (apis::leases(), self.hub_key());
        // An agent may patch its Lease on the hub but not get it. An empty apply changes nothing.
        let on_hub = hub.apply(&api, &hub_key, &lease(&hub_key)).await?;
        let member = link.on_member.unqueued();
        let on_member = member.get(&api, &self.member_key()).await?;
        Ok(Reading {
            on_hub,
            on_member: on_member.unwrap_or_default(),
        })
    }

    /// Like `read`, but if a side has gone back it also wakes the task that waits in `wait_until_step_due`.
    pub async fn check(&self) -> Result<Reading, ApiError> {
        let reading = self.read().await?;
        if reading.sequence().continuity() != Continuity::Intact {
            self.requested.notify_one();
        }
        Ok(reading)
    }

    /// Raises the sequence if needed, so that a restore from a backup older than `time` will be noticed.
    pub async fn cover(&self, time: Instant) -> Result<(), ApiError> {
        let is_covered = || *self.covered_until.lock() > Some(time);
        if is_covered() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        let step = async || {
            if is_covered() {
                return Ok(());
            }
            let (began, reading) = (Instant::now(), self.check().await?);
            match reading.sequence().continuity() {
                Continuity::Intact => self.step(&reading, Trusted::Both).await,
                Continuity::MemberWentBack => self.step(&reading, Trusted::Hub).await,
                // No step is needed: all deletions are held, and the step that lifts the hold marks the member as behind.
                Continuity::HubWentBack => {
                    *self.covered_until.lock() = Some(began);
                    Ok(())
                }
            }
        };
        let result = retry_on_conflict(ATTEMPTS, step).await;
        let is_refusal = |error: &ApiError| !error.is_transient() && !error.is_conflict();
        *self.refusal.lock() = result.clone().err().filter(is_refusal);
        result
    }

    /// Raises the sequence. Each write is a conflict if its side has changed since `from` was read, so a step
    /// cannot hide a restore.
    pub async fn step(&self, from: &Reading, trusted: Trusted) -> Result<(), ApiError> {
        let _access = self.access.lock().await;
        let began = Instant::now();
        let [first, second, third] = from.sequence().step(trusted);
        let on_hub = self.write_on_hub(&from.on_hub, first).await?;
        self.write_on_member(&from.on_member, second).await?;
        if third != second {
            self.write_on_hub(&on_hub, third).await?;
        }
        *self.covered_until.lock() = Some(began);
        *self.refusal.lock() = None;
        Ok(())
    }

    /// Heartbeats change this Lease's version, so the precondition is on the annotations alone.
    async fn write_on_hub(&self, before: &Value, sequence: Sequence) -> Result<Value, ApiError> {
        let before = &before["metadata"]["annotations"];
        let mut after = before.clone();
        after[BEGUN] = sequence.begun.to_string().into();
        after[DONE] = sequence.done.to_string().into();
        let hub = self.connection.on_hub.managed_by(WRITER).unqueued();
        hub.replace_annotations(&apis::leases(), &self.hub_key(), before, &after)
            .await
    }

    async fn write_on_member(&self, before: &Value, sequence: Sequence) -> Result<(), ApiError> {
        let (key, version) = (self.member_key(), &before["metadata"]["resourceVersion"]);
        let mut body = lease(&key);
        body["metadata"]["resourceVersion"] = version.as_str().unwrap_or(Cluster::IF_ABSENT).into();
        body["metadata"]["annotations"] =
            json!({DONE: sequence.on_member.to_string(), TARGET_UID: self.connection.target.uid});
        let member = self.connection.on_member.managed_by(WRITER);
        let written = member.unqueued().apply(&apis::leases(), &key, &body).await;
        written.map(drop)
    }

    fn hub_key(&self) -> Key {
        self.key(&self.connection.target.lease_name())
    }

    /// The sequence has a Lease of its own on the member. A write to the link's Lease would make its next renewal a conflict.
    fn member_key(&self) -> Key {
        let held = self.connection.copies.lease_key();
        self.key(&format!("{}.sequence", held.name()))
    }

    fn key(&self, name: &str) -> Key {
        apis::leases().key(Some(&self.connection.hub.options.namespace), name)
    }
}

fn lease(key: &Key) -> Value {
    let api_version = apis::leases().api_version();
    json!({"apiVersion": api_version, "kind": "Lease", "metadata": {"name": key.name()}})
}
