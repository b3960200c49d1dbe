//! `--print-install` for sources that need programs.

mod addresses;
mod folders;
mod image;
mod roles;

use std::path::Path;
use std::process::Command;

use crate::harness::*;

const MANIFEST: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
const CHART: &str = "{apiVersion: v2, name: web, version: 1.0.0}";

/// `sync ARGS` for the set `web`, without a cluster.
fn sync_in(folder: &Path, programs: &Programs, args: &[&str]) -> Command {
    let mut command = sync(&["--name=web", "--namespace=home"]);
    programs.give(command.args(args).current_dir(folder));
    command
}

fn print_install(folder: &Path, programs: &Programs, args: &[&str]) -> Command {
    let mut command = sync_in(folder, programs, args);
    command.args(["--print-install", "--image=example.test/sync:1", "-o=json"]);
    command
}

/// A run of [`print_install`] that has succeeded.
struct Printed(Run);

impl Printed {
    #[track_caller]
    fn by(command: &mut Command) -> Self {
        Self(run(command).exits(0))
    }

    fn object(&self, kind: &str) -> Value {
        let list: Value = serde_json::from_str(&self.0.stdout).unwrap();
        let mut objects = list["items"].as_array().unwrap().iter();
        objects.find(|it| it["kind"] == kind).unwrap().clone()
    }

    fn pod(&self) -> Value {
        self.object("Deployment")["spec"]["template"]["spec"].take()
    }

    /// The value of one of the pod's flags.
    fn flag(&self, name: &str) -> Option<String> {
        let (pod, prefix) = (self.pod(), format!("--{name}="));
        let mut args = pod["containers"][0]["args"].as_array()?.iter();
        args.find_map(|it| Some(it.as_str()?.strip_prefix(&prefix)?.into()))
    }

    fn has_scratch(&self) -> bool {
        let pod = self.pod();
        let mut volumes = pod["volumes"].as_array().into_iter().flatten();
        let has_volume = volumes.any(|it| it["emptyDir"]["medium"] == "Memory");
        let limit = pod.text("/containers/0/resources/limits/memory");
        assert_eq!(limit != "256Mi", has_volume, "{}", self.0);
        assert_eq!(self.0.mentions("--target programs"), has_volume);
        has_volume
    }
}
