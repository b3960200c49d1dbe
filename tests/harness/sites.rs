//! A fleet of real `--pinned` processes, each on its own folder of one repository.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::platform::list_of;
use super::*;

/// The Namespace in `fleet.yaml`. Each context's proxy puts its site's own in its place, so sites can share a server.
const HOME: &str = "fleet-home";

pub struct Site {
    pub context: &'static str,
    pub s: Scenario,
    /// Between the rollout and the server. The pod does not use it.
    pub proxy: Proxy,
}

impl Site {
    /// The context has only the Role of `docs/reference/rollout.md`.
    pub fn on(plane: &ControlPlane, context: &'static str) -> Self {
        let mut s = Scenario::on(plane);
        s.name = "web".into();
        let pipeline = plane.service_account(&s.namespace, "pipeline");
        let rules = [
            rule("", "configmaps", "get patch"),
            rule("coordination.k8s.io", "leases", "get"),
        ];
        let rules = rules.map(|it| it.with("/resourceNames", ["sync-web"]));
        plane.grant(&pipeline, Some(&s.namespace), &rules);
        let (proxy, home) = (Proxy::https(&pipeline), s.namespace.clone());
        proxy.rule(move |request| Fault::Rewrite(request.uri.replace(HOME, &home)));
        Self { context, s, proxy }
    }

    pub fn shared(context: &'static str) -> Self {
        Self::on(&ControlPlane::shared(), context)
    }

    pub fn pin(&self) -> String {
        let record = self.s.cluster.get(&self.s.record());
        record.annotation("syncpod.dev/pin").into()
    }

    pub fn value(&self) -> String {
        let [value] = self.s.values(["settings"]);
        value
    }

    /// Of rollouts, so far.
    pub fn writes(&self) -> usize {
        let requests = self.proxy.requests();
        requests.iter().filter(|it| it.is_write()).count()
    }
}

pub struct Sites<const N: usize> {
    pub sites: [Site; N],
    pub repository: GitRepository,
    files: TempDir,
}

impl<const N: usize> Sites<N> {
    pub fn new(mut sites: [Site; N]) -> Self {
        let (repository, files) = (GitRepository::new(), temp_dir());
        let mut kubeconfig = json!({"clusters": [], "users": [], "contexts": []});
        for site in &mut sites {
            let name = site.context;
            site.s.bundle = format!("{}//{name}?ref=main", repository.url()).into();
            let mut own = site.proxy.identity().kubeconfig_json();
            own["contexts"][0]["context"] = json!({"cluster": name, "user": name});
            for (list, entries) in kubeconfig.as_object_mut().unwrap() {
                let entry = own[list][0].take().with("/name", name);
                entries.as_array_mut().unwrap().push(entry);
            }
        }
        fs::write(files.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        Self {
            sites,
            repository,
            files,
        }
    }

    /// Lets the test add to the kubeconfig.
    pub fn edit_kubeconfig(&self, edit: impl FnOnce(&mut Value)) {
        let path = self.files.path().join("kubeconfig");
        let mut kubeconfig = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        edit(&mut kubeconfig);
        fs::write(path, kubeconfig.to_string()).unwrap();
    }

    pub fn stages(&self, stages: Value) {
        let fleet = json!({"name": "web", "namespace": HOME, "stages": stages});
        fs::write(self.files.path().join("fleet.yaml"), fleet.to_string()).unwrap();
    }

    /// Gives every site the ConfigMap `settings` with this value, and these other manifests.
    pub fn commit(&self, value: &str, others: &[Value]) -> String {
        let manifests = list_of([&[config_map("settings", value)], others].concat());
        for site in &self.sites {
            let file = format!("{}/all.json", site.context);
            self.repository.write(&file, &manifests);
        }
        self.repository.commit()
    }

    /// Returns once all are ready on the last commit.
    pub fn start_pods(&self, flags: &[&str]) -> [Daemon; N] {
        let flags = [&["--pinned"], flags].concat();
        let pods = self.sites.each_ref().map(|it| it.s.daemon(&flags));
        self.wait_until_on(&self.repository.head());
        pods
    }

    #[track_caller]
    pub fn wait_until_on(&self, commit: &str) {
        let flags = [
            "status",
            "--wait",
            "--timeout=60s",
            "--expect-source",
            commit,
        ];
        self.run(&flags).exits(0);
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = sync(args);
        command.args(["--fleet", "fleet.yaml", "--kubeconfig", "kubeconfig"]);
        command.current_dir(self.files.path());
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Run {
        run(&mut self.command(args))
    }

    pub fn values(&self) -> [String; N] {
        self.sites.each_ref().map(Site::value)
    }
}
