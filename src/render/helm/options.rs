//! The ways in which other tools run Helm differently.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    bundle::{File, Problems, read_documents},
    object::json::{escape_for_yaml, merge_values},
    render::private_copy::PrivateCopy,
};

#[derive(Clone, Default, Serialize)]
pub struct ChartOptions {
    /// Files of values inside the chart. A later file wins, and the release's values win over all.
    pub values_files: Vec<ChartValuesFile>,
    /// Values over which those of `values_files` win.
    pub defaults: Option<Value>,
    /// Whether `defaults` and `values_files` together replace the chart's `values.yaml`.
    pub replaces_defaults: bool,
    /// As under `helm template`, it is always an install, and `lookup` finds nothing.
    pub is_template_only: bool,
    pub skips_schema: bool,
    /// This and `api_versions` replace what the cluster reports.
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    /// Where Helm has stored the release, if not in its own Namespace.
    #[serde(skip)]
    pub storage_namespace: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct ChartValuesFile {
    /// From the chart's folder.
    pub path: String,
    pub is_optional: bool,
}

impl ChartOptions {
    /// Puts the files of values into effect, once the chart is fetched.
    pub(super) fn add_values(
        &self,
        chart: &str,
        files: &mut PrivateCopy,
        values: &mut Value,
    ) -> Result<(), Problems> {
        let mut merged = self.defaults.clone();
        for ChartValuesFile { path, is_optional } in &self.values_files {
            let name = format!("{chart}/{path}");
            match files.get(path.trim_start_matches("./")) {
                Some(bytes) => {
                    let documents = read_documents(&File::new(name, bytes.into()))?;
                    let merged = merged.get_or_insert(json!({}));
                    documents
                        .into_iter()
                        .filter(Value::is_object)
                        .for_each(|it| merge_values(merged, it));
                }
                None if *is_optional => {}
                None => {
                    return Err(Problems::one(
                        name,
                        "the chart has no such file of values; check the path",
                    ));
                }
            }
        }
        match merged {
            Some(defaults) if self.replaces_defaults => {
                let text = escape_for_yaml(defaults.to_string());
                let added = files.add("values.yaml".into(), text.as_bytes(), false);
                added.map_err(|limit| Problems::one(chart, limit))?;
            }
            Some(under) => {
                let given = std::mem::replace(values, under);
                merge_values(values, given);
            }
            None => {}
        }
        Ok(())
    }
}
