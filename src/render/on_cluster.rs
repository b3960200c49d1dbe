//! Gives a chart's objects for one set on one cluster. It renders only if the chart's input has changed.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;

use super::{
    Connect, RenderError, Repeatability, Survey,
    differences::Differences,
    error::cluster_error,
    helm::{self, Capabilities, Chart, ClusterView, HelmRelease, HelmRun},
    live_text,
    rendering::{Generator, Rendering},
    take_over::take_over,
};
use crate::{
    bundle::Bundle,
    cluster::{Cluster, Detail, Query},
    history::Chunks,
    inventory::{Owner, Record, RenderStamp, SeenCapabilities},
    object::{HookEvent, Kind, Object, apis, controller_fields::CRD},
    plan::{DesiredBundle, Provenance, teardown},
};

struct Set<'a> {
    cluster: &'a Cluster,
    owner: &'a Owner,
    record: Record,
}

/// A render, and the APIs that it was given.
struct Rendered {
    bundle: Bundle,
    capabilities: Capabilities,
    is_upgrade: bool,
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    Handle::current().block_on(Box::pin(work))
}

/// For a survey, which notes why a chart was rendered offline.
pub fn load_if_reached(
    rendering: &mut Rendering,
    connect: Connect,
    owner: &Owner,
) -> Result<Bundle, RenderError> {
    let (Some(survey), Some(_)) = (rendering.options.survey.clone(), rendering.chart()) else {
        return rendering.offline();
    };
    let why = match connect(owner)
        .ok()
        .map(|it| rendering.options.acting(it))
        .filter(|it| block_on(Survey::reaches(it)))
    {
        None => "no cluster answers".into(),
        Some(cluster) => match load(rendering, &cluster, owner, None) {
            Err(RenderError::Cluster(why)) => why,
            loaded => return loaded,
        },
    };
    survey.0.lock().offline_because = Some(why);
    rendering.offline()
}

pub fn load(
    rendering: &mut Rendering,
    cluster: &Cluster,
    owner: &Owner,
    in_use: Option<&DesiredBundle>,
) -> Result<Bundle, RenderError> {
    let found = block_on(
        cluster
            .as_self()
            .get(&apis::config_maps(), &owner.record_key()),
    );
    let record = found
        .map_err(cluster_error)?
        .map(|it| Record::read(owner, &it));
    let set = Set {
        cluster,
        owner,
        record: record
            .transpose()
            .map_err(cluster_error)?
            .unwrap_or_default(),
    };
    let survey = rendering.options.survey.clone();
    // Until the set has been applied once, Helm may still own the objects, and change them.
    let named = rendering.chart().map(Chart::release);
    let named =
        named.filter(|it| !it.options.is_template_only && set.record.applied_hash.is_none());
    let storage = named.map(|it| {
        it.options
            .storage_namespace
            .clone()
            .unwrap_or(it.namespace.clone())
    });
    let release = match named.zip(storage.as_ref()) {
        Some((it, storage)) => {
            block_on(HelmRelease::find(cluster, &it.name, storage)).map_err(cluster_error)?
        }
        None => None,
    };
    let mut last = None;
    if survey.is_none() {
        last = set.last_render(rendering, in_use, release.is_some())?;
    }
    if last.is_none()
        && survey.is_none()
        && set.record.history.revisions.is_empty()
        && owner.is_member()
    {
        last = set.render_of_predecessor(rendering)?;
    }
    if let Some((kept, stamp)) = last {
        let bundle = rendering.build_with(kept)?;
        if let Some(seen) = set.confirm(rendering, &bundle, &stamp.capabilities)? {
            return Ok(stamped(bundle, seen));
        }
    }
    rendering.prepare()?;
    if let (Generator::Chart(chart), Some(release)) = (&mut rendering.generator, &release) {
        chart.take_build_metadata(release.chart_version());
    }
    let Some(chart) = rendering.chart() else {
        let mut bundle = rendering.render(HelmRun::default())?;
        rendering.check_repeatability(&mut bundle, || rendering.render(HelmRun::default()))?;
        return Ok(bundle);
    };
    let view = set.view(rendering)?;
    let is_upgrade = is_installed(&set.record) || release.is_some();
    let mut rendered = set.render(rendering, chart, &view, is_upgrade)?;
    let is_new_set = set.record.history.revisions.is_empty();
    if !is_upgrade
        && is_new_set
        && set.has_any_object(&view, &rendered.bundle, is_preview(rendering))?
    {
        rendered = match set.render(rendering, chart, &view, true) {
            // What an uninstall has left, such as a claim, may be too little for an upgrade. Helm would install.
            Err(RenderError::Input(_)) => rendered,
            upgrade => upgrade?,
        };
    }
    if let Some(survey) = survey {
        if release.is_some() {
            survey.note_read(&apis::secrets(), storage.as_deref(), None);
        }
        // A chart may refuse to be upgraded before it has been installed.
        if !rendered.is_upgrade
            && let Ok(upgrade) = set.render(rendering, chart, &view, true)
        {
            survey.0.lock().upgrade = upgrade.bundle.objects;
        }
    }
    let run = HelmRun::on(&view, &rendered.capabilities, rendered.is_upgrade);
    let taken = release.map(|it| take_over(rendering, chart, &it, run));
    let mut bundle = match taken.transpose()?.flatten() {
        Some(bundle) => bundle,
        None => {
            let mut bundle = rendered.bundle;
            rendering.check_repeatability(&mut bundle, || rendering.render(run.later()))?;
            bundle
        }
    };
    bundle.source.rendered_after = Some(set.record.history.sequence().0);
    Ok(stamped(
        bundle,
        rendered.capabilities.seen_by(chart.facts()),
    ))
}

/// Of the loads that ask a cluster, only a preview notes what cannot be repeated.
fn is_preview(rendering: &Rendering) -> bool {
    rendering.options.repeatability == Repeatability::Noted
}

fn stamped(mut bundle: Bundle, seen: SeenCapabilities) -> Bundle {
    if let Some(stamp) = &mut bundle.source.render {
        stamp.capabilities = seen;
    }
    bundle
}

/// Whether a revision has got past the hooks before an install, which a corrected chart would still owe.
fn is_installed(record: &Record) -> bool {
    let progress = record.revision.as_ref();
    let owes_install = progress.is_some_and(|it| it.is_due(HookEvent::PreInstall));
    let mut revisions = record.history.revisions.iter();
    !owes_install && (record.applied_hash.is_some() || revisions.any(|it| it.has_started()))
}

type Objects = Vec<Arc<Object>>;

fn of_chart(objects: Objects, stamp: &RenderStamp) -> Objects {
    let objects = objects.into_iter().enumerate();
    let of_chart = objects.filter(|(index, _)| !stamp.others.contains(index));
    of_chart.map(|(_, object)| object).collect()
}

impl Set<'_> {
    /// The chart's objects in the newest revision, or in the one in force, if that was rendered from the same input.
    fn last_render(
        &self,
        rendering: &mut Rendering,
        in_use: Option<&DesiredBundle>,
        is_helms: bool,
    ) -> Result<Option<(Objects, RenderStamp)>, RenderError> {
        let input = rendering.input_digest();
        let history = &self.record.history;
        let mut entries = history
            .revisions
            .last()
            .into_iter()
            .chain(history.on_cluster());
        let recorded =
            entries.find_map(|it| Some((it, it.render.clone().filter(|it| it.input == input)?)));
        let Some((entry, stamp)) = recorded.filter(|_| !is_helms) else {
            // The pod may be about to record its own render.
            let Some((bundle, Provenance::Source(source))) = in_use.map(|it| (it, &it.provenance))
            else {
                return Ok(None);
            };
            let stamp = source.render.clone().filter(|it| it.input == input);
            return Ok(stamp.map(|stamp| (of_chart(bundle.objects.clone(), &stamp), stamp)));
        };
        // The server may have refused an object for what a lookup found then.
        if rendering.options.renders_failed_again && !entry.failures.is_empty() && !entry.was_ready
        {
            rendering.prepare()?;
            if rendering.chart().is_some_and(|it| it.facts().uses_lookup) {
                return Ok(None);
            }
        }
        let is_whole = |objects: &Objects| objects.iter().all(|it| it.has_content());
        let in_use = in_use.filter(|it| it.hash.to_string() == entry.hash && is_whole(&it.objects));
        let (cluster, owner) = (self.cluster, self.owner);
        let objects = match in_use {
            Some(bundle) => Ok(bundle.objects.clone()),
            None => block_on(Chunks { cluster, owner }.load(entry)).map(|it| it.objects),
        };
        // A preview's account may have no right to read Secrets.
        let is_denied = is_preview(rendering) && objects.as_ref().is_err_and(|it| it.is_denied());
        let why = match objects.map(|objects| of_chart(objects, &stamp)) {
            Ok(objects) if is_whole(&objects) => return Ok(Some((objects, stamp))),
            Ok(_) => "the values of a Secret in another Namespace are lost".into(),
            Err(error) if error.is_damage() || !entry.is_stored() || is_denied => error.to_string(),
            Err(error) => return Err(cluster_error(error)),
        };
        match self.recover(rendering, &entry.hash) {
            Ok(Some(objects)) => return Ok(Some((objects, stamp))),
            Err(RenderError::Cluster(_)) if is_denied => {}
            recovered => drop(recovered?),
        }
        let warning = format!(
            "the chart is rendered again, and any random value in it is new, because {why}"
        );
        rendering.input.warnings.push(warning);
        Ok(None)
    }

    /// A set that was renamed, or was the single set under the platform's name, keeps its chart's
    /// passwords. A tenant's set is told nothing of another set.
    fn render_of_predecessor(
        &self,
        rendering: &Rendering,
    ) -> Result<Option<(Objects, RenderStamp)>, RenderError> {
        let (cluster, digests) = (self.cluster, rendering.earlier_digests());
        let own = rendering.options.member.as_ref();
        let account = own.and_then(|it| it.account.as_ref());
        let records = Query::all(
            &apis::config_maps(),
            Some(&self.owner.namespace),
            Detail::Whole,
        );
        let records = block_on(cluster.as_self().list(&records.labelled(Record::SELECTOR)));
        for live in records.map_err(cluster_error)? {
            let owner = Owner::of_record(&live.key);
            let owner = owner.filter(|it| it.platform_name() == self.owner.platform_name());
            let record = owner
                .as_ref()
                .and_then(|it| Record::read(it, &live.value()).ok());
            let Some((owner, record)) = owner.as_ref().zip(record) else {
                continue;
            };
            let theirs = record
                .member
                .as_ref()
                .and_then(|it| it.service_account.as_ref());
            let entry = record.history.on_cluster().filter(|it| it.is_stored());
            let stamp = entry.and_then(|it| it.render.clone());
            let stamp = stamp.filter(|it| digests.contains(&it.input));
            if let Some((entry, stamp)) = entry
                .zip(stamp)
                .filter(|_| account.is_none() || account == theirs)
            {
                let stored = block_on(Chunks { cluster, owner }.load(entry));
                let objects = of_chart(stored.map_err(cluster_error)?.objects, &stamp);
                if objects.iter().all(|it| it.has_content()) {
                    return Ok(Some((objects, stamp)));
                }
            }
        }
        Ok(None)
    }

    /// The chart's objects in a revision that is not stored: a new render, with what is random in it
    /// read from the cluster. They count only if they give that revision's hash.
    fn recover(
        &self,
        rendering: &mut Rendering,
        hash: &str,
    ) -> Result<Option<Objects>, RenderError> {
        rendering.prepare()?;
        let view = self.view(rendering)?;
        for is_upgrade in [true, false] {
            let rendered = match rendering.chart() {
                Some(chart) => self
                    .render(rendering, chart, &view, is_upgrade)
                    .map(|it| it.bundle),
                None => rendering.render(HelmRun::default()),
            };
            let fresh = match rendered {
                Err(RenderError::Input(_)) => continue,
                rendered => rendered?,
            };
            let is_same = |bundle: &Bundle| bundle.hash.to_string() == hash;
            let stamp = fresh.source.render.clone().unwrap_or_default();
            let objects = of_chart(fresh.objects.clone(), &stamp);
            if is_same(&fresh) {
                return Ok(Some(objects));
            }
            let read = live_text::read(&view, &self.owner.namespace, &objects);
            let objects = block_on(read).map_err(cluster_error)?;
            if rendering
                .build_with(objects.clone())
                .is_ok_and(|it| is_same(&it))
            {
                return Ok(Some(objects));
            }
        }
        Ok(None)
    }

    /// What the record should say that `kept` has seen. `None` if the cluster's APIs have changed it.
    fn confirm(
        &self,
        rendering: &mut Rendering,
        kept: &Bundle,
        seen: &SeenCapabilities,
    ) -> Result<Option<SeenCapabilities>, RenderError> {
        if seen.is_empty() {
            return Ok(Some(seen.clone()));
        }
        let view = self.view(rendering)?;
        self.check_discovery(&view, |group| seen.groups.contains(group))?;
        let now = view.capabilities.with(definitions(kept));
        if now.seen_like(seen) == *seen {
            return Ok(Some(seen.clone()));
        }
        rendering.prepare()?;
        let Some(chart) = rendering.chart() else {
            return Ok(None);
        };
        // The stored objects may be of an install, and of other lookups. So both sides are rendered now.
        let (then, is_upgrade) = (now.as_seen(seen), is_installed(&self.record));
        let run = HelmRun::on(&view, &then, is_upgrade);
        let before = match rendering.render(run) {
            Err(RenderError::Input(_)) => return Ok(None),
            rendered => rendered?,
        };
        let after = self.render(rendering, chart, &view, is_upgrade)?;
        let mut changes = Differences::between(&before, &after.bundle);
        if !changes.is_empty() {
            changes = changes.beyond(&Differences::between(
                &before,
                &rendering.render(run.later())?,
            ));
        }
        // A new CRD that changes nothing must not write the record either.
        let seen_now = after.capabilities.seen_like(seen);
        let seen = if seen_now.version == seen.version {
            seen
        } else {
            &seen_now
        };
        Ok(changes.is_empty().then(|| seen.clone()))
    }

    fn view(&self, rendering: &Rendering) -> Result<ClusterView, RenderError> {
        let mut view = block_on(ClusterView::read(self.cluster)).map_err(cluster_error)?;
        view.capabilities = view
            .capabilities
            .with(rendering.options.others_definitions());
        Ok(view)
    }

    /// The chart sees the APIs of the bundle's own CRDs too.
    fn render(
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
        // A chart may have a CRD only while its API is missing. That must not take our own CRD away.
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

    /// The APIs of a group that does not answer are unknown, and a chart would take them for absent.
    /// The set's own API server is an exception, since the chart may hold its cure.
    fn check_discovery(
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

    /// Of the set's objects of a kind without a Namespace.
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

    /// By the rule with which a pass chooses between the hooks of an install and of an upgrade.
    fn has_any_object(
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

fn definitions(bundle: &Bundle) -> impl Iterator<Item = serde_json::Value> {
    let objects = bundle.objects.iter();
    objects
        .filter(|it| it.key.kind_str() == CRD)
        .map(|it| it.value())
}
