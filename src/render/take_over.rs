//! Takes a chart's objects from the release that Helm has stored.

use super::{
    RenderError,
    differences::Differences,
    helm::{self, Chart, HelmRelease, HelmRun},
    rendering::Rendering,
};
use crate::bundle::Bundle;

/// The objects that Helm has applied, if it rendered them from this chart and these values. A new
/// render would replace what the chart makes at random, and so restart its pods.
pub fn take_over(
    rendering: &Rendering,
    chart: &Chart,
    release: &HelmRelease,
    run: HelmRun,
) -> Result<Option<Bundle>, RenderError> {
    // What Helm stored has been through any post-renderer, whose edits the translations would repeat.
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
