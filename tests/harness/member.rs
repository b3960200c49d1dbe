//! One member of a fleet: its SyncTarget, its agent and its copies.

use std::process::Command;

use serde_json::{Value, json};

use super::fleet::{HOME, start, status_key};
use super::{Client, ControlPlane, Daemon, Identity, Manifest, Proxy};
use super::{eventually, eventually_eq, object, sync};

/// A member cluster and its SyncTarget, which is deleted when this is dropped.
pub struct Member {
    /// The target's name, and that of its Secret.
    pub name: String,
    /// Who the link is on the member. At first an administrator that only this link uses.
    pub identity: Identity,
    /// Who an agent is on the hub.
    pub hub_identity: Identity,
    pub plane: ControlPlane,
    pub(super) fleet: String,
    pub(super) hub: Client,
}

impl Member {
    /// Sends the link's requests to the member through a new fault proxy. Call it before `push` or `agent`.
    pub fn proxy(&mut self) -> Proxy {
        let proxy = Proxy::https(&self.identity);
        self.identity = proxy.identity();
        proxy
    }

    /// Writes the Secret and a target that names it. `spec` selects the fleet's Namespaces unless it says otherwise.
    #[track_caller]
    pub fn push(&self, spec: Value) -> &Self {
        self.store_kubeconfig(&self.identity.kubeconfig_json().to_string());
        self.pull(spec.with("/kubeconfigSecretRef/name", &self.name))
    }

    /// Writes a target without a Secret, for [`Self::agent`] to serve.
    #[track_caller]
    pub fn pull(&self, mut spec: Value) -> &Self {
        if spec.get("namespaceSelector").is_none() {
            spec["namespaceSelector"] = json!({"matchLabels": {"fleet": self.fleet}});
        }
        self.hub
            .create(object("syncpod.dev/v1alpha1", "SyncTarget", &self.name).with("/spec", spec));
        self
    }

    #[track_caller]
    pub fn store_kubeconfig(&self, text: &str) {
        self.hub.apply(
            object("v1", "Secret", &self.name)
                .in_namespace(HOME)
                .with("/stringData/value", text),
        );
    }

    /// `sync agent` for this target.
    pub fn agent_command(&self) -> Command {
        let mut command = sync(&["agent", "--target", &self.name]);
        command
            .arg("--hub-kubeconfig")
            .arg(self.hub_identity.kubeconfig());
        command.arg("--kubeconfig").arg(self.identity.kubeconfig());
        command
    }

    #[track_caller]
    pub fn agent(&self, flags: &[&str]) -> Daemon {
        start(&mut self.agent_command(), flags)
    }

    pub fn key(&self) -> String {
        format!("SyncTarget.syncpod.dev/{}", self.name)
    }

    #[track_caller]
    pub fn target(&self) -> Value {
        self.hub.get(&self.key())
    }

    /// Changes the target's spec with a merge patch.
    #[track_caller]
    pub fn edit(&self, spec: Value) -> &Self {
        self.hub.patch(&self.key(), json!({"spec": spec}));
        self
    }

    /// Waits until a condition is `True` or `False` for the present spec, and returns it.
    #[track_caller]
    pub fn wait_for(&self, condition: &str, status: &str) -> Value {
        self.wait_for_condition(condition, "status", status)
    }

    #[track_caller]
    pub fn wait_for_reason(&self, condition: &str, reason: &str) -> Value {
        self.wait_for_condition(condition, "reason", reason)
    }

    #[track_caller]
    fn wait_for_condition(&self, condition: &str, field: &str, value: &str) -> Value {
        eventually(
            &format!("{condition} of {} has the {field} {value}", self.name),
            || {
                let target = self.target();
                let is_current = |found: &&Value| {
                    found["observedGeneration"] == target["metadata"]["generation"]
                };
                let mut conditions = target["status"]["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(is_current);
                let found =
                    conditions.find(|found| found["type"] == condition && found[field] == value);
                found.cloned().ok_or(format!("{:#}", target["status"]))
            },
        )
    }

    #[track_caller]
    pub fn wait_until_ready(&self) -> &Self {
        self.wait_for("Ready", "True");
        self
    }

    /// Does what the target's problem says to do after a restore of the hub.
    #[track_caller]
    pub fn confirm_restore(&self) {
        let problem = self.wait_for_problem("kubectl annotate");
        let (_, number) = problem.rsplit_once('=').unwrap();
        self.hub
            .annotate(&self.key(), "syncpod.dev/confirm-restore", number);
    }

    /// Waits until the link has noted on the member all that it has created so far, and trusts the member.
    /// The numbers also rest while it does not, and until then it releases mirrors in place of deleting them.
    #[track_caller]
    pub fn wait_for_sequence(&self) {
        eventually("the sequence rests", || {
            let numbers = || self.heartbeat().unwrap_or_default()["metadata"]["annotations"].take();
            let before = numbers();
            Self::wait_for_heartbeats(&[self], 2);
            let done = &before["syncpod.dev/sequence"];
            !done.is_null() && before == numbers() && *done == self.sequence_on_member()
        });
    }

    fn sequence_on_member(&self) -> Value {
        let target = self.target();
        let leases = self.plane.cluster.in_namespace(HOME);
        let leases = leases.list("Lease.coordination.k8s.io");
        let is_ours = |lease: &&Value| lease.annotation("syncpod.dev/target-uid") == target.uid();
        let ours = leases.iter().find(is_ours);
        ours.map_or(Value::Null, |it| {
            it.annotation("syncpod.dev/sequence").into()
        })
    }

    /// What the record of the copies says for the guard on mass deletion. Null if it says nothing.
    #[track_caller]
    pub fn recent_deletions(&self) -> Value {
        let home = self.plane.cluster.in_namespace(HOME);
        let mut records = home.list("ConfigMap");
        records.retain(|record| record.text("/data/deletions").contains(&self.fleet));
        let text = records.first().map(|record| record.text("/data/deletions"));
        serde_json::from_str(text.unwrap_or("null")).unwrap()
    }

    #[track_caller]
    pub fn wait_for_no_problems(&self) {
        eventually(&format!("{} has no problems", self.name), || {
            self.target()["status"]["problems"].is_null()
        });
    }

    /// Waits for a line of `status.problems` that holds the text, and returns it.
    #[track_caller]
    pub fn wait_for_problem(&self, text: &str) -> String {
        eventually(
            &format!("the problems of {} mention {text:?}", self.name),
            || {
                let status = self.target()["status"].take();
                let mut lines = status["problems"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str);
                lines
                    .find(|line| line.contains(text))
                    .map(String::from)
                    .ok_or(format!("{status:#}"))
            },
        )
    }

    /// Waits until this member's entry for a hub object is in a state, and returns the entry.
    #[track_caller]
    pub fn wait_for_state(&self, key: &str, state: &str) -> Value {
        eventually(&format!("{key} is {state} on {}", self.name), || {
            let status = self.hub.find(&status_key(key)).unwrap_or_default();
            let entry = &status["members"][&self.name];
            if entry["state"] == state {
                Ok(entry.clone())
            } else {
                Err(entry.to_string())
            }
        })
    }

    /// Waits until each member's Lease on the hub has been renewed that many times.
    #[track_caller]
    pub fn wait_for_heartbeats(members: &[&Self], count: usize) {
        for _ in 0..count {
            let before: Vec<_> = members.iter().map(|member| member.heartbeat()).collect();
            for (member, before) in members.iter().zip(before) {
                eventually(&format!("{} renews its Lease", member.name), || {
                    member.heartbeat() != before
                });
            }
        }
    }

    fn heartbeat(&self) -> Option<Value> {
        self.hub.find(&format!(
            "Lease.coordination.k8s.io/{HOME}/sync-target-{}",
            self.name
        ))
    }

    /// Hands on the member, at home in the Namespace that stands for the fleet's. Waits until that exists.
    #[track_caller]
    pub fn copies(&self) -> Client {
        self.plane
            .cluster
            .in_namespace(&self.namespace_for(&self.fleet))
    }

    /// Waits for the member's Namespace that stands for one of the hub's, and returns its name.
    #[track_caller]
    pub fn namespace_for(&self, hub_namespace: &str) -> String {
        let locator = format!("/{}/{hub_namespace}", self.name);
        eventually(
            &format!("{} has a Namespace for {hub_namespace}", self.name),
            || {
                let all = self.plane.cluster.list("Namespace");
                let found = all.iter().find(|namespace| {
                    namespace
                        .annotation("syncpod.dev/locator")
                        .ends_with(&locator)
                });
                found.map(|namespace| namespace.name().to_owned())
            },
        )
    }

    /// Frees the real node of the copies' pods. It ignores errors, because a second panic would abort every test.
    pub fn delete_namespaces(&self) {
        let request = |method, path: &str| {
            self.plane
                .cluster
                .request(method, path, &Value::Null)
                .unwrap_or_default()
        };
        for namespace in request("GET", "/api/v1/namespaces")["items"]
            .as_array()
            .into_iter()
            .flatten()
        {
            if namespace
                .annotation("syncpod.dev/locator")
                .contains(&format!("/{}/", self.name))
            {
                request(
                    "DELETE",
                    &format!("/api/v1/namespaces/{}", namespace.name()),
                );
            }
        }
    }

    /// Waits until the copy of one of the fleet's ConfigMaps holds this value.
    #[track_caller]
    pub fn wait_for_value(&self, config_map: &str, value: &str) {
        let (copies, key) = (self.copies(), format!("ConfigMap/{config_map}"));
        let look = || copies.find(&key).unwrap_or_default()["data"]["key"].clone();
        eventually_eq(
            &format!("{key} holds {value} on {}", self.name),
            look,
            value,
        );
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let path = format!("/apis/syncpod.dev/v1alpha1/synctargets/{}", self.name);
        if std::thread::panicking() {
            let target = self
                .hub
                .request("GET", &path, &Value::Null)
                .unwrap_or_default();
            eprintln!(
                "--- status of the target {}\n{}",
                self.name, target["status"]
            );
        }
        let _ = self.hub.request("DELETE", &path, &Value::Null);
    }
}

/// A spec that sends these resources down and collects their status.
pub fn sending(resources: &[&str]) -> Value {
    let rule = |resource| json!({"resource": resource, "collectStatus": true});
    json!({"resources": resources.iter().map(rule).collect::<Value>()})
}
