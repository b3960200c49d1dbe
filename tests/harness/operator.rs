//! A stand-in for a provider's operator. It answers each Database with a status and a connection Secret.

use std::time::Duration;

use serde_json::{Value, json};

use super::client::MERGE_PATCH;
use super::{Client, Manifest, Task, crd, object};

/// Works until it is dropped.
pub struct Operator {
    _task: Task,
}

impl Operator {
    /// A Database has a `spec.size`, and no other field.
    pub fn crd(group: &str) -> Value {
        let schema = json!({"type": "object", "properties": {
            "spec": {"type": "object", "properties": {"size": {"type": "integer"}}},
            "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        }});
        crd(group, "Database").with("/spec/versions/0/schema/openAPIV3Schema", schema)
    }

    pub fn database(group: &str, name: &str, size: u32) -> Value {
        object(&format!("{group}/v1"), "Database", name).with("/spec/size", size)
    }

    /// Installs its CRD first.
    pub fn start(cluster: &Client, group: &str) -> Self {
        cluster.install_crd(Self::crd(group));
        let (cluster, api) = (cluster.clone(), format!("/apis/{group}/v1"));
        let task = Task::spawn(async move {
            loop {
                // A watch ends when the CRD changes, and the next one starts with every Database.
                let _ = watch(&cluster, &api).await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Self { _task: task }
    }
}

async fn watch(cluster: &Client, api: &str) -> reqwest::Result<()> {
    let mut stream = cluster
        .prepare(
            "GET",
            &format!("{api}/databases?watch=true&resourceVersion=0"),
        )
        .send()
        .await?;
    let mut buffer = Vec::new();
    while let Some(chunk) = stream.chunk().await? {
        buffer.extend_from_slice(&chunk);
        while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
            let event: Value = serde_json::from_slice(&buffer[..end]).unwrap_or_default();
            buffer.drain(..=end);
            let database = &event["object"];
            if event["type"] != "DELETED"
                && database["status"]["observedGeneration"] != database["metadata"]["generation"]
            {
                fulfil(cluster, api, database).await;
            }
        }
    }
    Ok(())
}

/// A refusal means that the Database or its Namespace is going.
async fn fulfil(cluster: &Client, api: &str, database: &Value) {
    let (namespace, name) = (database.text("/metadata/namespace"), database.name());
    let owner = json!({"apiVersion": database["apiVersion"], "kind": "Database", "name": name, "uid": database.uid(), "controller": true});
    let secret = object("v1", "Secret", &format!("{name}-connection"))
        .labelled("export", "true")
        .with("/metadata/ownerReferences", [owner])
        .with("/stringData/url", format!("postgres://{name}.example.test"));
    let path = format!(
        "/api/v1/namespaces/{namespace}/secrets/{}?fieldManager=operator",
        secret.name()
    );
    let _ = cluster
        .send("PATCH", &path, "application/apply-patch+yaml", &secret)
        .await;

    let status = json!({"status": {
        "phase": "Ready", "size": database["spec"]["size"], "secret": secret.name(),
        "observedGeneration": database["metadata"]["generation"],
    }});
    let path = format!("{api}/namespaces/{namespace}/databases/{name}/status");
    let _ = cluster.send("PATCH", &path, MERGE_PATCH, &status).await;
}
