//! One set on one cluster: a bundle folder to edit, and `sync` to run on it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use tempfile::TempDir;

use super::audit::Audit;
use super::pods::{LivePod, NamespaceCleanup};
use super::process::isolated;
use super::{Client, ControlPlane, Daemon, Identity, Manifest, Pods, Proxy, Report, Run};
use super::{eventually, namespace, run, sync, sync_binary, temp_dir, tools};

pub struct Scenario {
    /// The set's name, which no other scenario has.
    pub name: String,
    /// The set's Namespace. It exists from the start and is not part of the bundle.
    pub namespace: String,
    /// The test's own hands, at home in that Namespace and absent from the audit log.
    pub cluster: Client,
    /// Who `sync` runs as. At first an administrator that only this scenario uses.
    pub identity: Identity,
    /// What `-f` names. At first an empty folder of this scenario's own.
    pub bundle: PathBuf,
    pub plane: ControlPlane,
    files: TempDir,
    cleanup: Option<Arc<NamespaceCleanup>>,
}

impl Scenario {
    /// On the control plane that the tests share.
    pub fn shared() -> Self {
        Self::on(&ControlPlane::shared())
    }

    /// On the one-node cluster that the tests in `tests/node` share.
    pub fn with_real_pods() -> Self {
        Self::on(&ControlPlane::with_real_node())
    }

    pub fn on(plane: &ControlPlane) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let (name, home) = (format!("set{number}"), format!("ns{number}"));
        plane.cluster.create(namespace(&home));
        let files = temp_dir();
        let cleanup = NamespaceCleanup::of(plane, &home);
        Self {
            name,
            cluster: plane.cluster.in_namespace(&home),
            namespace: home,
            identity: plane.new_user(),
            bundle: files.path().to_owned(),
            plane: plane.clone(),
            files,
            cleanup,
        }
    }

    /// Another set, with its own bundle and user, in the same Namespace.
    pub fn sibling(&self) -> Self {
        Self {
            namespace: self.namespace.clone(),
            cluster: self.cluster.clone(),
            cleanup: self.cleanup.clone(),
            ..Self::on(&self.plane)
        }
    }

    /// The same set, with a bundle and a user of its own.
    pub fn rival(&self) -> Self {
        Self {
            name: self.name.clone(),
            ..self.sibling()
        }
    }

    /// Moves the set into a new Namespace of this name, for a bundle that names its own.
    pub fn in_namespace(mut self, name: &str) -> Self {
        self.plane.cluster.create(namespace(name));
        self.cluster = self.cluster.in_namespace(name);
        self.namespace = name.into();
        self.cleanup = NamespaceCleanup::of(&self.plane, name);
        self
    }

    /// A name for a cluster-scoped object that no other scenario uses.
    pub fn unique(&self, name: &str) -> String {
        format!("{name}-{}", self.name)
    }

    /// An API group that no other scenario uses.
    pub fn group(&self) -> String {
        format!("{}.example.test", self.name)
    }

    /// The key of the set's record.
    pub fn record(&self) -> String {
        format!("ConfigMap/{}/sync-{}", self.namespace, self.name)
    }

    pub fn lease(&self) -> String {
        format!("Lease.coordination.k8s.io/sync-{}", self.name)
    }

    /// Spares the next writer the wait for the term of one that was killed.
    pub fn free_lease(&self) {
        if self.cluster.exists(&self.lease()) {
            let free = serde_json::json!({"spec": {"holderIdentity": ""}});
            self.cluster.patch(&self.lease(), free);
        }
    }

    /// Puts a manifest into the bundle, in place of any with the same key.
    pub fn add(&self, manifest: Value) -> &Self {
        self.write(&file_name(&manifest.key()), format!("{manifest:#}\n"))
    }

    pub fn add_all(&self, manifests: impl IntoIterator<Item = Value>) -> &Self {
        manifests.into_iter().fold(self, Self::add)
    }

    /// Takes a manifest out of the bundle, by its key as written.
    #[track_caller]
    pub fn remove(&self, key: &str) -> &Self {
        assert!(
            fs::remove_file(self.folder().join(file_name(key))).is_ok(),
            "the bundle has no {key}"
        );
        self
    }

    /// Writes any file of the bundle. A running `sync` never sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let (staging, target) = (temp_dir(), self.folder().join(name));
        let draft = staging.path().join("draft");
        fs::write(&draft, content).unwrap();
        // A file that was written just now may be incomplete, so the pod would wait for it.
        let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(60);
        fs::File::open(&draft)
            .unwrap()
            .set_modified(earlier)
            .unwrap();
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::rename(draft, target).unwrap();
        self
    }

    /// The folder that [`Self::add`] and [`Self::write`] fill.
    pub fn folder(&self) -> &Path {
        self.files.path()
    }

    /// Sends `sync` through a new fault proxy from now on.
    pub fn proxy(&mut self) -> Proxy {
        let proxy = Proxy::https(&self.identity);
        self.identity = proxy.identity();
        proxy
    }

    /// Sets the fate of the pods in this Namespace whose names start with `prefix`.
    pub fn treat_pods(&self, prefix: &str, fate: Pods) {
        self.plane
            .kubelet()
            .treat(&format!("{}/{prefix}", self.namespace), fate);
    }

    /// The pods in this Namespace that a label selector such as `app=web` matches, unless they are being deleted.
    #[track_caller]
    pub fn pods(&self, selector: &str) -> Vec<LivePod> {
        LivePod::list(&self.plane, &self.namespace, selector)
    }

    /// Waits until there are exactly `N` such pods, all of them ready: `let [web] = s.ready_pods("app=web")`.
    #[track_caller]
    pub fn ready_pods<const N: usize>(&self, selector: &str) -> [LivePod; N] {
        eventually(&format!("{N} pods with {selector} are ready"), || {
            let pods = self.pods(selector);
            let ready = pods.iter().filter(|pod| pod.is_ready()).count();
            let seen = format!("{ready} of {}", pods.len());
            pods.try_into().ok().filter(|_| ready == N).ok_or(seen)
        })
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Run {
        self.plane
            .admin
            .kubectl(&[&["--namespace", &self.namespace], args].concat())
    }

    /// Runs commands as a user types them, in [`Self::folder`] and with `kubectl sync` as this identity.
    #[track_caller]
    pub fn shell(&self, commands: &str) -> Run {
        let programs = temp_dir();
        let link = |target: PathBuf, name| symlink(target, programs.path().join(name)).unwrap();
        for name in ["age-keygen", "helm", "kubectl", "kustomize", "sops"] {
            link(tools::path(name), name);
        }
        link(sync_binary(), "kubectl-sync");
        let system = std::env::var("PATH").unwrap();
        let mut shell = isolated("bash");
        shell
            .env("PATH", format!("{}:{system}", programs.path().display()))
            .env("KUBECONFIG", self.identity.kubeconfig());
        run(shell.current_dir(self.folder()).args(["-c", commands]))
    }

    /// The requests of `sync` from now on.
    pub fn audit(&self) -> Audit {
        self.plane.audit(&self.identity)
    }

    /// `sync ARGS` for this set, bundle and identity.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = sync(&["--name", &self.name, "--namespace", &self.namespace]);
        command
            .arg("--kubeconfig")
            .arg(self.identity.kubeconfig())
            .arg("-f")
            .arg(&self.bundle)
            .args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Run {
        run(&mut self.command(args))
    }

    /// `sync status`, `history`, `rollback` or `retry` for this set, without its bundle.
    pub fn subcommand(&self, args: &[&str]) -> Command {
        let mut command = sync(args);
        command.args(["--name", &self.name, "--namespace", &self.namespace]);
        command.arg("--kubeconfig").arg(self.identity.kubeconfig());
        command
    }

    #[track_caller]
    pub fn ask(&self, args: &[&str]) -> Run {
        run(&mut self.subcommand(args))
    }

    /// The stored revisions, as in `1 ready*, 2 failed`. The star marks the current one.
    #[track_caller]
    pub fn revisions(&self) -> String {
        let list = self.ask(&["history", "-o", "json"]).exits(0).report().0;
        let words = list.as_array().unwrap().iter().map(|entry| {
            let star = if entry["current"] == true { "*" } else { "" };
            format!(
                "{} {}{star}",
                entry["revision"],
                entry["state"].as_str().unwrap()
            )
        });
        Vec::from_iter(words).join(", ")
    }

    /// Waits until `sync status` exits 1 with all of these words, and returns that run.
    #[track_caller]
    pub fn wait_for_cause(&self, words: &[&str]) -> Run {
        let says_all = |run: &Run| words.iter().all(|it| run.stdout.contains(it));
        let run = eventually(&format!("sync status says {words:?}"), || {
            let run = self.ask(&["status"]);
            if says_all(&run) { Ok(run) } else { Err(run) }
        });
        run.exits(1)
    }

    #[track_caller]
    pub fn hash(&self) -> String {
        self.run(&["--hash"]).exits(0).stdout.trim().into()
    }

    /// Makes these manifests the content of one file, so that a running `sync` never sees half of them.
    pub fn release(&self, manifests: impl IntoIterator<Item = Value>) -> &Self {
        let items = Vec::from_iter(manifests);
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": items});
        self.write("release.json", list.to_string())
    }

    /// One pass with a JSON report, whatever its exit code.
    #[track_caller]
    pub fn try_sync(&self, args: &[&str]) -> Run {
        self.run(&[&["--run-once", "-o", "json"], args].concat())
    }

    /// One pass that must succeed.
    #[track_caller]
    pub fn sync(&self) -> Report {
        self.sync_with(&[])
    }

    #[track_caller]
    pub fn sync_with(&self, args: &[&str]) -> Report {
        self.try_sync(args).exits(0).report()
    }

    #[track_caller]
    pub fn daemon(&self, args: &[&str]) -> Daemon {
        Daemon::start(&mut self.command(args))
    }

    /// Shows that one more pass succeeds and writes nothing.
    #[track_caller]
    pub fn assert_settled(&self) {
        self.assert_settled_with(&[]);
    }

    /// Stops the pod once it has finished a pass, and shows that it left nothing to do. That last pass runs as
    /// another user, because an Event of the pod may reach the server after the pod has gone.
    #[track_caller]
    pub fn assert_settled_after(mut self, pod: Daemon) {
        eventually("a pass has succeeded", || {
            pod.status().0["lastPass"]["succeeded"] == true
        });
        pod.wait_until_recorded();
        pod.stop();
        self.identity = self.plane.new_user();
        self.assert_settled();
    }

    #[track_caller]
    pub fn assert_settled_with(&self, args: &[&str]) {
        let audit = self.audit();
        let report = self.sync_with(args);
        assert!(
            !audit.requests().is_empty(),
            "the audit log shows no request of {}",
            self.identity.user
        );
        let writes = audit.all_writes();
        assert!(
            writes.is_empty(),
            "one more pass wrote {writes:#?}\n{report}"
        );
    }
}

fn file_name(key: &str) -> String {
    format!("{}.json", key.replace('/', "_"))
}
