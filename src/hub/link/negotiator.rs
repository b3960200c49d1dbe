//! Works out which of a target's resources can flow: served on both sides, allowed, and authorized.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use futures::future::{join_all, try_join_all};
use tokio::sync::mpsc::unbounded_channel;

use super::{Clusters, Link};
use crate::{
    cluster::{ApiError, Cause, Cluster, Query, Reflector},
    hub::{
        api::{
            ConditionState, ConditionType, DeletionPolicy, ResourceRule, ResourceState,
            ResourceStatus, SyncTarget, UpsyncRule,
        },
        definitions, namespaces,
        rules::{
            self,
            rights::READ,
            schema::{self, Import, ImportAction},
        },
    },
    object::{Api, Catalog, Key, selector},
    plan::rbac::MANAGE,
};

/// One resource that flows, at a version that both sides serve.
#[derive(Clone, Debug, PartialEq)]
pub struct SyncedResource {
    pub hub: Arc<Api>,
    pub member: Arc<Api>,
    pub collect_status: bool,
    pub copy_status: bool,
    /// Going up, the label selector.
    pub labels: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyncedResources {
    pub down: Vec<SyncedResource>,
    pub up: Vec<SyncedResource>,
    /// Whether anything is missing that may come by itself.
    pub incomplete: bool,
}

/// Why a resource does not flow.
struct Blocked {
    state: ResourceState,
    /// The condition that it makes false, if any.
    check: Option<ConditionType>,
    message: String,
}

fn block<T>(
    state: ResourceState,
    check: Option<ConditionType>,
    message: impl ToString,
) -> Result<T, Blocked> {
    Err(Blocked {
        state,
        check,
        message: message.to_string(),
    })
}

impl From<ApiError> for Blocked {
    fn from(error: ApiError) -> Self {
        let (state, check) = match error.cause {
            Cause::Forbidden => (ResourceState::Forbidden, Some(ConditionType::Authorized)),
            Cause::Invalid | Cause::Rejected => (
                ResourceState::SchemaConflict,
                Some(ConditionType::SchemaInSync),
            ),
            _ => (ResourceState::Pending, None),
        };
        Self {
            state,
            check,
            message: error.message,
        }
    }
}

pub struct Negotiator<'a> {
    link: &'a Link,
    clusters: &'a Clusters,
    /// For each imported resource, its CRD on the member and on the hub.
    imports: BTreeMap<&'a str, [Arc<Reflector>; 2]>,
    /// As they were when the routes were last resolved.
    last_inputs: RefCell<Option<Vec<String>>>,
}

impl<'a> Negotiator<'a> {
    pub fn new(link: &'a Link, clusters: &'a Clusters) -> Self {
        // Their changes are found by polling `inputs`.
        let (ignored, _) = unbounded_channel();
        let watch = |rule: &'a ResourceRule| {
            let query = Query::one(
                &definitions(),
                &Key::new(&definitions().kind, None, &rule.resource),
            );
            let on_member = Arc::new(Reflector::start(
                &clusters.member,
                query.clone(),
                Some(ignored.clone()),
            ));
            (
                rule.resource.as_str(),
                [on_member, link.hub.watches.join(query, &ignored)],
            )
        };
        Self {
            link,
            clusters,
            last_inputs: RefCell::default(),
            imports: link
                .target
                .spec
                .resources
                .iter()
                .filter(|rule| rule.import_crd)
                .map(watch)
                .collect(),
        }
    }

    pub fn has_new_inputs(&self) -> bool {
        *self.last_inputs.borrow() != Some(self.inputs())
    }

    /// All that bears on the routes and that can be had without a request.
    fn inputs(&self) -> Vec<String> {
        let mut inputs = self
            .link
            .hub
            .target(self.link.target.name())
            .map(|target| target.status.finalized.clone())
            .unwrap_or_default();
        for (resource, reflectors) in &self.imports {
            inputs.extend(reflectors.iter().map(|reflector| {
                format!(
                    "{} {:?}",
                    reflector.check().is_ok(),
                    reflector.all().first().map(|live| &live.resource_version)
                )
            }));
            inputs.extend(self.peers(resource).iter().map(|peer| {
                schema::reported_digest(peer, resource)
                    .unwrap_or_default()
                    .to_owned()
            }));
        }
        inputs
    }

    /// Also puts each resource's state, and the conditions that follow from them, on the board.
    pub async fn resolve(&self) -> Result<SyncedResources, ApiError> {
        let (spec, link_status) = (&self.link.target.spec, &self.link.status);
        self.last_inputs.replace(Some(self.inputs()));
        let catalogs =
            tokio::try_join!(self.clusters.hub.catalog(), self.clusters.member.catalog())?;
        let (mut resources, mut complaints) =
            (SyncedResources::default(), BTreeMap::<_, Vec<_>>::new());
        let mut judge = |resource: &str,
                         result: Result<SyncedResource, Blocked>,
                         into: &mut Vec<SyncedResource>| {
            let mut status = ResourceStatus {
                resource: resource.into(),
                state: ResourceState::Syncing,
                message: None,
                schema_digest: None,
            };
            match result {
                Ok(synced) => into.push(synced),
                Err(Blocked {
                    state,
                    check,
                    message,
                }) => {
                    complaints
                        .entry(check)
                        .or_default()
                        .push(format!("{resource}: {message}"));
                    (status.state, status.message) = (state, Some(message));
                }
            }
            status
        };
        let negotiate_down = async |rule: &ResourceRule| {
            let mut digest = None;
            (
                self.negotiate_down(rule, &catalogs, &mut digest).await,
                digest,
            )
        };
        let namespaces = namespaces();
        let (has_namespaces, results_down, results_up) = tokio::join!(
            require(&self.clusters.member, "member", &namespaces, MANAGE),
            join_all(spec.resources.iter().map(negotiate_down)),
            join_all(
                spec.upsync
                    .iter()
                    .map(|rule| self.negotiate_up(rule, &catalogs))
            ),
        );
        let (mut down, mut up) = (Vec::new(), Vec::new());
        for (rule, (synced, digest)) in spec.resources.iter().zip(results_down) {
            down.push(ResourceStatus {
                schema_digest: digest,
                ..judge(&rule.resource, synced, &mut resources.down)
            });
        }
        for (rule, synced) in spec.upsync.iter().zip(results_up) {
            up.push(judge(&rule.resource, synced, &mut resources.up));
        }
        if let Err(Blocked { check, message, .. }) = has_namespaces {
            complaints
                .entry(check)
                .or_default()
                .push(format!("namespaces: {message}"));
        }

        resources.incomplete = complaints
            .keys()
            .any(|check| *check != Some(ConditionType::SpecValid));
        for (check, reason) in [
            (ConditionType::SpecValid, "NotAllowed"),
            (ConditionType::Authorized, "Forbidden"),
            (ConditionType::SchemaInSync, "SchemaMismatch"),
        ] {
            link_status.set(
                check,
                ConditionState::unless(
                    reason,
                    &complaints.remove(&Some(check)).unwrap_or_default(),
                ),
            );
        }
        link_status.set_resources(down, up);
        Ok(resources)
    }

    async fn negotiate_down(
        &self,
        rule: &ResourceRule,
        catalogs: &(Catalog, Catalog),
        digest: &mut Option<String>,
    ) -> Result<SyncedResource, Blocked> {
        let (hub, target) = (&self.link.hub, &self.link.target);
        self.check_ceiling(&rule.resource)?;
        if let Some(reflectors) = self.imports.get(rule.resource.as_str()) {
            self.import(&rule.resource, reflectors, digest).await?;
        }
        let mut synced = match pair(&rule.resource, catalogs) {
            Err(_) if rule.import_crd => {
                return block(
                    ResourceState::Pending,
                    None,
                    "the hub does not serve the imported CRD yet",
                );
            }
            paired => paired?,
        };
        (synced.collect_status, synced.copy_status) = (rule.collect_status, rule.copy_status);
        if let Some(why) = rules::refusal_down(&synced.hub) {
            return not_allowed(format!("it is never sent to a member, because {why}"));
        }
        if rule.copy_status
            && rules::copied_status_needs_inert_hub(&synced.hub)
            && !hub.options.inert_hub
        {
            return not_allowed(
                "copyStatus on a built-in kind needs --inert-hub, as the hub's controllers would fight it; use collectStatus",
            );
        }
        let waits = target.deletion_policy() == DeletionPolicy::Wait;
        require(&self.clusters.member, "member", &synced.member, MANAGE).await?;
        require(
            &self.clusters.hub,
            "hub",
            &synced.hub,
            if waits {
                &["get", "list", "watch", "patch"]
            } else {
                READ
            },
        )
        .await?;
        if waits
            && hub
                .target(target.name())
                .is_none_or(|target| !target.status.finalized.contains(&rule.resource))
        {
            return block(
                ResourceState::Pending,
                None,
                "`sync hub` has yet to register it for finalizers",
            );
        }
        Ok(synced)
    }

    async fn negotiate_up(
        &self,
        rule: &UpsyncRule,
        catalogs: &(Catalog, Catalog),
    ) -> Result<SyncedResource, Blocked> {
        self.check_ceiling(&rule.resource)?;
        let mut synced = pair(&rule.resource, catalogs)?;
        synced.labels = rule
            .selector
            .as_ref()
            .and_then(|found| selector::parse(found).ok())
            .unwrap_or_default()
            .to_string();
        if let Some(why) = rules::refusal_up(&synced.member) {
            return not_allowed(format!("it never travels up, because {why}"));
        }
        if rules::mirror_needs_inert_hub(&synced.hub) && !self.link.hub.options.inert_hub {
            return not_allowed(
                "its upsync needs --inert-hub, as the hub's controllers would act on the mirrors",
            );
        }
        require(&self.clusters.member, "member", &synced.member, READ).await?;
        require(&self.clusters.hub, "hub", &synced.hub, MANAGE).await?;
        Ok(synced)
    }

    fn check_ceiling(&self, resource: &str) -> Result<(), Blocked> {
        let allowed = &self.link.hub.options.allowed_resources;
        match allowed.is_empty() || allowed.iter().any(|name| name == resource) {
            true => Ok(()),
            false => block(
                ResourceState::Forbidden,
                Some(ConditionType::Authorized),
                "the agent's --allow-resource does not name it",
            ),
        }
    }

    async fn import(
        &self,
        resource: &str,
        [on_member, on_hub]: &[Arc<Reflector>; 2],
        digest: &mut Option<String>,
    ) -> Result<(), Blocked> {
        let conflict = |why: String| {
            block(
                ResourceState::SchemaConflict,
                Some(ConditionType::SchemaInSync),
                why,
            )
        };
        tokio::join!(on_member.started(), on_hub.started());
        on_member.check().and(on_hub.check())?;
        let Some(definition) = on_member.all().pop() else {
            return block(
                ResourceState::NotServed,
                Some(ConditionType::SchemaInSync),
                "the member has no CRD of that name",
            );
        };
        let mut import = match Import::new(self.link.target.name(), &definition.value()) {
            Ok(import) => import,
            Err(why) => return conflict(why),
        };
        *digest = Some(import.digest.clone());
        let existing = on_hub.all().pop();
        match import.decide(existing.as_deref(), &self.peers(resource)) {
            ImportAction::InSync => Ok(()),
            ImportAction::Conflict(why) => conflict(why),
            ImportAction::Write => {
                import.body["metadata"]["resourceVersion"] = existing
                    .as_ref()
                    .map_or(Cluster::IF_ABSENT, |live| &live.resource_version)
                    .into();
                self.clusters
                    .hub
                    .apply(&definitions(), &definition.key, &import.body)
                    .await?;
                tracing::info!(object = %definition.key, "imported");
                Ok(())
            }
        }
    }

    fn peers(&self, resource: &str) -> Vec<Arc<SyncTarget>> {
        let imports_it = |peer: &Arc<SyncTarget>| {
            peer.uid != self.link.target.uid
                && peer.rule(resource).is_some_and(|rule| rule.import_crd)
        };
        self.link
            .hub
            .targets()
            .into_iter()
            .filter(imports_it)
            .collect()
    }
}

fn not_allowed<T>(message: impl ToString) -> Result<T, Blocked> {
    block(
        ResourceState::Forbidden,
        Some(ConditionType::SpecValid),
        message,
    )
}

fn pair(resource: &str, (hub, member): &(Catalog, Catalog)) -> Result<SyncedResource, Blocked> {
    let (on_hub, on_member) = (hub.resource(resource), member.resource(resource));
    let same = |a: &Api, b: &Api| {
        (&a.kind, &a.version, a.namespaced) == (&b.kind, &b.version, b.namespaced)
    };
    let shared = on_hub.iter().find_map(|hub| {
        Some((
            hub.clone(),
            on_member.iter().find(|member| same(hub, member))?.clone(),
        ))
    });
    let why = match shared {
        Some((hub, member)) => {
            return Ok(SyncedResource {
                hub,
                member,
                collect_status: false,
                copy_status: false,
                labels: String::new(),
            });
        }
        None if on_hub.is_empty() => {
            "the hub does not serve it; name it as plural.group, such as deployments.apps"
        }
        None if on_member.is_empty() => "the member does not serve it",
        None => "the hub and the member serve no version of it in common",
    };
    block(
        ResourceState::NotServed,
        Some(ConditionType::SchemaInSync),
        why,
    )
}

async fn require(
    cluster: &Cluster,
    side: &str,
    api: &Api,
    verbs: &[&'static str],
) -> Result<(), Blocked> {
    match missing_verbs(cluster, api, (None, None), verbs).await?[..] {
        [] => Ok(()),
        ref verbs => block(
            ResourceState::Forbidden,
            Some(ConditionType::Authorized),
            format!(
                "we may not {} it on the {side}; see --print-rbac",
                verbs.join(", ")
            ),
        ),
    }
}

/// The verbs that we may not use on this resource: throughout the cluster, unless a Namespace or name narrows it.
pub async fn missing_verbs(
    cluster: &Cluster,
    api: &Api,
    (namespace, name): (Option<&str>, Option<&str>),
    verbs: &[&'static str],
) -> Result<Vec<&'static str>, ApiError> {
    let ask = async |verb: &&'static str| {
        let allowed = cluster.can_i(verb, api, namespace, name).await?;
        Ok::<_, ApiError>((!allowed).then_some(*verb))
    };
    Ok(try_join_all(verbs.iter().map(ask))
        .await?
        .into_iter()
        .flatten()
        .collect())
}
