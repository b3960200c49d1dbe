//! The chart of a HelmRelease: its `chart`, or what its `chartRef` names.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    artifact::from_top,
    chart_address::ChartAddress,
    context::Context,
    fields::{ObjectReference, Spec},
    origin::Origin,
    source::referred,
};
use crate::{
    bundle::Problems,
    object::json::merge_values,
    render::{
        ChartOptions, ChartValuesFile,
        recipe::{ChartPlace, SetBuilder, SourceRef},
    },
};

const CHARTS_OF_FLUX: [&str; 3] = ["flux2", "flux-operator", "flux-instance"];

/// The spec of a HelmChart, which is also `spec.chart.spec` of a HelmRelease.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HelmChart {
    chart: String,
    version: String,
    source_ref: Option<ObjectReference>,
    values_file: Option<String>,
    values_files: Vec<String>,
    ignore_missing_values_files: bool,
    suspend: bool,
}

impl Spec for HelmChart {
    const VERSIONS: &[&str] = &["v1", "v1beta2"];
    const WITHOUT_EFFECT: &str =
        "interval reconcileStrategy accessFrom.namespaceSelectors.matchLabels";
}

#[derive(Debug)]
pub struct Chart {
    place: Place,
    /// Together they take the place of the chart's `values.yaml`.
    values_files: Vec<String>,
    ignores_missing_files: bool,
    is_suspended: bool,
}

#[derive(Debug)]
enum Place {
    Pulled(Box<ChartAddress>),
    Folder(Origin, PathBuf),
}

impl Chart {
    fn at(place: Place) -> Self {
        Self {
            place,
            values_files: Vec::new(),
            ignores_missing_files: false,
            is_suspended: false,
        }
    }

    /// `field` is the path of the spec, and `namespace` that of its object.
    pub fn of_spec(
        context: &Context,
        field: &str,
        spec: &HelmChart,
        namespace: &str,
    ) -> Result<Self, String> {
        let reference = spec.source_ref.as_ref().filter(|_| !spec.chart.is_empty());
        let reference =
            reference.ok_or_else(|| format!("{field} lacks chart or sourceRef; give both"))?;
        let field = format!("{field}.sourceRef");
        let key = context.source_key(&field, reference, namespace)?;
        let place = match key.kind().name() {
            "HelmRepository" => Place::Pulled(
                ChartAddress::in_helm_repository(
                    context,
                    &field,
                    &key,
                    &spec.chart,
                    &spec.version,
                )?
                .into(),
            ),
            _ => Place::Folder(Origin::read(context, &field, &key)?, from_top(&spec.chart)),
        };
        Ok(Self {
            place,
            values_files: spec
                .values_file
                .iter()
                .chain(&spec.values_files)
                .cloned()
                .collect(),
            ignores_missing_files: spec.ignore_missing_values_files,
            is_suspended: spec.suspend,
        })
    }

    pub fn of_reference(context: &Context, reference: &ObjectReference) -> Result<Self, String> {
        let field = "spec.chartRef";
        let key = context.source_key(field, reference, context.namespace())?;
        match key.kind().name() {
            "OCIRepository" => Ok(Self::at(Place::Pulled(
                ChartAddress::of_oci_repository(context, field, &key)?.into(),
            ))),
            "ExternalArtifact" => Ok(Self::at(Place::Folder(
                Origin::read(context, field, &key)?,
                PathBuf::new(),
            ))),
            "HelmChart" => referred(context, field, &key, |manifest| {
                Self::of_spec(
                    context,
                    "spec",
                    &HelmChart::read(manifest)?,
                    key.namespace().unwrap_or_default(),
                )
            }),
            _ => Err(format!(
                "{field}.kind is not supported; use OCIRepository, HelmChart or ExternalArtifact"
            )),
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended
            || match &self.place {
                Place::Pulled(address) => address.is_suspended,
                Place::Folder(origin, _) => origin.is_suspended(),
            }
    }

    pub fn show(&self) -> String {
        match &self.place {
            Place::Pulled(address) => address.show(),
            Place::Folder(origin, path) => origin.show(path),
        }
    }

    pub fn sources(&self) -> Vec<SourceRef> {
        match &self.place {
            Place::Pulled(_) => Vec::new(),
            Place::Folder(origin, _) => origin.places(),
        }
    }

    /// The paths of values files start at the top of a Git repository, and at the chart in a package.
    pub fn open(&self, builder: &mut SetBuilder) -> Result<(ChartPlace, ChartOptions), Problems> {
        let mut options = ChartOptions {
            replaces_defaults: true,
            ..ChartOptions::default()
        };
        let is_optional = self.ignores_missing_files;
        let place = match &self.place {
            Place::Pulled(address) => {
                let file = |path: &String| ChartValuesFile {
                    path: from_top(path).display().to_string(),
                    is_optional,
                };
                options.values_files = self.values_files.iter().map(file).collect();
                let ChartAddress {
                    url,
                    name,
                    version,
                    login,
                    ..
                } = (**address).clone();
                ChartPlace::Repository {
                    url,
                    name,
                    version,
                    login,
                }
            }
            Place::Folder(origin, path) => {
                let artifact = origin.open(builder)?;
                for path in self.values_files.iter().map(|it| from_top(it)) {
                    if !is_optional || artifact.locate(&path)?.is_some() {
                        let values = builder.read_values(artifact.read(&path)?)?;
                        merge_values(options.defaults.get_or_insert(json!({})), values);
                    }
                }
                ChartPlace::Folder(artifact.root_at(path)?)
            }
        };
        Ok((place, options))
    }
}

/// Whether the HelmRelease installs Flux itself. It reads the raw manifests, so it also answers for a refused
/// release.
pub fn installs_flux(context: &Context) -> bool {
    let spec = &context.declaration.manifest["spec"];
    let referred = || -> Option<Value> {
        let reference = ObjectReference::deserialize(&spec["chartRef"]).ok()?;
        let key = context
            .source_key("", &reference, context.namespace())
            .ok()?;
        context.references.get(&key)
    };
    let source = referred().unwrap_or_default();
    let names = [
        &spec["chart"]["spec"]["chart"],
        &source["spec"]["chart"],
        &source["spec"]["url"],
    ];
    let mut names = names
        .into_iter()
        .filter_map(|it| it.as_str()?.trim_end_matches('/').rsplit('/').next());
    names.any(|it| CHARTS_OF_FLUX.contains(&it))
}
