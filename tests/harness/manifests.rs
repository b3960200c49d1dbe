//! Small valid manifests to build tests from, and ways to change and read them.

use serde::Serialize;
use serde_json::{Value, json};

use super::node::image::APP_IMAGE;

pub trait Manifest: Sized {
    /// Sets the field at a JSON pointer, creating the maps on the way.
    fn with(self, pointer: &str, value: impl Serialize) -> Self;
    fn without(self, pointer: &str) -> Self;
    /// The string at a JSON pointer, or "".
    fn text(&self, pointer: &str) -> &str;

    fn in_namespace(self, namespace: &str) -> Self {
        self.with("/metadata/namespace", namespace)
    }

    fn annotated(self, name: &str, value: &str) -> Self {
        self.with(&metadata_pointer("annotations", name), value)
    }

    fn labelled(self, name: &str, value: &str) -> Self {
        self.with(&metadata_pointer("labels", name), value)
    }

    /// Makes a workload's container run a shell script on the real node. A shell that is a container's first process
    /// ignores SIGTERM, so the grace period is short.
    fn running(self, script: &str) -> Self {
        self.with(&format!("{CONTAINER}/command"), ["sh", "-c", script])
            .with("/spec/template/spec/terminationGracePeriodSeconds", 1)
    }

    fn annotation(&self, name: &str) -> &str {
        self.text(&metadata_pointer("annotations", name))
    }

    fn label(&self, name: &str) -> &str {
        self.text(&metadata_pointer("labels", name))
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// `Deployment.apps`
    fn kind(&self) -> String {
        match self.text("/apiVersion").split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.text("/kind")),
            None => self.text("/kind").to_owned(),
        }
    }

    /// `Deployment.apps/web/console`, without the Namespace where the manifest names none.
    fn key(&self) -> String {
        match self.text("/metadata/namespace") {
            "" => format!("{}/{}", self.kind(), self.name()),
            namespace => format!("{}/{namespace}/{}", self.kind(), self.name()),
        }
    }
}

impl Manifest for Value {
    fn with(mut self, pointer: &str, value: impl Serialize) -> Self {
        let field = pointer.split('/').skip(1).fold(&mut self, |parent, step| {
            match step.parse::<usize>() {
                Ok(index) if parent.is_array() => &mut parent[index],
                _ => &mut parent[step.replace("~1", "/")],
            }
        });
        *field = json!(value);
        self
    }

    fn without(mut self, pointer: &str) -> Self {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        let removed = self
            .pointer_mut(parent)
            .and_then(|map| map.as_object_mut()?.remove(&name.replace("~1", "/")));
        assert!(removed.is_some(), "{self} has no {pointer}");
        self
    }

    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }
}

fn metadata_pointer(map: &str, name: &str) -> String {
    format!("/metadata/{map}/{}", name.replace('/', "~1"))
}

pub fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name)
}

pub fn service_account(name: &str) -> Value {
    object("v1", "ServiceAccount", name)
}

/// Holds `value` at `/data/key`.
pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name).with("/data/key", value)
}

/// Holds `value` at `/stringData/key`.
pub fn secret(name: &str, value: &str) -> Value {
    object("v1", "Secret", name).with("/stringData/key", value)
}

pub fn service(name: &str) -> Value {
    object("v1", "Service", name).with(
        "/spec",
        json!({"selector": {"app": name}, "ports": [{"port": 80}]}),
    )
}

pub fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name).with("/spec", spec)
}

pub fn storage_class(name: &str) -> Value {
    object("storage.k8s.io/v1", "StorageClass", name).with("/provisioner", "example.test/none")
}

/// May read ConfigMaps.
pub fn role(name: &str) -> Value {
    object("rbac.authorization.k8s.io/v1", "Role", name)
        .with("/rules", [super::rule("", "configmaps", "get")])
}

/// Binds the Role of this name to the ServiceAccount of this name.
pub fn role_binding(name: &str) -> Value {
    object("rbac.authorization.k8s.io/v1", "RoleBinding", name)
        .with(
            "/roleRef",
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}),
        )
        .with(
            "/subjects",
            json!([{"kind": "ServiceAccount", "name": name}]),
        )
}

/// The pointer to the one container of a workload.
pub const CONTAINER: &str = "/spec/template/spec/containers/0";

fn pod_spec() -> Value {
    json!({"containers": [{"name": "app", "image": APP_IMAGE}]})
}

pub fn pod(name: &str) -> Value {
    object("v1", "Pod", name).with("/spec", pod_spec())
}

fn workload(kind: &str, name: &str) -> Value {
    object("apps/v1", kind, name)
        .with("/spec/selector/matchLabels/app", name)
        .with(
            "/spec/template",
            json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec()}),
        )
}

pub fn deployment(name: &str) -> Value {
    workload("Deployment", name)
}

/// A Deployment that takes its environment from a ConfigMap.
pub fn deployment_using(name: &str, config_map: &str) -> Value {
    deployment(name).with(
        &format!("{CONTAINER}/envFrom"),
        json!([{"configMapRef": {"name": config_map}}]),
    )
}

pub fn daemon_set(name: &str) -> Value {
    workload("DaemonSet", name)
}

pub fn stateful_set(name: &str) -> Value {
    workload("StatefulSet", name).with("/spec/serviceName", name)
}

pub fn job(name: &str) -> Value {
    object("batch/v1", "Job", name).with(
        "/spec/template/spec",
        pod_spec().with("/restartPolicy", "Never"),
    )
}

/// A namespaced kind at `v1` that takes any content and has a status. Its plural is its name and an `s`.
pub fn crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        }],
    });
    let crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
    );
    if group.ends_with(".k8s.io") {
        crd.annotated("api-approved.kubernetes.io", "unapproved, a test")
    } else {
        crd
    }
    .with("/spec", spec)
}
