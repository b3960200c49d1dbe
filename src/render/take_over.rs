//! Takes a chart's objects from the release that Helm has stored.

use super::{
    RenderError,
    differences::Differences,
    error::cluster_error,
    helm::{self, Chart, HelmRun, StoredRelease},
    live_set::{LiveSet, block_on},
    rendering::Rendering,
};
use crate::bundle::Bundle;

/// The deployed Helm release of the chart's name. It is looked for only until the set has been applied
/// once, since until then Helm may still own the objects, and change them.
pub fn find_release(
    rendering: &Rendering,
    set: &LiveSet,
) -> Result<Option<StoredRelease>, RenderError> {
    match rendering.chart().map(Chart::release) {
        Some(it) if !it.options.is_template_only && set.record.applied_hash.is_none() => block_on(
            StoredRelease::find(set.cluster, &it.name, it.storage_namespace()),
        )
        .map_err(cluster_error),
        _ => Ok(None),
    }
}

/// The objects that Helm has applied, if it rendered them from this chart and these values. A new
/// render would replace what the chart makes at random, and so restart its pods.
pub fn take_over(
    rendering: &Rendering,
    chart: &Chart,
    release: &StoredRelease,
    run: HelmRun,
) -> Result<Option<Bundle>, RenderError> {
    // Helm stores the output of its post-renderer, and translations would make the same edits a second time.
    if !rendering.edits["translations"].is_null() || !release.is_of(chart) {
        return Ok(None);
    }
    let mut files = chart.split(&release.manifests());
    if chart.facts().has_crds {
        files.extend(
            rendering
                .run(run)?
                .into_iter()
                .filter(helm::is_from_crds_folder),
        );
    }
    let Ok(stored) = rendering.build(files) else {
        return Ok(None);
    };
    // A release holds neither its subcharts nor its post-renderer, so only the output can show that they are the same.
    if chart.facts().has_subcharts || rendering.post_render.is_some() {
        let run = if release.is_install() {
            run.of_install()
        } else {
            run
        };
        let fresh = match rendering.render(run) {
            Err(RenderError::Input(_)) => return Ok(None),
            rendered => rendered?,
        };
        let unstable = Differences::between(&fresh, &rendering.render(run.later())?);
        let changes = Differences::between(&fresh, &stored).beyond(&unstable);
        return Ok(changes.are_in_checksums().then_some(stored));
    }
    Ok(Some(stored))
}
