//! A stand-in for the kubelet. It runs nothing and gives pods no IP: it only reports their status.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::client::MERGE_PATCH;
use super::watch::Watch;
use super::{Client, Manifest, RUNTIME, Task, object};

/// What becomes of a pod.
#[derive(Clone, Debug)]
pub enum Pods {
    /// It becomes ready or, if it belongs to a Job, succeeds. The default.
    Run,
    /// It is left as it is, so a new one stays pending.
    Ignore,
    /// It gets this status.
    Report(Value),
}

impl Pods {
    /// The container `app` waits for a reason such as `ImagePullBackOff` or `CrashLoopBackOff`.
    pub fn waiting(reason: &str, message: &str) -> Self {
        Self::Report(json!({
            "conditions": [{"type": "Ready", "status": "False"}],
            "containerStatuses": [{
                "name": "app", "ready": false, "state": {"waiting": {"reason": reason, "message": message}},
            }],
        }))
    }

    pub fn unschedulable(message: &str) -> Self {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        Self::Report(json!({"conditions": [condition]}))
    }

    pub fn failed() -> Self {
        Self::Report(json!({"phase": "Failed"}))
    }
}

pub struct Kubelet {
    node: Arc<Node>,
    _task: Task,
}

impl Kubelet {
    pub(super) fn start(cluster: &Client) -> Self {
        cluster.create(object("v1", "Node", "stand-in").labelled("kubernetes.io/os", "linux"));
        cluster.patch("Node/stand-in", json!({"spec": {"taints": null}}));
        let node = Arc::new(Node {
            cluster: cluster.clone(),
            rules: Mutex::default(),
            turn: Default::default(),
        });
        let watcher = node.clone();
        let task = Task::spawn(async move {
            loop {
                // A watch ends when the server restarts, and the next one starts with every pod.
                let _ = watcher.watch().await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Self { node, _task: task }
    }

    /// Sets the fate of the present and future pods whose `namespace/name` starts with `prefix`. Later calls win.
    pub fn treat(&self, prefix: &str, fate: Pods) {
        self.node.rules.lock().push((prefix.into(), fate));
        for pod in self
            .node
            .cluster
            .list_everywhere("Pod")
            .iter()
            .filter(|pod| full_name(pod).starts_with(prefix))
        {
            RUNTIME.block_on(self.node.tend(pod));
        }
    }
}

struct Node {
    cluster: Client,
    rules: Mutex<Vec<(String, Pods)>>,
    /// Keeps a write under an old rule from landing after one under a new rule.
    turn: tokio::sync::Mutex<()>,
}

impl Node {
    async fn watch(&self) -> reqwest::Result<()> {
        let mut watch = Watch::open(&self.cluster, "/api/v1/pods", "0").await?;
        while let Some(event) = watch.next().await? {
            if event["type"] == "ADDED" || is_terminating(&event["object"]) {
                self.tend(&event["object"]).await;
            }
        }
        Ok(())
    }

    /// A refusal means that the pod or the server is gone, and neither needs an answer.
    async fn tend(&self, pod: &Value) {
        let _turn = self.turn.lock().await;
        let name = full_name(pod);
        let rule = self
            .rules
            .lock()
            .iter()
            .rfind(|(prefix, _)| name.starts_with(prefix))
            .cloned();
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}",
            pod.text("/metadata/namespace"),
            pod.name()
        );
        let status = match rule.map_or(Pods::Run, |(_, fate)| fate) {
            Pods::Ignore => return,
            _ if is_terminating(pod) => {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
                let _ = self
                    .cluster
                    .send("DELETE", &path, "application/json", &options)
                    .await;
                return;
            }
            _ if matches!(pod.text("/status/phase"), "Succeeded" | "Failed") => return,
            Pods::Report(status) => status,
            Pods::Run if pod.text("/metadata/ownerReferences/0/kind") == "Job" => {
                json!({"phase": "Succeeded"})
            }
            Pods::Run => {
                let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
                let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now});
                json!({"phase": "Running", "conditions": [ready], "containerStatuses": null})
            }
        };
        let _ = self
            .cluster
            .send(
                "PATCH",
                &format!("{path}/status"),
                MERGE_PATCH,
                &json!({"status": status}),
            )
            .await;
    }
}

fn full_name(pod: &Value) -> String {
    format!("{}/{}", pod.text("/metadata/namespace"), pod.name())
}

fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionGracePeriodSeconds"]
        .as_u64()
        .is_some_and(|seconds| seconds > 0)
}
