//! Chooses where a chart's objects come from for one set on one cluster: a stored render, Helm's own
//! release, or a new render.

use super::{
    Connect, RenderError, Survey,
    helm::HelmRun,
    live_set::{LiveSet, block_on},
    rendering::{Generator, Rendering},
    take_over::{find_release, take_over},
};
use crate::{
    bundle::Bundle,
    cluster::Cluster,
    inventory::{Owner, SeenCapabilities},
    object::apis,
    plan::DesiredBundle,
};

/// Loads for a [`Survey`]. If the cluster cannot be read, the chart is rendered offline and the survey notes why.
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
    let set = LiveSet::read(cluster, owner)?;
    let survey = rendering.options.survey.clone();
    let release = find_release(rendering, &set)?;
    if survey.is_none()
        && let Some((bundle, seen)) = set.reuse_render(rendering, in_use, release.is_some())?
    {
        return Ok(stamped(bundle, seen));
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
    let is_upgrade = set.is_installed() || release.is_some();
    let mut rendered = set.render(rendering, chart, &view, is_upgrade)?;
    let is_new_set = set.record.history.revisions.is_empty();
    if !is_upgrade
        && is_new_set
        && set.has_any_object(&view, &rendered.bundle, rendering.is_preview())?
    {
        rendered = match set.render(rendering, chart, &view, true) {
            // The objects may be leftovers of an uninstall, such as a claim, with which the chart refuses an upgrade.
            // Helm would install.
            Err(RenderError::Input(_)) => rendered,
            upgrade => upgrade?,
        };
    }
    if let Some(survey) = survey {
        if release.is_some() {
            let storage = chart.release().storage_namespace();
            survey.note_read(&apis::secrets(), Some(storage), None);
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

fn stamped(mut bundle: Bundle, seen: SeenCapabilities) -> Bundle {
    if let Some(stamp) = &mut bundle.source.render {
        stamp.capabilities = seen;
    }
    bundle
}
