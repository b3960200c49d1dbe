//! The requests that write one object, and the interface through which a preview replaces them.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::originals::{Originals, Round};
use crate::{
    cluster::{ApiError, Backoff, Cache, Cause, Cluster, Propagation, poll_until},
    object::{Api, Digest, Live},
    plan::{
        Outcome, Reason, State,
        apply::replacement,
        update::{ApplyInput, Update},
    },
    reconcile::Context,
};

const DELETION_POLL: Backoff = Backoff::millis(20, 1000);
/// How long an object may stay absent while its replacement meets a refusal that may pass. Quotas
/// and admission learn of a deletion a moment after it.
const REPLACEMENT_PATIENCE: Duration = Duration::from_secs(10);
/// The manager of an original that is put back, until its own managers are. Under our usual name,
/// the next apply would remove the fields that others had set.
const PUT_BACK_MANAGER: &str = "sync-put-back";

/// The object to write, and the way to it.
pub struct Destination<'a> {
    /// This handle masks the object's Secret values in messages.
    pub cluster: Cluster,
    pub api: &'a Api,
    pub input: ApplyInput<'a>,
}

pub struct Written {
    pub outcome: Outcome,
    /// The object as the cluster now has it, if the write was real.
    pub live: Option<Arc<Live>>,
}

/// Carries out what was decided for one object. Each method gets the outcome to report on success.
pub trait Writer {
    async fn create(&mut self, to: &Destination, outcome: Outcome) -> Result<Written, ApiError>;

    async fn update(
        &mut self,
        to: &Destination,
        found: &Value,
        update: &Update,
    ) -> Result<Written, ApiError>;

    /// Deletes `found`, and creates `body` in its place.
    async fn replace(
        &mut self,
        to: &Destination,
        found: &Value,
        body: Value,
        propagation: Propagation,
    ) -> Result<Written, ApiError>;

    /// The outcome when a request for the object has failed.
    fn refused(&self, to: &Destination, error: ApiError, found: Option<&Value>) -> Outcome;
}

impl Destination<'_> {
    /// Applies the body, provided that the object is still at this version.
    pub async fn apply(&self, mut body: Value, version: &str) -> Result<Value, ApiError> {
        body["metadata"]["resourceVersion"] = version.into();
        self.cluster.apply(self.api, self.input.key, &body).await
    }

    /// Stores other `managedFields` or annotations, and returns the object. A preview sends nothing.
    pub async fn repair(&self, found: &Value, repaired: &Value) -> Result<Option<Value>, ApiError> {
        if self.cluster.is_dry_run() {
            return Ok(None);
        }
        self.edit(found, repaired).await.map(Some)
    }

    async fn edit(&self, found: &Value, edited: &Value) -> Result<Value, ApiError> {
        let key = self.input.key;
        self.cluster.edit(self.api, key, "", found, edited).await
    }

    /// What the object would be after the update, by the server's dry runs.
    pub async fn dry_run(&self, found: &Value, update: &Update) -> Result<Value, ApiError> {
        let cluster = self.cluster.dry_run();
        let key = self.input.key;
        let mut body = update.pre_apply.without_dependents(&update.body, found);
        body["metadata"]["resourceVersion"] = version(found).into();
        let mut applied = cluster.apply(self.api, key, &body).await?;
        if update.pre_apply.edited == *found {
            return Ok(applied);
        }
        update.pre_apply.simulate(&mut applied, &update.body);
        cluster.edit(self.api, key, "", found, &applied).await
    }
}

/// Writes to the cluster, and gives the answers to the cache.
pub struct ClusterWriter<'a> {
    cache: &'a Cache,
    originals: &'a Originals,
    round: Round,
    /// The bound on the wait for a deleted object to be gone.
    timeout: Duration,
    /// The outcome of an update whose pre-apply patch is stored. If the apply then loses a race, the
    /// next read no longer shows why the update was needed.
    begun: Option<Outcome>,
}

impl<'a> ClusterWriter<'a> {
    /// For the version of a manifest that has this digest.
    pub fn new(context: &'a Context, digest: Digest) -> Self {
        let revision = context.records().read(|record| {
            let current = record.history.current()?;
            Some((current.revision, current.returns))
        });
        Self {
            cache: &context.cache,
            originals: &context.applying.originals,
            round: (digest, revision.flatten()),
            timeout: context.config.timeout,
            begun: None,
        }
    }

    fn written(&self, to: &Destination, outcome: Outcome, object: Value) -> Written {
        self.originals.forget(to.input.key);
        Written {
            outcome,
            live: Some(self.cache.note(to.api, to.input.key, object)),
        }
    }

    /// Creates `body` in the place of the deleted `original`, or else puts that back.
    async fn create_or_put_back(
        &self,
        to: &Destination<'_>,
        body: &Value,
        original: &Value,
    ) -> Result<Written, ApiError> {
        let key = to.input.key;
        let may_succeed_later = |error: &ApiError| {
            error.is_taken()
                || error.exceeded_quota().is_some()
                || error.is_transient()
                || error.is_webhook_unreachable()
        };
        let start = Instant::now();
        let mut tries = 0;
        loop {
            let refusal = match to.apply(body.clone(), Cluster::IF_ABSENT).await {
                Ok(created) => {
                    let outcome = State::Recreated.because(Reason::ImmutableFieldChanged);
                    return Ok(self.written(to, outcome, created));
                }
                Err(error) if error.is_conflict() || error.cause == Cause::Fenced => {
                    return Err(error);
                }
                Err(error) => error,
            };
            let is_late = start.elapsed() >= self.timeout;
            if is_late || !may_succeed_later(&refusal) || start.elapsed() >= REPLACEMENT_PATIENCE {
                let Some(again) = replacement::as_it_was(key, original) else {
                    self.originals.forget(key);
                    return Err(refusal);
                };
                match put_back(to, &again, original).await {
                    Ok(restored) => {
                        let reason = Reason::PutBack {
                            refusal: refusal.into(),
                            suspended: replacement::has_ended(key, original),
                        };
                        let written =
                            self.written(to, State::Failed.because(reason.clone()), restored);
                        self.originals.note_put_back(key, self.round, reason);
                        return Ok(written);
                    }
                    Err(error) if error.is_conflict() => return Err(error),
                    Err(error) if may_succeed_later(&error) && !is_late => {}
                    Err(error) => {
                        return Ok(failed(Reason::NotPutBack {
                            refusal: refusal.into(),
                            second: error.into(),
                        }));
                    }
                }
            }
            sleep(DELETION_POLL.after(tries)).await;
            tries += 1;
        }
    }

    /// Whether the deleted object was gone within the timeout.
    async fn wait_until_gone(&self, to: &Destination<'_>, live: &Live) -> Result<bool, ApiError> {
        let gone = poll_until(DELETION_POLL, Instant::now() + self.timeout, async || {
            let found = to.cluster.get(to.api, &live.key).await?;
            let is_gone = found.is_none_or(|found| found["metadata"]["uid"] != *live.uid);
            Ok::<_, ApiError>(is_gone.then_some(()))
        });
        Ok(gone.await?.is_some())
    }
}

impl Writer for ClusterWriter<'_> {
    async fn create(
        &mut self,
        to: &Destination<'_>,
        outcome: Outcome,
    ) -> Result<Written, ApiError> {
        let body = to.input.creation();
        if let Some(original) = self.originals.deleted(to.input.key) {
            return self.create_or_put_back(to, &body, &original).await;
        }
        let created = to.apply(body, Cluster::IF_ABSENT).await?;
        let outcome = match created.get("spec") {
            Some(_) => outcome.noting_dropped(&to.input.object.value(), &created),
            None => outcome,
        };
        Ok(self.written(to, outcome, created))
    }

    async fn update(
        &mut self,
        to: &Destination<'_>,
        found: &Value,
        update: &Update,
    ) -> Result<Written, ApiError> {
        let mut patched = None;
        if update.pre_apply.edited != *found {
            // Check first, so that the patch is not left behind by an apply that is bound to fail.
            to.dry_run(found, update).await?;
            let edited = update.pre_apply.without_digest();
            patched = Some(to.edit(found, &edited).await?);
            self.begun.get_or_insert_with(|| update.outcome.clone());
        }
        let expected = version(patched.as_ref().unwrap_or(found));
        let applied = to.apply(update.body.clone(), expected).await?;
        let outcome = match self.begun.take() {
            _ if version(&applied) == version(found) => State::Unchanged.into(),
            begun => begun.unwrap_or_else(|| update.outcome.clone()),
        };
        let outcome = outcome.noting_dropped(&update.body, &applied);
        Ok(self.written(to, outcome, applied))
    }

    async fn replace(
        &mut self,
        to: &Destination<'_>,
        found: &Value,
        body: Value,
        propagation: Propagation,
    ) -> Result<Written, ApiError> {
        let key = to.input.key;
        if let Some(reason) = self.originals.refusal(key, self.round) {
            return Ok(failed(reason));
        }
        let live = Live::new(&to.api.kind, found);
        let deleted = to.cluster.delete(to.api, &live, propagation).await;
        // A delete whose answer was lost may have been made.
        if deleted.as_ref().map_or_else(ApiError::is_outage, |_| true) {
            self.originals.note_deleted(key, found);
        }
        if deleted?.is_some() && !self.wait_until_gone(to, &live).await? {
            return Ok(failed(Reason::RecreationAwaitsFinalizers));
        }
        self.create_or_put_back(to, &body, found).await
    }

    fn refused(&self, _: &Destination, error: ApiError, _: Option<&Value>) -> Outcome {
        error.into()
    }
}

fn failed(reason: Reason) -> Written {
    Written {
        outcome: State::Failed.because(reason),
        live: None,
    }
}

/// Creates `body`, and gives each of its fields back to the manager that had it in `original`.
async fn put_back(to: &Destination<'_>, body: &Value, original: &Value) -> Result<Value, ApiError> {
    let (cluster, key) = (to.cluster.managed_by(PUT_BACK_MANAGER), to.input.key);
    let created = cluster.create(to.api, key.namespace(), body).await?;
    // Controllers write to a new object at once, so the precondition is the UID and not the version.
    let managers = json!({"metadata": {
        "uid": created["metadata"]["uid"],
        "managedFields": original["metadata"]["managedFields"],
    }});
    let edited = cluster.edit(to.api, key, "", &json!({}), &managers).await;
    Ok(edited.unwrap_or(created))
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap_or_default()
}
