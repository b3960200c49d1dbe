//! The release that Helm keeps in a Secret, for a set that takes its place.

use std::{collections::BTreeMap, io::Read, path::Path};

use flate2::read::GzDecoder;
use serde_json::Value;

use super::chart::Chart;
use crate::{
    bundle::{File, limits, read_values},
    cluster::{ApiError, Cluster, Detail, Query},
    object::{apis, json::entries, pod::items, secret::decode},
};

/// The release's JSON, or null if the Secret cannot be decoded.
pub struct StoredRelease(Value);

impl StoredRelease {
    /// The deployed release with this name. `None` also if RBAC forbids listing Secrets.
    pub async fn find(
        cluster: &Cluster,
        name: &str,
        namespace: &str,
    ) -> Result<Option<Self>, ApiError> {
        let selector = format!("owner=helm,status=deployed,name={name}");
        let query = Query::all(&apis::secrets(), Some(namespace), Detail::Whole);
        let mut releases = Vec::new();
        let add = |secret: Value| releases.push(Self::decode(&secret).unwrap_or_default());
        match cluster.list_each(&query.labelled(selector), add).await {
            Err(error) if !error.is_rbac_denial() => Err(error),
            _ => Ok(releases
                .into_iter()
                .max_by_key(|it| it["version"].as_u64())
                .map(Self)),
        }
    }

    /// Helm's own base64 of gzip of JSON, inside the Secret's base64.
    fn decode(secret: &Value) -> Option<Value> {
        let encoded = decode(secret["data"]["release"].as_str()?)?;
        let packed = decode(str::from_utf8(&encoded).ok()?)?;
        let mut json = Vec::new();
        let mut unpacked = GzDecoder::new(&*packed).take(limits::INPUT as u64);
        unpacked.read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Whether it was rendered from these values and this chart, subcharts aside.
    pub fn is_of(&self, chart: &Chart) -> bool {
        let (stored, files) = (&self.0["chart"], &chart.content.files);
        let read = |name| read_values(&File::new(name, files.get(name).unwrap_or_default().into()));
        let has_content = |file: &Value| {
            let content = file["data"].as_str().and_then(decode).unwrap_or_default();
            let ours = file["name"].as_str().and_then(|name| files.get(name));
            // Helm stores files without a byte order mark. It also stores `sync.yaml`, which our copy of the chart
            // lacks.
            file["name"] == "sync.yaml"
                || ours.is_some_and(|it| it.strip_prefix(b"\xef\xbb\xbf").unwrap_or(it) == content)
        };
        let held = items(&stored["templates"]).chain(items(&stored["files"]));
        let held: BTreeMap<_, _> = held
            .filter_map(|it| Some((Path::new(it["name"].as_str()?), it)))
            .collect();
        let mut templates = files
            .iter()
            .filter(|(path, _)| path.starts_with("templates"));
        let metadata = read("Chart.yaml").unwrap_or_default();
        let is_same_field = |name: &&str| {
            let text = |it: &Value| {
                it[name]
                    .as_str()
                    .map_or_else(|| it[name].to_string(), Into::into)
            };
            text(&metadata) == text(&stored["metadata"])
        };
        let (config, values) = (&self.0["config"], &chart.release.values);
        // Helm may have added what subcharts export to the defaults that it stored.
        let has_defaults = |ours: Value| {
            is_within(&ours, &stored["values"])
                && (chart.facts().has_subcharts || is_within(&stored["values"], &ours))
        };
        ["name", "version", "appVersion"].iter().all(is_same_field)
            && (config == values || entries(config).chain(entries(values)).next().is_none())
            && read("values.yaml").is_some_and(has_defaults)
            && held.values().all(|file| has_content(file))
            && templates.all(|(path, _)| held.contains_key(path))
    }

    pub fn chart_version(&self) -> &str {
        self.0["chart"]["metadata"]["version"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn is_install(&self) -> bool {
        self.0["version"] == 1
    }

    /// As `helm template` prints them.
    pub fn manifests(&self) -> String {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let hook = |it: &Value| {
            format!(
                "---\n# Source: {}\n{}\n",
                text(&it["path"]),
                text(&it["manifest"])
            )
        };
        let hooks = String::from_iter(items(&self.0["hooks"]).map(hook));
        format!("{}\n{hooks}", text(&self.0["manifest"]).trim())
    }
}

/// Whether `whole` has every value of `part`. An empty map counts as nothing.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(map) => map.iter().all(|(key, it)| is_within(it, &whole[key])),
        Value::Null => entries(whole).next().is_none() && (whole.is_null() || whole.is_object()),
        _ => part == whole,
    }
}
