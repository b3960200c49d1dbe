//! A platform in a Git repository: `cluster/sync.yaml` lists the sets, and each has a folder under `sets/`.

use std::cell::OnceCell;
use std::ops::Deref;

use serde_json::{Value, json};

use super::endpoints::Endpoints;
use super::{Daemon, GitRepository, Manifest, Programs, Report, Run, Scenario, eventually, run};
use super::{config_map, eventually_eq, namespace, role, role_binding, rule, service_account};

/// The folder of the platform's `sync.yaml`.
pub const PLATFORM_FOLDER: &str = "cluster";

/// The entry of `sets` for the folder that [`GitRepository::fill`] writes.
pub fn entry(name: &str) -> Value {
    json!({"name": name, "path": format!("../sets/{name}")})
}

pub fn entry_after(name: &str, needed: &str) -> Value {
    entry(name).with("/dependsOn", [needed])
}

impl GitRepository {
    /// Makes these the platform's entries.
    pub fn list(&self, entries: impl IntoIterator<Item = Value>) -> &Self {
        let settings = json!({"sets": Vec::from_iter(entries)});
        let text = serde_yaml::to_string(&settings).unwrap();
        self.write(&format!("{PLATFORM_FOLDER}/sync.yaml"), text)
    }

    /// Makes these the content of the set's `all.json`.
    pub fn fill(&self, set: &str, manifests: impl IntoIterator<Item = Value>) -> &Self {
        self.write(&format!("sets/{set}/all.json"), list_of(manifests))
    }

    /// Makes the set unreadable until the next [`Self::fill`].
    pub fn spoil(&self, set: &str) -> &Self {
        self.write(&format!("sets/{set}/all.json"), "{\"kind\": ")
    }

    /// Makes the set a chart with this one template.
    pub fn chart(&self, set: &str, template: &str) -> &Self {
        let chart = format!("{{apiVersion: v2, name: {set}, version: 1.0.0}}");
        self.write(&format!("sets/{set}/Chart.yaml"), chart)
            .write(&format!("sets/{set}/templates/all.yaml"), template)
    }
}

pub fn list_of(manifests: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(manifests)}).to_string()
}

impl Scenario {
    /// The key of the record of one of the platform's sets.
    pub fn record_of(&self, set: &str) -> String {
        format!("{}.{set}", self.record())
    }

    /// The platform's set that owns the object, or else all of its owner mark.
    #[track_caller]
    pub fn set_of(&self, key: &str) -> String {
        let object = self.cluster.get(key);
        let mark = object.annotation("syncpod.dev/owner");
        let rest = mark.strip_prefix(&format!("{}/{}.", self.namespace, self.name));
        let set = rest.and_then(|rest| rest.split(':').next());
        set.unwrap_or(mark).into()
    }

    #[track_caller]
    pub fn uid(&self, key: &str) -> String {
        self.cluster.get(key).uid().into()
    }

    /// What each of these ConfigMaps holds at `/data/key`, with `-` for an absent one.
    #[track_caller]
    pub fn values<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        names.map(|name| {
            let found = self.cluster.find(&format!("ConfigMap/{name}"));
            found.map_or("-".into(), |it| it.text("/data/key").into())
        })
    }

    /// The records, histories and Leases under this name.
    pub fn bookkeeping(&self) -> Vec<String> {
        let kinds = ["ConfigMap", "Secret", "Lease.coordination.k8s.io"];
        let all = kinds.iter().flat_map(|it| self.cluster.list_everywhere(it));
        let own = format!("sync-{}", self.name);
        let own = all.filter(|it| it.name().split('.').next() == Some(&own));
        own.map(|it| it.key()).collect()
    }
}

impl Report {
    pub fn sets(&self) -> impl Iterator<Item = &Value> {
        self.0["sets"].as_array().into_iter().flatten()
    }

    /// One set's part of a platform's report.
    #[track_caller]
    pub fn set(&self, name: &str) -> Self {
        let Some(set) = self.sets().find(|set| set["name"] == name) else {
            panic!("the report has no set {name}\n{:#}", self.0)
        };
        Self(set.clone())
    }

    /// By name, as in `app waiting, db progressing`. A set that has been removed is left out.
    pub fn set_states(&self) -> String {
        let present = self.sets().filter(|set| set["status"] != "removed");
        let words = present.map(|set| format!("{} {}", set.text("/name"), set.text("/status")));
        let mut words = Vec::from_iter(words);
        words.sort();
        words.join(", ")
    }

    fn platform_summary(&self) -> String {
        let messages = Vec::from_iter(self.sets().map(|set| set.text("/message")));
        let (source, errors) = (&self.0["source"], &self.0["errors"]);
        format!("{} at {source}; {messages:?}; {errors}", self.set_states())
    }
}

impl Endpoints {
    /// Waits until the pod has this commit, its sets are in these [`Report::set_states`], and `is_over` holds.
    #[track_caller]
    fn wait_for_platform(&self, commit: &str, states: &str, is_over: impl Fn() -> bool) -> Report {
        eventually(&format!("{states} at {commit}"), || {
            let report = self.status();
            let has_commit = report.0.text("/source").contains(&commit[..7]);
            match has_commit && report.set_states() == states && is_over() {
                true => Ok(report),
                false => Err(report.platform_summary()),
            }
        })
    }

    /// Waits until the pod has this commit, and its sets are in these [`Report::set_states`].
    #[track_caller]
    pub fn wait_for_sets(&self, commit: &str, states: &str) -> Report {
        self.wait_for_platform(commit, states, || true)
    }
}

/// Who brings a commit to the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    OneOff,
    Pod,
}

/// It has the methods of its [`Scenario`], whose name is the platform's.
pub struct Platform {
    /// It is dropped before the folders that it reads.
    pod: OnceCell<Daemon>,
    pub scenario: Scenario,
    pub git: GitRepository,
    pub programs: Programs,
    writer: Writer,
}

impl Platform {
    pub fn shared(writer: Writer) -> Self {
        let (mut scenario, git) = (Scenario::shared(), GitRepository::new());
        scenario.bundle = format!("{}//{PLATFORM_FOLDER}?ref=main", git.url()).into();
        Self {
            scenario,
            git,
            programs: Programs::new(),
            writer,
            pod: OnceCell::new(),
        }
    }

    /// It starts with the first call. No timer helps it, apart from the poll.
    pub fn pod(&self) -> &Daemon {
        self.pod.get_or_init(|| {
            let mut command = self.command(&["--leader-elect", "--poll=300ms", "--interval=1h"]);
            Daemon::start(self.programs.give(&mut command))
        })
    }

    /// Commits the work tree, and runs `sync` on that with a JSON report.
    #[track_caller]
    pub fn commit_and_run(&self, args: &[&str]) -> Run {
        self.git.commit();
        let mut command = self.command(&[args, &["-o", "json"]].concat());
        run(self.programs.give(&mut command))
    }

    /// Commits the work tree, and shows that the writer leaves the sets in these [`Report::set_states`].
    #[track_caller]
    pub fn deliver(&self, states: &str) -> Report {
        if self.writer == Writer::Pod {
            let (commit, pod) = (self.git.commit(), self.pod());
            let is_over = || {
                states.contains("progressing")
                    || pod.metric("sync_executions_inflight") == Some(0.0)
            };
            return pod.wait_for_platform(&commit, states, is_over);
        }
        let run = self.commit_and_run(&["--run-once", "--wait"]);
        let report = run.report();
        assert_eq!(report.set_states(), states, "{run}");
        let is_fine = |set: &Value| matches!(set.text("/status"), "ready" | "removed" | "held");
        run.exits(if report.sets().all(is_fine) { 0 } else { 1 });
        report
    }

    /// Deletes a ConfigMap, and shows that it comes back with this value while the sets stay in these states.
    #[track_caller]
    pub fn assert_repairs(&self, name: &str, value: &str, states: &str) {
        self.cluster.delete(&format!("ConfigMap/{name}"));
        if self.writer == Writer::OneOff {
            self.deliver(states);
        }
        eventually_eq("it is repaired", || self.values([name]), [value]);
    }
}

impl Deref for Platform {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.scenario
    }
}

/// The entry of a set that acts as the account of [`tenancy`].
pub fn tenant(name: &str, home: &str) -> Value {
    entry(name)
        .with("/namespace", home)
        .with("/serviceAccount", "deployer")
}

/// A tenant's Namespace, an account that may manage ConfigMaps and Secrets there, and the ConfigMap `quota`.
pub fn tenancy(home: &str) -> Vec<Value> {
    let verbs = "get list watch create update patch delete";
    let rules = [
        rule("", "configmaps secrets", verbs),
        // The guards read these before a delete.
        rule("", "persistentvolumeclaims pods", "get list"),
    ];
    let inside = [
        service_account("deployer"),
        role("deployer").with("/rules", rules),
        role_binding("deployer").with("/subjects/0/namespace", home),
        config_map("quota", "small"),
    ];
    let inside = inside.map(|it| it.in_namespace(home));
    [&[namespace(home)], &inside[..]].concat()
}

/// A template of the ConfigMap `copy`, which holds what `lookup` finds in another.
pub fn copying(namespace: &str, name: &str) -> String {
    let found = format!(r#"(lookup "v1" "ConfigMap" "{namespace}" "{name}")"#);
    let value = format!(r#"{{{{ dig "data" "key" "nothing" {found} }}}}"#);
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: copy}}\ndata:\n  key: {value}\n")
}
