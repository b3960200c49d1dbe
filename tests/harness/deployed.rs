//! `sync` as real pods: the manifests of `deploy/`, with a scenario's bundle mounted from a ConfigMap.

use std::fs;
use std::sync::Once;

use serde_json::{Value, json};

use super::{
    CONTAINER, Image, Manifest, Programs, Run, Scenario, object, run, run_with_input, sync, yaml,
};

/// The label selector of the pods of `deploy/`.
pub const SYNC_PODS: &str = "app.kubernetes.io/name=sync";

/// The commands that a run of `--print-install` has logged, which create the pod's Secrets.
pub fn secret_commands(printed: &Run) -> Vec<&str> {
    let lines = printed.stderr.lines();
    Vec::from_iter(lines.filter_map(|line| line.strip_prefix("the pod waits for this Secret: ")))
}

/// Loads that image onto the node, once, and returns its name.
pub fn image_with_programs() -> &'static str {
    const IMAGE: &str = "syncpod:programs";
    static LOADED: Once = Once::new();
    LOADED.call_once(|| Image::sync_with_programs().load(IMAGE));
    IMAGE
}

impl Scenario {
    /// Applies the output of `--print-install` for the image with the programs, and runs the commands of its log.
    /// Files in `flags` are in the scenario's folder. It does not wait.
    #[track_caller]
    pub fn install(&self, source: &str, flags: &[&str], variables: &[(&str, &str)]) -> Run {
        let mut print = sync(&["--name", &self.name, "-n", &self.namespace, "-f", source]);
        print
            .args(flags)
            .args(["--print-install", "--image", image_with_programs()])
            .env("KUBECONFIG", self.plane.admin.kubeconfig())
            .envs(variables.iter().copied())
            .current_dir(self.folder());
        let printed = run(Programs::new().give(&mut print)).exits(0);
        let kubectl = || self.plane.admin.tool("kubectl");
        for command in secret_commands(&printed) {
            let words = command.split(' ').skip(1);
            run(kubectl().args(words).current_dir(self.folder())).exits(0);
        }
        let apply = ["apply", "--warnings-as-errors", "-f", "-"];
        run_with_input(kubectl().args(apply), &printed.stdout).exits(0);
        printed
    }

    /// Mounts the bundle, applies its printed roles, and starts the pods with these further flags. It does not wait.
    #[track_caller]
    pub fn deploy(&self, replicas: u32, flags: &[&str]) {
        self.mount_bundle();
        self.apply_printed_roles();
        self.cluster
            .apply(yaml(include_str!("../../deploy/serviceaccount.yaml")));
        self.cluster
            .apply(yaml(include_str!("../../deploy/service.yaml")));
        self.cluster
            .apply(self.deployment(flags).with("/spec/replicas", replicas));
    }

    /// Copies the files at the top of the bundle's folder into the ConfigMap that the pods mount.
    #[track_caller]
    pub fn mount_bundle(&self) {
        let mut mounted = object("v1", "ConfigMap", "bundle");
        for entry in fs::read_dir(&self.bundle).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_name().unwrap().to_str().unwrap();
            mounted["data"][name] = fs::read_to_string(&path).unwrap().into();
        }
        self.cluster.apply(mounted);
    }

    /// Applies `--print-rbac` for the present bundle.
    #[track_caller]
    pub fn apply_printed_roles(&self) {
        let roles = self.run(&["--print-rbac"]).exits(0).stdout;
        let mut kubectl = self.plane.admin.tool("kubectl");
        run_with_input(kubectl.args(["apply", "-f", "-"]), roles).exits(0);
    }

    fn deployment(&self, flags: &[&str]) -> Value {
        let mut deployment = yaml(include_str!("../../deploy/deployment.yaml"));
        let container = deployment.pointer_mut(CONTAINER).unwrap();
        container["volumeMounts"] = json!([{"name": "bundle", "mountPath": "/bundle"}]);
        let args = container["args"].as_array_mut().unwrap();
        args.extend(["--name", &self.name, "-f", "/bundle"].map(Value::from));
        args.extend(flags.iter().copied().map(Value::from));
        deployment.with(
            "/spec/template/spec/volumes",
            json!([{"name": "bundle", "configMap": {"name": "bundle"}}]),
        )
    }
}
