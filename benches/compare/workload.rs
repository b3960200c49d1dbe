//! The bundles that are measured.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use tempfile::TempDir;

use crate::harness::*;

/// One Namespace and 11 apps of 9 objects.
const OBJECTS_PER_NAMESPACE: usize = 100;
const APPS_PER_NAMESPACE: usize = 11;

/// Manifests in a folder. Any CRDs are in its subfolder `setup`, which kubectl has to be given first.
pub struct Workload {
    pub objects: Vec<Value>,
    objects_per_file: usize,
    folder: TempDir,
}

impl Workload {
    /// Small apps, with one YAML file for each Namespace.
    pub fn apps(size: usize) -> Self {
        let teams =
            (0..size / OBJECTS_PER_NAMESPACE).map(|number| team(number, APPS_PER_NAMESPACE));
        Self::saved(teams.collect())
    }

    pub fn one_app_in_each(namespaces: usize) -> Self {
        Self::saved((0..namespaces).map(|number| team(number, 1)).collect())
    }

    /// A file for each team, with its Namespace, 5 apps and 4 more ConfigMaps.
    pub fn teams_of_50(count: usize) -> Self {
        let file = |number| {
            let mut objects = team(number, 5);
            let home = objects[0].name().to_owned();
            let more = (0..4).map(|it| config_map(&format!("settings-{it}"), &home));
            objects.extend(more.map(|it| it.in_namespace(&home)));
            objects
        };
        Self::saved((0..count).map(file).collect())
    }

    /// ConfigMaps that each hold this many bytes of text, in a file of their own.
    pub fn config_maps(count: usize, bytes: usize) -> Self {
        let file = |number| {
            let name = format!("large-{number}");
            let line = format!("{name:.<99}\n");
            vec![config_map(&name, &line.repeat(bytes / line.len())).in_namespace("default")]
        };
        Self::saved((0..count).map(file).collect())
    }

    /// Each file has the same number of objects.
    fn saved(files: Vec<Vec<Value>>) -> Self {
        let workload = Self {
            objects_per_file: files[0].len(),
            objects: files.concat(),
            folder: temp_dir(),
        };
        workload.save();
        workload
    }

    /// Changes each object, unless the files are a copy.
    pub fn map(mut self, change: impl FnMut(Value) -> Value) -> Self {
        self.objects = self.objects.into_iter().map(change).collect();
        self.save();
        self
    }

    pub fn copy_of(source: &Path) -> Self {
        let mut workload = Self {
            objects: Vec::new(),
            objects_per_file: 0,
            folder: temp_dir(),
        };
        run(Command::new("cp")
            .args(["-R", "--no-preserve=mode"])
            .arg(source.join("."))
            .arg(workload.folder()))
        .exits(0);
        for file in workload.files() {
            for document in serde_yaml::Deserializer::from_str(&fs::read_to_string(file).unwrap()) {
                let document = Value::deserialize(document).unwrap();
                workload.objects.extend(
                    document["items"]
                        .as_array()
                        .cloned()
                        .unwrap_or(vec![document]),
                );
            }
        }
        workload
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn setup(&self) -> Option<PathBuf> {
        Some(self.folder().join("setup")).filter(|setup| setup.exists())
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let folders = self.setup().into_iter().chain([self.folder().to_owned()]);
        let paths = folders
            .flat_map(|folder| fs::read_dir(folder).unwrap())
            .map(|entry| entry.unwrap().path());
        paths
            .filter(|path| {
                path.extension()
                    .is_some_and(|extension| extension == "yaml")
            })
            .collect()
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects
            .iter()
            .filter(move |object| object["kind"] == kind)
    }

    /// Changes the ConfigMap of one of [`Self::apps`], and returns it.
    pub fn change_one_config_map(&mut self) -> Value {
        self.change_config_maps(1).remove(0)
    }

    /// Changes the first ConfigMaps of the first file.
    pub fn change_config_maps(&mut self, count: usize) -> Vec<Value> {
        let objects = self.objects.iter_mut().take(self.objects_per_file);
        let configs = objects.filter(|object| object["kind"] == "ConfigMap");
        let changed = Vec::from_iter(configs.take(count).map(|config| {
            config["data"]["key"] = format!("{}.", config.text("/data/key")).into();
            config.clone()
        }));
        self.save_file(&self.objects[..self.objects_per_file]);
        changed
    }

    /// The same objects as a Helm chart. CRDs go in a subchart, which keeps them out of the release's 1 MiB Secret.
    pub fn chart(&self) -> TempDir {
        let chart = temp_dir();
        let write = |name: &str, content: String| {
            let path = chart.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        };
        write(
            "Chart.yaml",
            "{apiVersion: v2, name: bench, version: 1.0.0}".into(),
        );
        write(
            "charts/crds/Chart.yaml",
            "{apiVersion: v2, name: crds, version: 1.0.0}".into(),
        );
        for (index, object) in self.objects.iter().enumerate() {
            match object["kind"].as_str() {
                Some("CustomResourceDefinition") => {
                    write(&format!("charts/crds/crds/{index}.yaml"), document(object))
                }
                _ => write(
                    &format!("templates/{index}.yaml"),
                    document(object).replace("{{", r#"{{ "{{" }}"#),
                ),
            }
        }
        chart
    }

    fn save(&self) {
        self.objects
            .chunks(self.objects_per_file)
            .for_each(|objects| self.save_file(objects));
    }

    /// A running `sync` never sees half of the file.
    fn save_file(&self, objects: &[Value]) {
        let draft = self.folder().join(".draft");
        fs::write(&draft, objects.iter().map(document).collect::<String>()).unwrap();
        fs::rename(
            draft,
            self.folder().join(format!("{}.yaml", objects[0].name())),
        )
        .unwrap();
    }
}

fn document(object: &Value) -> String {
    format!("---\n{}", serde_yaml::to_string(object).unwrap())
}

fn team(number: usize, apps: usize) -> Vec<Value> {
    let home = format!("team-{number}");
    let apps = (0..apps).flat_map(|app_number| app(&format!("app-{number}-{app_number}")));
    [namespace(&home)]
        .into_iter()
        .chain(apps.map(|object| object.in_namespace(&home)))
        .collect()
}

fn app(name: &str) -> [Value; 9] {
    let selector = json!({"matchLabels": {"app": name}});
    let container = json!({
        "name": "app", "image": "example.test/app:1", "ports": [{"containerPort": 8080}],
        "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
    });
    let ingress = json!([{"ports": [{"port": 8080}]}]);
    [
        service_account(name),
        config_map(name, &format!("{name:.<63}\n").repeat(16)),
        secret(name, &format!("password of {name}")),
        role(name),
        role_binding(name),
        service(name),
        deployment(name)
            .with(CONTAINER, container)
            .with("/spec/template/spec/serviceAccountName", name),
        object("networking.k8s.io/v1", "NetworkPolicy", name).with(
            "/spec",
            json!({"podSelector": selector, "ingress": ingress}),
        ),
        object("policy/v1", "PodDisruptionBudget", name)
            .with("/spec", json!({"selector": selector, "maxUnavailable": 1})),
    ]
    .map(|object| object.labelled("app", name))
}
