//! Decides whether a desired object is due for a try, makes the try, and stores its outcome.

use std::sync::Arc;

use super::{
    attempt::{ApplyContext, Attempt},
    configs::ConfigTracker,
    keyed_mutex::KeyedMutex,
    originals::Originals,
    preview::{PreviewWriter, not_previewed},
    size_limit::SizeLimit,
    webhook_servers::WebhookServers,
    writer::{ClusterWriter, Destination, Writer},
};
use crate::{
    cluster::{ApiError, Cluster, Seen},
    object::{Api, Key, Live, Object, is_built_in},
    plan::{
        self, Admission, AdmissionFacts, NotPreviewed, Outcome, Reason, State,
        apply::{checksums::Configs, update::ApplyInput},
    },
    reconcile::{
        config::{Config, Mode},
        object_state::{LastWrite, LiveFingerprint, Tried, Trigger},
        triggers::Triggers,
    },
};

pub struct Applier {
    pub(super) config: Arc<Config>,
    pub(super) cluster: Cluster,
    pub(super) context: ApplyContext,
    triggers: Arc<Triggers>,
    in_progress: KeyedMutex,
    pub(super) size_limit: SizeLimit,
    configs: ConfigTracker,
    originals: Originals,
    webhook_servers: WebhookServers,
}

impl Applier {
    pub fn new(
        config: Arc<Config>,
        cluster: Cluster,
        context: ApplyContext,
        triggers: Arc<Triggers>,
    ) -> Self {
        Self {
            configs: ConfigTracker::new(config.clone()),
            originals: Originals::default(),
            config,
            cluster,
            context,
            triggers,
            in_progress: KeyedMutex::default(),
            size_limit: SizeLimit::default(),
            webhook_servers: WebhookServers::default(),
        }
    }

    /// Returns the outcome, or `None` if the object was not due.
    pub async fn apply(&self, key: &Key, trigger: Trigger) -> Option<Outcome> {
        let _in_progress = self.in_progress.lock(key).await;
        let ApplyContext {
            desired,
            outcomes,
            jobs,
            observer,
            ..
        } = &self.context;
        let object = desired.read().get(key)?.clone();
        let is_left = desired.read().hook(key).is_some() || self.context.gates.is_refused(key);
        if trigger != Trigger::Forced && is_left {
            return None;
        }
        let seen = observer.cache().get(key);
        let is_running_job = jobs.is_running(key);
        let is_due = outcomes.read(key, |state| state.is_due(trigger, &seen, is_running_job));
        // A repair must not write a version that has never been tried ahead of its step.
        let may_try_first = || trigger != Trigger::Repair || self.context.passes.has_reached(key);
        if !is_due.unwrap_or_else(may_try_first) {
            return None;
        }
        self.originals.retain_desired(&desired.read());
        let configs = self.configs_of(key, &object);
        let input = ApplyInput {
            key,
            object: &object,
            owner: &self.config.owner,
            policy: &self.config.policy,
            configs: &configs,
        };
        let tried = match self
            .held_back(input, &seen)
            .filter(|_| trigger != Trigger::Forced)
        {
            Some(outcome) => Tried {
                fingerprint: LiveFingerprint::of_seen(&seen),
                ..outcome.into()
            },
            None => self.admit_and_try(input, seen, trigger).await?,
        };
        let outcome = tried.outcome.clone();
        // The desired version may have changed during the try.
        if desired.read().has_version(key, object.digest) {
            let follow_up = outcomes.store(key, object.digest, tried);
            if let Some(time) = follow_up.retry {
                self.triggers.repairs.push_at(key.clone(), time);
            }
            // Checksums, held orphans and the applied hash may all have been waiting for this object.
            if follow_up.has_recovered && trigger != Trigger::Step {
                self.triggers.request_pass();
            }
            self.triggers.note_change();
        }
        Some(outcome)
    }

    pub fn configs_of(&self, key: &Key, object: &Object) -> Configs {
        self.configs.of(&self.context, key, object)
    }

    /// The outcome for new content whose turn has not come. Content that the cluster already has,
    /// or had until someone deleted it, may be repaired behind any gate.
    fn held_back(&self, input: ApplyInput, seen: &Seen) -> Option<Outcome> {
        let ApplyContext {
            desired,
            outcomes,
            gates,
            ..
        } = &self.context;
        // A checksum that is withheld is new content that the workload is still to get.
        let is_live = || match seen {
            Seen::Present(live) if input.configs.withheld().next().is_some() => {
                live.digest == Some(input.object.digest) && input.owner.owns(live)
            }
            Seen::Present(live) => input.is_applied(live),
            _ => false,
        };
        let was_live = |state: State| {
            state.is_applied() || matches!(state, State::Finished | State::Contested)
        };
        if outcomes.state(input.key).is_some_and(was_live) || !input.object.directives.apply {
            return None;
        }
        let outcome = if gates.is_closed(input.key) {
            State::Pending.because(Reason::Gated)
        } else {
            let desired = desired.read();
            let mut configurations = desired.providers().webhooks_for(&input.key.kind()).iter();
            let failed =
                configurations.find(|key| outcomes.state(key).is_some_and(State::is_failure))?;
            State::Failed.because(Reason::WebhookNotApplied(failed.clone()))
        };
        (!is_live()).then_some(outcome)
    }

    /// The object, if the cluster has it as ours. A `None` comes from a read of the server, made
    /// after any write of the object that was under way.
    pub async fn find_ours(&self, api: &Api, key: &Key) -> Result<Option<Arc<Live>>, ApiError> {
        let _in_progress = self.in_progress.lock(key).await;
        let owner = &self.config.owner;
        if let Seen::Present(live) = self.context.observer.cache().get(key)
            && owner.owns(&live)
        {
            return Ok(Some(live));
        }
        let found = self.cluster.get(api, key).await?;
        let live = found.map(|object| Arc::new(Live::new(&api.kind, &object)));
        Ok(live.filter(|live| owner.owns(live)))
    }

    /// `None` if the object is left for the next pass.
    async fn admit_and_try(
        &self,
        input: ApplyInput<'_>,
        seen: Seen,
        trigger: Trigger,
    ) -> Option<Tried> {
        let ApplyContext {
            desired,
            outcomes,
            records,
            observer,
            ..
        } = &self.context;
        let is_preview = self.config.mode == Mode::Preview;
        let facts = AdmissionFacts {
            in_record: records.covers(input.key) || !records.writes_take_effect(),
            would_write: &|key| is_preview && outcomes.state(key).is_some_and(State::is_write),
        };
        let admission = plan::admit(input.key, input.object, &desired.read(), input.owner, facts);
        let outcome = match admission {
            Admission::Send(api) => {
                if let Err(error) = self.check_kind(&api, input.key, &seen, trigger).await {
                    return Some(Outcome::from(error).into());
                }
                if let Some(outcome) = self.webhook_objection(input, &seen).await {
                    return Some(outcome.into());
                }
                let to = Destination {
                    cluster: self.cluster.clone(),
                    api: &api,
                    input,
                };
                return Some(if is_preview {
                    self.try_with(PreviewWriter { desired, outcomes }, to, seen, trigger)
                        .await
                } else {
                    let revision = records.read(|record| {
                        let current = record.history.current()?;
                        Some((current.revision, current.returns))
                    });
                    let round = (input.object.digest, revision.flatten());
                    let writer = ClusterWriter::new(
                        observer.cache(),
                        &self.originals,
                        round,
                        self.config.timeout,
                    );
                    self.try_with(writer, to, seen, trigger).await
                });
            }
            Admission::NotInRecord if self.can_wait_for_record(input.key) => {
                self.triggers.request_pass();
                return None;
            }
            Admission::NotInRecord => State::Failed.because(Reason::NotInRecord),
            Admission::ServedLater => not_previewed(input, None, NotPreviewed::KindNotServedYet),
            Admission::NoCopy(api) => self.without_copy(&api, input).await,
            Admission::Refuse(outcome) => outcome,
        };
        Some(Tried {
            outcome,
            fingerprint: LiveFingerprint::of_seen(&seen),
            depends_on_others: true,
            last_write: None,
        })
    }

    /// For an object whose Secret values the history lacks. Unless this counts as applied, the
    /// workloads that use it keep their live checksums.
    async fn without_copy(&self, api: &Api, input: ApplyInput<'_>) -> Outcome {
        let is_rollback = self.context.desired.read().is_rollback();
        let live = match self.context.observer.cache().get(input.key) {
            Seen::Present(live) => Some(live),
            _ => match self.cluster.get(api, input.key).await {
                Ok(found) => found.map(|found| Arc::new(Live::new(&api.kind, &found))),
                Err(error) => return error.into(),
            },
        };
        // An edit keeps the digest. Values that still matched it would have been read back.
        let may_differ =
            |live: &Live| live.hand_edited && input.object.directives.ignore.is_empty();
        // The digest of a workload with its own checksums cannot be told without its manifest.
        let has_version = |live: &Live| {
            live.digest == Some(input.object.digest)
                || (live.checksums.is_some() && self.context.is_bundle_applied())
        };
        match live {
            Some(live) if has_version(&live) && !may_differ(&live) => State::Unchanged.into(),
            _ if !is_rollback => State::Failed.because(Reason::NoCopyToApply),
            Some(_) => State::Failed.because(Reason::NoCopy),
            None => State::Failed.because(Reason::NoCopyToRestore),
        }
    }

    /// Only new content has to wait for a webhook that the server would skip.
    async fn webhook_objection(&self, input: ApplyInput<'_>, seen: &Seen) -> Option<Outcome> {
        let context = &self.context;
        let kind = input.key.kind();
        let has_webhook = !context
            .desired
            .read()
            .providers()
            .optional_services(&kind)
            .is_empty();
        let is_live = || matches!(seen, Seen::Present(live) if live.has_applied(input.object));
        if !has_webhook || is_live() || !context.records.writes_take_effect() {
            return None;
        }
        Box::pin(
            self.webhook_servers
                .objection(context, &self.cluster, input.key),
        )
        .await
    }

    /// A kind that cannot be listed may not answer at all. Its objects then fail at once, because
    /// each would keep a worker and a slot of the throttle from other kinds until its timeout.
    async fn check_kind(
        &self,
        api: &Api,
        key: &Key,
        seen: &Seen,
        trigger: Trigger,
    ) -> Result<(), ApiError> {
        match seen {
            Seen::Unknown(error) if error.is_outage() && trigger != Trigger::Forced => {
                self.cluster.check_kind(api, key).await
            }
            _ => Ok(()),
        }
    }

    /// An object that became desired after the record was widened is not in it yet. The next pass
    /// adds it, so it is skipped rather than failed.
    fn can_wait_for_record(&self, key: &Key) -> bool {
        let is_new = self.context.outcomes.state(key).is_none();
        is_new && self.config.mode.judges_readiness() && self.context.records.error().is_none()
    }

    async fn try_with(
        &self,
        writer: impl Writer,
        to: Destination<'_>,
        seen: Seen,
        trigger: Trigger,
    ) -> Tried {
        let input = to.input;
        let mut attempt = Attempt::new(&self.context, to, writer);
        let known = match &seen {
            // A hook may have been deleted a moment ago, after the event before this one.
            Seen::Present(cached) if trigger != Trigger::Forced => attempt.by_cache(cached).await,
            _ => None,
        };
        let mut outcome = match known {
            Some(outcome) => outcome,
            None => {
                let _room = self.size_limit.enter(input.object.size()).await;
                let is_new = matches!(seen, Seen::Absent) && self.is_likely_new(input.key);
                // Boxed, so that an unchanged object does not pay for the size of this future.
                Box::pin(attempt.run(is_new)).await
            }
        };
        if self.config.mode == Mode::Preview && outcome.state.is_write() {
            self.configs
                .note(input.key, attempt.content.take().map(Arc::new));
        } else if let Some(live) = &attempt.live {
            self.configs.note(input.key, live.content.clone());
        }
        let mut fingerprint = LiveFingerprint::of_seen(&seen);
        if let Some(live) = &attempt.live {
            fingerprint = LiveFingerprint::of(live);
            if let Err(error) = self.context.jobs.note(input.key, live).await
                && !outcome.state.is_failure()
            {
                outcome = error.into();
            }
        }
        let written = attempt.live.as_ref().filter(|_| outcome.state.is_write());
        Tried {
            last_write: written.map(|live| LastWrite::of(&seen, live)),
            outcome,
            fingerprint,
            depends_on_others: attempt.autoscaled || input.configs.withheld().next().is_some(),
        }
    }

    /// Whether to create the object without reading first. That relies on a precondition which an
    /// aggregated API may ignore, and saves a request only if the object does not exist.
    fn is_likely_new(&self, key: &Key) -> bool {
        let ApplyContext {
            desired,
            outcomes,
            records,
            ..
        } = &self.context;
        let was_applied = self.context.is_bundle_applied();
        let desired = desired.read();
        let kind = key.kind();
        let honours_precondition =
            is_built_in(kind.group()) || desired.providers().definition(&kind).is_some();
        outcomes
            .state(key)
            .is_none_or(|state| state == State::Pending)
            && !was_applied
            && honours_precondition
            && records.write_blocked().is_none()
    }
}
