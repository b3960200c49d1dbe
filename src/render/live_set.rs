//! A set as the cluster has it, and renders of its chart against that cluster.

use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;

use super::{
    RenderError,
    error::cluster_error,
    helm::{self, Capabilities, Chart, ClusterView, HelmRun},
    rendering::Rendering,
};
use crate::{
    bundle::Bundle,
    cluster::{Cluster, Detail, Query},
    inventory::{Owner, Record},
    object::{HookEvent, Kind, apis, controller_fields::CRD},
    plan::teardown,
};

pub struct LiveSet<'a> {
    pub cluster: &'a Cluster,
    pub owner: &'a Owner,
    pub record: Record,
}

/// A render, and the APIs that it was given.
pub struct Rendered {
    pub bundle: Bundle,
    pub capabilities: Capabilities,
    pub is_upgrade: bool,
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    Handle::current().block_on(Box::pin(work))
}

impl<'a> LiveSet<'a> {
    /// A set that has no record yet gets an empty one.
    pub fn read(cluster: &'a Cluster, owner: &'a Owner) -> Result<Self, RenderError> {
        let found = block_on(
            cluster
                .as_self()
                .get(&apis::config_maps(), &owner.record_key()),
        );
        let record = found
            .map_err(cluster_error)?
            .map(|it| Record::read(owner, &it));
        Ok(Self {
            cluster,
            owner,
            record: record
                .transpose()
                .map_err(cluster_error)?
                .unwrap_or_default(),
        })
    }

    /// Whether the next render is an upgrade. It is still an install while the pre-install hooks have not passed,
    /// since a corrected chart has to run them.
    pub fn is_installed(&self) -> bool {
        let record = &self.record;
        let progress = record.revision.as_ref();
        let owes_install = progress.is_some_and(|it| it.is_due(HookEvent::PreInstall));
        let mut revisions = record.history.revisions.iter();
        !owes_install && (record.applied_hash.is_some() || revisions.any(|it| it.has_started()))
    }

    pub fn view(&self, rendering: &Rendering) -> Result<ClusterView, RenderError> {
        let mut view = block_on(ClusterView::read(self.cluster)).map_err(cluster_error)?;
        view.capabilities = view
            .capabilities
            .with(rendering.options.others_definitions());
        Ok(view)
    }

    /// Renders the chart with the cluster's APIs and those of the bundle's own CRDs.
    pub fn render(
        &self,
        rendering: &Rendering,
        chart: &Chart,
        view: &ClusterView,
        is_upgrade: bool,
    ) -> Result<Rendered, RenderError> {
        self.check_discovery(view, |_| chart.facts().asks_for_apis())?;
        let render = |capabilities: Capabilities| {
            let bundle = rendering.render(HelmRun::on(view, &capabilities, is_upgrade))?;
            Ok::<_, RenderError>(Rendered {
                bundle,
                capabilities,
                is_upgrade,
            })
        };
        let mut own = helm::definitions_in(&rendering.input.files);
        // Some charts render a CRD only while its API is missing. Hide the set's own CRDs from them, or the CRD would
        // be pruned.
        let mut ours = Vec::new();
        if chart.facts().has_crds {
            ours = self.own_names(view, CRD)?;
            let of_others = view.capabilities.without(&ours).with(own.iter().cloned());
            own.extend(chart.definitions(view, &of_others, is_upgrade, rendering.options));
        }
        let rendered = render(view.capabilities.with(own.iter().cloned()))?;
        let has = |name: &serde_json::Value| {
            let mut objects = rendered.bundle.objects.iter();
            objects.any(|it| it.key.kind_str() == CRD && name == it.key.name())
        };
        let (dropped, kept): (Vec<_>, Vec<_>) = own
            .into_iter()
            .partition(|it| !has(&it["metadata"]["name"]));
        if dropped.is_empty() {
            return Ok(rendered);
        }
        ours.retain(|name| dropped.iter().any(|it| it["metadata"]["name"] == *name));
        render(view.capabilities.without(&ours).with(kept))
    }

    /// Fails if an API group that `matters` is unavailable, since a chart would take its APIs for absent. A group of
    /// the set's own APIService is exempt, since the chart may hold the repair.
    pub fn check_discovery(
        &self,
        view: &ClusterView,
        matters: impl Fn(&str) -> bool,
    ) -> Result<(), RenderError> {
        let mut down = Vec::from_iter(view.catalog.down().iter().filter(|it| matters(it)));
        if !down.is_empty() {
            let ours = self.own_names(view, "APIService.apiregistration.k8s.io")?;
            let groups = Vec::from_iter(ours.iter().filter_map(|it| Some(it.split_once('.')?.1)));
            down.retain(|group| !groups.contains(&group.as_str()));
        }
        down.first().map_or(Ok(()), |group| {
            Err(cluster_error(format!(
                "discovery is incomplete, because the API {group} is unavailable; repair or delete its APIService"
            )))
        })
    }

    /// The names of the set's live objects of a cluster-scoped kind.
    fn own_names(&self, view: &ClusterView, kind: &str) -> Result<Vec<String>, RenderError> {
        let kind = Kind::from(kind);
        let api = view.catalog.preferred(&kind);
        let Some(api) = api.filter(|_| self.record.kinds.contains(&kind)) else {
            return Ok(Vec::new());
        };
        let query = Query::all(api, None, Detail::Metadata).labelled(self.owner.selector());
        let found = block_on(self.cluster.list(&query)).map_err(cluster_error)?;
        Ok(found.iter().map(|it| it.key.name().into()).collect())
    }

    /// Whether any of the bundle's objects exists already. A pass uses the same rule to choose between install and
    /// upgrade hooks.
    pub fn has_any_object(
        &self,
        view: &ClusterView,
        bundle: &Bundle,
        skips_denied: bool,
    ) -> Result<bool, RenderError> {
        let ordinary = bundle
            .objects
            .iter()
            .filter(|it| it.directives.hook.is_none());
        let candidates = Vec::from_iter(ordinary.filter_map(|object| {
            let api = view.catalog.preferred(&object.key.kind())?;
            let namespace = object.key.namespace().unwrap_or(&self.owner.namespace);
            let key = object.key.in_namespace(api.namespaced.then_some(namespace));
            (!teardown::is_pruned_last(&key) && !key.is_cluster_made()).then_some((api, key))
        }));
        let reads =
            stream::iter(&candidates).map(|(api, key)| self.cluster.get_leniently(api, key));
        let reads = reads.buffer_unordered(self.cluster.concurrency());
        let reads = reads.map(|read| match read {
            Err(error) if skips_denied && error.is_rbac_denial() => Ok(None),
            read => read,
        });
        block_on(reads.try_any(async |found| found.is_some())).map_err(cluster_error)
    }
}
