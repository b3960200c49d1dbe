//! The real `helm`, and a chart repository on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::process::isolated;
use super::registry::{PASSWORD, docker_config};
use super::{Manifest, Mock, run, temp_dir, tools, yaml};

/// `helm ARGS`, knowing of no cluster but one that the arguments name.
pub fn helm(args: &[&str]) -> Command {
    let mut command = isolated(tools::path("helm"));
    command.args(args);
    command
}

/// What `helm package` makes of a chart's folder.
#[track_caller]
pub fn package(chart: &Path) -> Vec<u8> {
    let out = temp_dir();
    run(helm(&["package", "--destination"]).args([out.path(), chart])).exits(0);
    let only = fs::read_dir(&out).unwrap().next().unwrap().unwrap();
    fs::read(only.path()).unwrap()
}

type Packages = Arc<Mutex<Vec<(Value, Vec<u8>)>>>;

pub struct ChartRepository {
    pub server: Mock,
    /// Each entry of the index, with its package.
    charts: Packages,
}

impl ChartRepository {
    /// Plain HTTP, for anyone.
    pub fn open() -> Self {
        Self::on(Mock::http(), None)
    }

    /// With TLS under `server.ca_file()`, and the password in [`Self::login`].
    pub fn secured() -> Self {
        let login = BASE64_STANDARD.encode(format!("ci:{PASSWORD}"));
        Self::on(Mock::https(&[]), Some(format!("Basic {login}")))
    }

    fn on(server: Mock, login: Option<String>) -> Self {
        let charts = Arc::<Mutex<Vec<(Value, Vec<u8>)>>>::default();
        let shared = charts.clone();
        server.answer(move |request| {
            let (charts, name) = (shared.lock(), request.path().trim_start_matches('/'));
            if login.is_some() && request.header("authorization") != login.as_deref() {
                return (401, Vec::new());
            } else if name == "index.yaml" {
                return (200, index(charts.iter().map(|(entry, _)| entry)).into());
            }
            let found = charts.iter().find(|(entry, _)| entry["urls"][0] == name);
            found.map_or((404, Vec::new()), |(_, package)| (200, package.clone()))
        });
        Self { server, charts }
    }

    #[track_caller]
    pub fn add(&self, chart: &Path) -> &Self {
        let entry = yaml(&fs::read_to_string(chart.join("Chart.yaml")).unwrap());
        let file = format!("{}-{}.tgz", entry.text("/name"), entry.text("/version"));
        let added = (entry.with("/urls", [file]), package(chart));
        self.charts.lock().push(added);
        self
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The content of a file for `--registry-config`.
    pub fn login(&self) -> String {
        docker_config(&self.server.address(), PASSWORD)
    }
}

fn index<'a>(entries: impl Iterator<Item = &'a Value>) -> String {
    let mut by_name = serde_json::Map::new();
    for entry in entries {
        let versions = by_name.entry(entry.text("/name")).or_insert(json!([]));
        versions.as_array_mut().unwrap().push(entry.clone());
    }
    json!({"apiVersion": "v1", "entries": by_name}).to_string()
}
