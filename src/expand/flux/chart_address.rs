//! A chart in a HelmRepository or an OCIRepository.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    context::Context,
    fields::{LocalReference, Spec, unsupported},
    source::{OciRef, OciRepository, login, referred},
};
use crate::{
    object::{Digest, Key},
    source::{Login, address::without_login},
};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

/// Where Helm pulls a chart from.
#[derive(Clone, Serialize)]
pub struct ChartAddress {
    pub url: String,
    pub name: Option<String>,
    pub version: Option<String>,
    pub login: Login,
    pub is_suspended: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct HelmRepository {
    url: String,
    secret_ref: Option<LocalReference>,
    cert_secret_ref: Option<LocalReference>,
    insecure: bool,
    suspend: bool,
}

impl Spec for HelmRepository {
    const VERSIONS: &[&str] = &["v1", "v1beta2", "v1beta1"];
    const WITHOUT_EFFECT: &str =
        "interval timeout provider type passCredentials accessFrom.namespaceSelectors.matchLabels";
}

impl ChartAddress {
    pub fn of_oci_repository(context: &Context, field: &str, key: &Key) -> Result<Self, String> {
        referred(context, field, key, |manifest| {
            let spec = OciRepository::read(manifest)?;
            spec.check_layer(CHART_LAYER)?;
            let (url, tag) = (spec.url.trim_end_matches('/'), spec.tag());
            let is_version = tag
                .trim_start_matches('v')
                .starts_with(|it: char| it.is_ascii_digit())
                && tag.matches('.').count() >= 2;
            let (url, version) = match &spec.r#ref {
                OciRef { digest, .. } if !digest.is_empty() => (format!("{url}@{digest}"), None),
                OciRef {
                    semver,
                    semver_filter,
                    ..
                } if !semver.is_empty() => match semver_filter.is_empty() {
                    true => (url.into(), Some(semver.clone())),
                    false => return Err(unsupported("spec.ref.semverFilter")),
                },
                // A tag has an underscore where a version has a plus.
                _ if is_version => (url.into(), Some(tag.replace('_', "+"))),
                _ => (format!("{url}:{tag}"), None),
            };
            let login = spec.login(context, key)?;
            Ok(Self {
                url,
                name: None,
                version,
                login,
                is_suspended: spec.suspend,
            })
        })
    }

    pub fn in_helm_repository(
        context: &Context,
        field: &str,
        key: &Key,
        chart: &str,
        version: &str,
    ) -> Result<Self, String> {
        let spec = referred(context, field, key, HelmRepository::read)?;
        let url = spec.url.trim_end_matches('/');
        let (url, name) = match chart.rsplit_once('/') {
            Some((folder, name)) if url.starts_with("oci://") => (format!("{url}/{folder}"), name),
            _ => (url.into(), chart),
        };
        // Flux takes `http://` as it is written.
        let is_plain = spec.insecure || url.starts_with("http://");
        Ok(Self {
            url,
            name: Some(name.into()),
            version: (!matches!(version, "" | "*")).then(|| version.into()),
            login: login(
                context,
                key,
                [&spec.secret_ref, &spec.cert_secret_ref],
                is_plain,
            ),
            is_suspended: spec.suspend,
        })
    }

    /// Without a login or a query.
    pub fn show(&self) -> String {
        let url = without_login(&self.url);
        let name = self
            .name
            .as_ref()
            .map(|it| format!("/{it}"))
            .unwrap_or_default();
        format!("{}{name}", url.trim_end_matches('/'))
    }
}

/// Shows a digest in place of the login, so a recipe's digest may be taken from its `Debug` form.
impl fmt::Debug for ChartAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {:?} {}",
            self.show(),
            self.version,
            Digest::of(&json!(self))
        )
    }
}
