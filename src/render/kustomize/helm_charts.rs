//! The charts of `helmCharts`. Each is put where kustomize looks for it, so that it pulls none itself.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::references::{is_key, select};
use crate::{
    bundle::Problems,
    render::{RenderOptions, helm::ChartContent, private_copy::PrivateCopy},
    source::{PathError, Root, address::inner_path},
};

/// For a `chartHome` that is outside the kustomization's folder.
const MOVED_HOME: &str = ".sync-charts";
/// kustomize passes these fields to Helm as arguments, so none may start with a dash.
const ARGUMENTS: [&str; 8] = [
    "name",
    "version",
    "repo",
    "releaseName",
    "namespace",
    "nameTemplate",
    "kubeVersion",
    "apiVersions",
];

const OLD_FORM: &str = "helmChartInflationGenerator";
/// The fields of the old form that kustomize still reads, and their names in `helmCharts`.
const OLD_FIELDS: [(&str, &str); 7] = [
    ("chartName", "name"),
    ("chartVersion", "version"),
    ("chartRepoUrl", "repo"),
    ("values", "valuesFile"),
    ("valuesLocal", "valuesInline"),
    ("valuesMerge", "valuesMerge"),
    ("releaseName", "releaseName"),
];

/// Moves the entries of `helmChartInflationGenerator` to `helmCharts`, as kustomize does.
pub fn convert_old_form(kustomization: &mut Value) {
    let mut take = |key| Vec::from_iter(select(kustomization, key).into_iter().map(Value::take));
    let old = take(OLD_FORM);
    if old.is_empty() {
        return;
    }
    let (mut charts, mut home) = (take("helmCharts"), None);
    for mut entry in old {
        home = text(&mut entry, "chartHome").or(home);
        let fields = OLD_FIELDS.iter().filter_map(|(old, new)| {
            Some((new.to_string(), select(&mut entry, old).pop()?.take()))
        });
        charts.push(Value::Object(fields.collect()));
    }
    let has_globals = !select(kustomization, "helmGlobals").is_empty();
    if let Value::Object(map) = kustomization {
        map.retain(|key, _| !is_key(key, OLD_FORM) && !is_key(key, "helmCharts"));
        map.insert("helmCharts".into(), charts.into());
        if !has_globals {
            map.insert("helmGlobals".into(), json!({"chartHome": home}));
        }
    }
}

/// Where charts are, as it is written and in the private copy.
pub struct ChartHome {
    written: String,
    copied: String,
}

impl ChartHome {
    /// Rewrites `helmGlobals`. It drops `configHome`, from which Helm would load plugins.
    pub fn take(globals: &mut Value) -> Self {
        let written = text(globals, "chartHome").unwrap_or("charts".into());
        let inner = inner_path(&written).filter(|it| !it.is_empty() && !written.starts_with('/'));
        let copied = inner.unwrap_or(MOVED_HOME.into());
        let mut map = match globals.take() {
            Value::Object(map) => map,
            _ => Map::new(),
        };
        map.retain(|key, _| !is_key(key, "chartHome") && !is_key(key, "configHome"));
        map.insert("chartHome".into(), copied.clone().into());
        *globals = map.into();
        Self { written, copied }
    }

    /// The files of one entry, and their folder below the kustomization's.
    pub fn chart(
        &self,
        entry: &mut Value,
        root: &Root,
        options: &RenderOptions,
    ) -> Result<(PathBuf, PrivateCopy), Problems> {
        let failed = |error: &dyn std::fmt::Display| {
            Problems::one(format_args!("{}: helmCharts", root.name()), error)
        };
        for field in ARGUMENTS {
            let is_path = matches!(field, "name" | "version");
            let is_odd = |it: &str| {
                it.starts_with('-') || (is_path && (it.contains('/') || it.starts_with('.')))
            };
            if select(entry, field)
                .iter()
                .any(|it| it.as_str().is_some_and(is_odd))
            {
                return Err(failed(&format!(
                    "a {field} starts with a dash, or is a path; correct it"
                )));
            }
        }
        let name =
            text(entry, "name").ok_or_else(|| failed(&"an entry has no name; give it one"))?;
        let (version, repository) = (text(entry, "version"), text(entry, "repo"));
        let folder = match (&version, &repository) {
            (Some(version), Some(_)) => format!("{name}-{version}/{name}"),
            _ => name.clone(),
        };
        let mut content = match (root.at(&format!("{}/{folder}", self.written)), &repository) {
            (Ok(chart), _) => ChartContent::read(&chart)?,
            (Err(PathError::Missing(_)), Some(repository)) => {
                ChartContent::in_repository(repository, Some(&name), version.as_deref(), options)?
            }
            (Err(error), _) => return Err(failed(&error)),
        };
        content.fetch(options)?;
        Ok((Path::new(&self.copied).join(folder), content.files))
    }
}

fn text(map: &mut Value, key: &str) -> Option<String> {
    let found = select(map, key).pop()?.as_str();
    found.filter(|it| !it.is_empty()).map(Into::into)
}
