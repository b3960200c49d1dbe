//! Works out which of a target's resources can be synced: served on both sides, allowed, and authorized.

use std::collections::BTreeMap;

use futures::future::join_all;
use itertools::Itertools;
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, unbounded_channel},
        watch,
    },
    time::sleep,
};

use super::{
    connection::MemberConnection,
    crd_import::{CrdImporter, ImportInputs},
    resource::{Blocked, SyncedResource},
};
use crate::{
    cluster::{ApiError, Change, Cluster},
    hub::{
        api::{
            ConditionReason, ConditionState, ConditionType, ResourceRule, ResourceState,
            ResourceStatus, UpsyncRule,
        },
        options::RETRY,
        requests::missing_verbs,
        rules::{
            kinds,
            rights::{READ, READ_AND_PATCH},
        },
    },
    object::{Api, apis},
    plan::rbac::MANAGE,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyncedResources {
    pub down: Vec<SyncedResource>,
    pub up: Vec<SyncedResource>,
    /// Whether a resource is blocked for a reason that may clear, so that asking again is worthwhile.
    pub incomplete: bool,
}

pub struct Negotiator<'a> {
    connection: &'a MemberConnection,
    /// By resource.
    importers: BTreeMap<&'a str, CrdImporter<'a>>,
    definition_changes: UnboundedReceiver<Change>,
    last_inputs: Option<NegotiationInputs>,
}

/// All that affects a negotiation and that can be read without a request.
#[derive(PartialEq)]
struct NegotiationInputs {
    finalized: Vec<String>,
    imports: Vec<ImportInputs>,
}

/// The result for one rule of the spec.
struct Negotiated<'a> {
    resource: &'a str,
    result: Result<SyncedResource, Blocked>,
    schema_digest: Option<String>,
}

impl Negotiated<'_> {
    fn status(&self) -> ResourceStatus {
        let blocked = self.result.as_ref().err();
        ResourceStatus {
            resource: self.resource.into(),
            state: blocked.map_or(ResourceState::Syncing, Blocked::state),
            message: blocked.map(Blocked::to_string),
            schema_digest: self.schema_digest.clone(),
        }
    }
}

impl<'a> Negotiator<'a> {
    pub fn new(connection: &'a MemberConnection) -> Self {
        let (sender, definition_changes) = unbounded_channel();
        let rules = connection.target.spec.resources.iter();
        let importers = rules
            .filter(|rule| rule.import_crd)
            .map(|rule| rule.resource.as_str())
            .map(|resource| (resource, CrdImporter::new(connection, resource, &sender)))
            .collect();
        Self {
            connection,
            importers,
            definition_changes,
            last_inputs: None,
        }
    }

    /// Waits for a negotiation whose result differs from `current`. It negotiates only after an input
    /// has changed, or with backoff while something is missing, failing or refused.
    pub async fn next(
        &mut self,
        current: Option<&SyncedResources>,
        is_refused: &watch::Sender<bool>,
    ) -> SyncedResources {
        let is_incomplete = current.is_some_and(|resources| resources.incomplete);
        let longest = self.connection.hub.options.heartbeat_interval;
        let (mut attempts, mut has_failed) = (0, false);
        loop {
            let retry_due = async {
                sleep(RETRY.after(attempts).min(longest)).await;
                if !has_failed && !is_incomplete {
                    let _ = is_refused.subscribe().wait_for(|it| *it).await;
                }
            };
            tokio::select! {
                () = self.inputs_changed() => {}
                () = retry_due => {}
            }
            self.last_inputs = Some(self.inputs());
            let result = self.negotiate().await;
            (attempts, has_failed) = (attempts + 1, result.is_err());
            match result {
                Ok(resources) if current != Some(&resources) => return resources,
                Ok(_) => {}
                Err(error) => tracing::debug!("cannot check the resources: {error}"),
            }
        }
    }

    async fn inputs_changed(&mut self) {
        let mut targets = self.connection.hub.target_changes();
        while self.last_inputs == Some(self.inputs()) {
            tokio::select! {
                _ = targets.changed() => {}
                Some(_) = self.definition_changes.recv() => {}
            }
        }
    }

    fn inputs(&self) -> NegotiationInputs {
        NegotiationInputs {
            finalized: self.finalized(),
            imports: self.importers.values().map(CrdImporter::inputs).collect(),
        }
    }

    /// The resources on whose hub objects the link may put its finalizer.
    fn finalized(&self) -> Vec<String> {
        let current = self.connection.hub.target(self.connection.target.name());
        current
            .map(|target| target.status.finalized.clone())
            .unwrap_or_default()
    }

    /// Also records each resource's state, and the conditions that follow, in the link's status.
    async fn negotiate(&self) -> Result<SyncedResources, ApiError> {
        let (target, link) = (&self.connection.target, self.connection);
        let (hub, member) = tokio::try_join!(link.on_hub.catalog(), link.on_member.catalog())?;
        let find =
            |name| SyncedResource::at_shared_version(hub.resource(name), member.resource(name));
        let down = async |rule: &'a ResourceRule| {
            let mut schema_digest = None;
            let found = find(&rule.resource);
            let result = self.negotiate_down(rule, found, &mut schema_digest).await;
            Negotiated {
                resource: &rule.resource,
                result,
                schema_digest,
            }
        };
        let up = async |rule: &'a UpsyncRule| Negotiated {
            resource: &rule.resource,
            result: self.negotiate_up(rule, find(&rule.resource)).await,
            schema_digest: None,
        };
        let namespaces = apis::namespaces();
        let (namespace_rights, down, up) = tokio::join!(
            require(&link.on_member, "member", &namespaces, MANAGE),
            join_all(target.spec.resources.iter().map(down)),
            join_all(target.spec.upsync.iter().map(up)),
        );

        let rules = down.iter().chain(&up);
        let mut blocked =
            Vec::from_iter(rules.filter_map(|it| Some((it.resource, it.result.as_ref().err()?))));
        if let Err(why) = &namespace_rights {
            blocked.push(("namespaces", why));
        }
        self.set_conditions(&blocked);
        let statuses = |rules: &[Negotiated]| rules.iter().map(Negotiated::status).collect();
        link.status.set_resources(statuses(&down), statuses(&up));

        let synced = |rules: Vec<Negotiated>| rules.into_iter().flat_map(|it| it.result).collect();
        Ok(SyncedResources {
            incomplete: blocked.iter().any(|(_, why)| why.may_clear()),
            down: synced(down),
            up: synced(up),
        })
    }

    fn set_conditions(&self, blocked: &[(&str, &Blocked)]) {
        for (condition, reason) in [
            (ConditionType::SpecValid, ConditionReason::NotAllowed),
            (ConditionType::Authorized, ConditionReason::Forbidden),
            (ConditionType::SchemaInSync, ConditionReason::SchemaMismatch),
        ] {
            let failures = blocked
                .iter()
                .filter(|(_, why)| why.condition() == Some(condition))
                .map(|(resource, why)| format!("{resource}: {why}"))
                .join("; ");
            let state = match failures.is_empty() {
                true => ConditionState::yes(),
                false => ConditionState::no(reason, failures),
            };
            self.connection.status.set(condition, state);
        }
    }

    async fn negotiate_down(
        &self,
        rule: &ResourceRule,
        found: Result<SyncedResource, Blocked>,
        schema_digest: &mut Option<String>,
    ) -> Result<SyncedResource, Blocked> {
        let MemberConnection { hub, on_member, .. } = self.connection;
        self.check_allowed_resources(&rule.resource)?;
        if let Some(importer) = self.importers.get(rule.resource.as_str()) {
            importer.import(schema_digest).await?;
        }
        let mut synced = match found {
            Err(_) if rule.import_crd => {
                return Err(Blocked::Pending(
                    "the hub does not serve the imported CRD yet".into(),
                ));
            }
            found => found?,
        };
        synced.collect_status = rule.collect_status;
        synced.copy_status = rule.copy_status;
        if let Some(why) = kinds::refusal_down(&synced.hub) {
            return Err(Blocked::NotAllowed(format!(
                "it is never sent to a member, because {why}"
            )));
        }
        if rule.copy_status
            && kinds::copied_status_needs_inert_hub(&synced.hub)
            && !hub.options.inert_hub
        {
            return Err(Blocked::NotAllowed(
                "copyStatus on a built-in kind needs --inert-hub, as the hub's controllers would fight it; use collectStatus".into(),
            ));
        }
        let uses_finalizers = self.connection.target.waits_for_copies();
        let hub_verbs = if uses_finalizers {
            READ_AND_PATCH
        } else {
            READ
        };
        require(on_member, "member", &synced.member, MANAGE).await?;
        self.require_on_hub(&synced.hub, hub_verbs).await?;
        if uses_finalizers && !self.finalized().contains(&rule.resource) {
            return Err(Blocked::Pending(
                "`sync hub` has yet to register it for finalizers".into(),
            ));
        }
        Ok(synced)
    }

    async fn negotiate_up(
        &self,
        rule: &UpsyncRule,
        found: Result<SyncedResource, Blocked>,
    ) -> Result<SyncedResource, Blocked> {
        let MemberConnection { hub, on_member, .. } = self.connection;
        self.check_allowed_resources(&rule.resource)?;
        let mut synced = found?;
        synced.labels = rule.label_selector().to_string();
        if let Some(why) = kinds::refusal_up(&synced.member) {
            return Err(Blocked::NotAllowed(format!(
                "it never travels up, because {why}"
            )));
        }
        if kinds::mirror_needs_inert_hub(&synced.hub) && !hub.options.inert_hub {
            return Err(Blocked::NotAllowed(
                "its upsync needs --inert-hub, as the hub's controllers would act on the mirrors"
                    .into(),
            ));
        }
        require(on_member, "member", &synced.member, READ).await?;
        self.require_on_hub(&synced.hub, MANAGE).await?;
        Ok(synced)
    }

    /// An agent's rights on namespaced kinds are granted per Namespace, so a cluster-wide review is skipped.
    /// A refused watch reports a missing right.
    async fn require_on_hub(&self, api: &Api, verbs: &[&'static str]) -> Result<(), Blocked> {
        match self.connection.target.is_push() || !api.namespaced {
            true => require(&self.connection.on_hub, "hub", api, verbs).await,
            false => Ok(()),
        }
    }

    fn check_allowed_resources(&self, resource: &str) -> Result<(), Blocked> {
        if self.connection.hub.options.allows_resource(resource) {
            return Ok(());
        }
        Err(Blocked::Forbidden(
            "the agent's --allow-resource does not name it".into(),
        ))
    }
}

async fn require(
    cluster: &Cluster,
    side: &str,
    api: &Api,
    verbs: &[&'static str],
) -> Result<(), Blocked> {
    let missing = missing_verbs(cluster, None, api, None, verbs).await?;
    if missing.is_empty() {
        return Ok(());
    }
    let verbs = missing.join(", ");
    Err(Blocked::Forbidden(format!(
        "we may not {verbs} it on the {side}; see --print-rbac"
    )))
}
