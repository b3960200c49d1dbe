//! One run of `helm template`: what Helm is told about the cluster, and its command line.

use std::{
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use serde_json::Value;

use super::{
    capabilities::{Capabilities, ClusterView},
    release_settings::ReleaseSettings,
};
use crate::{
    object::json,
    program::{Program, ProgramError},
    render::RenderOptions,
};

/// What one run of Helm is told. By default it is that of plain `helm template`.
#[derive(Clone, Copy, Default)]
pub struct HelmRun<'a> {
    pub(super) cluster: Option<&'a ClusterView>,
    pub(super) capabilities: Option<&'a Capabilities>,
    is_upgrade: bool,
    is_later: bool,
}

impl<'a> HelmRun<'a> {
    pub fn on(view: &'a ClusterView, capabilities: &'a Capabilities, is_upgrade: bool) -> Self {
        Self {
            cluster: Some(view),
            capabilities: Some(capabilities),
            is_upgrade,
            is_later: false,
        }
    }

    pub fn of_install(self) -> Self {
        Self {
            is_upgrade: false,
            ..self
        }
    }

    /// The same run with another time and date, which shows the fields that depend on the clock.
    pub fn later(self) -> Self {
        Self {
            is_later: true,
            ..self
        }
    }

    /// The same run without an API server, so `lookup` finds nothing.
    pub(super) fn without_server(self) -> Self {
        Self {
            cluster: None,
            ..self
        }
    }

    /// Renders the chart in `folder`. `proxy` is the URL of the API server that Helm talks to.
    pub(super) fn execute(
        self,
        folder: &Path,
        release: &ReleaseSettings,
        values: &Value,
        reads_clock: bool,
        proxy: Option<&str>,
        options: &RenderOptions,
    ) -> Result<Vec<u8>, ProgramError> {
        let ReleaseSettings {
            name,
            namespace,
            options: own,
            ..
        } = release;
        let mut helm = Program::isolated("helm", folder, options.timeout())?;
        helm.args([
            "template",
            name,
            "./files",
            "--namespace",
            namespace,
            "--include-crds",
            "--values=-",
        ]);
        helm.input(json::escape_for_yaml(values.to_string()).into())
            .env("TZ", "UTC");
        helm.args((self.is_upgrade && !own.is_template_only).then_some("--is-upgrade"));
        helm.args(own.skips_schema.then_some("--skip-schema-validation"));
        // Helm 3 uses these flags even when it has a server.
        let (version, apis) = match self.capabilities {
            Some(capabilities) => (Some(&capabilities.version), capabilities.api_versions()),
            None => (options.kube_version.as_ref(), options.api_versions.clone()),
        };
        let version = own.kube_version.as_ref().or(version);
        let apis = if own.api_versions.is_empty() {
            &apis
        } else {
            &own.api_versions
        };
        helm.args(version.map(|it| format!("--kube-version={it}")));
        helm.args(apis.iter().map(|it| format!("--api-versions={it}")));
        if let Some(url) = proxy {
            helm.args([
                "--dry-run=server",
                "--take-ownership",
                "--disable-openapi-validation",
            ]);
            helm.env("HELM_KUBEAPISERVER", url).env("HELM_QPS", "1000");
            // Writing a file for each API group would take longer than the render.
            helm.env("KUBECACHEDIR", "/dev/null");
        }
        if self.is_later && reads_clock {
            thread::sleep(Duration::from_secs(1));
            helm.env("TZ", zone_with_another_date());
        }
        helm.run()
    }
}

/// A time zone in which the date is not UTC's right now, so a chart that prints only the date renders differently.
fn zone_with_another_date() -> &'static str {
    let seconds = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    match seconds / 3600 % 24 {
        ..11 => "Etc/GMT+12",
        _ => "Etc/GMT-14",
    }
}
