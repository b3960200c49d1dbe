//! Reuses a chart's objects from a stored revision while its input is the same. A new render would
//! replace the values that the chart makes at random, such as passwords.

use std::sync::Arc;

use super::{
    RenderError,
    differences::Differences,
    error::cluster_error,
    helm::HelmRun,
    live_set::{LiveSet, block_on},
    live_text,
    rendering::Rendering,
};
use crate::{
    bundle::Bundle,
    cluster::{Detail, Query},
    history::Chunks,
    inventory::{Owner, Record, RenderStamp, SeenCapabilities},
    object::{Object, apis, controller_fields::CRD},
    plan::{DesiredBundle, Provenance},
};

type Objects = Vec<Arc<Object>>;

fn of_chart(objects: Objects, stamp: &RenderStamp) -> Objects {
    let objects = objects.into_iter().enumerate();
    let of_chart = objects.filter(|(index, _)| !stamp.others.contains(index));
    of_chart.map(|(_, object)| object).collect()
}

impl LiveSet<'_> {
    /// A bundle with the chart's objects from an earlier render, and the capabilities to record for it.
    /// `None` if the chart has to be rendered.
    pub fn reuse_render(
        &self,
        rendering: &mut Rendering,
        in_use: Option<&DesiredBundle>,
        has_helm_release: bool,
    ) -> Result<Option<(Bundle, SeenCapabilities)>, RenderError> {
        let mut last = self.last_render(rendering, in_use, has_helm_release)?;
        if last.is_none() && self.record.history.revisions.is_empty() && self.owner.is_member() {
            last = self.render_of_predecessor(rendering)?;
        }
        let Some((kept, stamp)) = last else {
            return Ok(None);
        };
        let bundle = rendering.build_with(kept)?;
        let seen = self.confirm(rendering, &bundle, &stamp.capabilities)?;
        Ok(seen.map(|seen| (bundle, seen)))
    }

    /// The chart's objects in the newest revision, or in the one in force, if that was rendered from the same input.
    fn last_render(
        &self,
        rendering: &mut Rendering,
        in_use: Option<&DesiredBundle>,
        has_helm_release: bool,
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
        let Some((entry, stamp)) = recorded.filter(|_| !has_helm_release) else {
            // The running pod may hold a render of this input that it has not recorded yet.
            let Some((bundle, Provenance::Source(source))) = in_use.map(|it| (it, &it.provenance))
            else {
                return Ok(None);
            };
            let stamp = source.render.clone().filter(|it| it.input == input);
            return Ok(stamp.map(|stamp| (of_chart(bundle.objects.clone(), &stamp), stamp)));
        };
        // A failed revision may be due to what `lookup` found at the time, so such a chart is rendered again.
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
        let is_denied = rendering.is_preview() && objects.as_ref().is_err_and(|it| it.is_denied());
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

    /// The stored render of another set of this platform with the same input. So a set keeps its chart's passwords
    /// when it is renamed, or when a single set becomes a platform. A tenant gets only a render of its own
    /// ServiceAccount.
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

    /// Checks that the cluster's APIs still give the objects in `kept`, and returns the capabilities to record.
    /// `None` if the chart now renders differently.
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
        // The stored objects may differ for other reasons, such as `lookup`. So render with the old and the new APIs,
        // and compare those.
        let (then, is_upgrade) = (now.as_seen(seen), self.is_installed());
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
        // Keep the recorded APIs unless the version has changed, so that an unrelated new CRD causes no write of the
        // record.
        let seen_now = after.capabilities.seen_like(seen);
        let seen = if seen_now.version == seen.version {
            seen
        } else {
            &seen_now
        };
        Ok(changes.is_empty().then(|| seen.clone()))
    }
}

fn definitions(bundle: &Bundle) -> impl Iterator<Item = serde_json::Value> {
    let objects = bundle.objects.iter();
    objects
        .filter(|it| it.key.kind_str() == CRD)
        .map(|it| it.value())
}
