//! Charts, beside the real Helm.

mod apis;
mod bad_input;
mod mishaps;
mod origins;
mod repeats;
mod side_by_side;
mod values;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

/// A ConfigMap that shows the chart's version and values.
const SHOW: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-{{ .Chart.Name }}}
data: {version: "v{{ .Chart.Version }}", added: "", values: {{ toJson .Values | quote }}}
"#;

/// A Secret with a password that `lookup` keeps, and a token that is new on every render.
const RANDOM: &str = r#"
{{- $namespace := .Values.secretNamespace | default .Release.Namespace }}
{{- $old := lookup "v1" "Secret" $namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: {{ $namespace }}}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $old }}
  token: {{ randAlphaNum 16 | b64enc }}
"#;

fn metadata(name: &str, version: &str) -> String {
    format!("apiVersion: v2\nname: {name}\nversion: {version}\n")
}

/// A folder in which `sync` runs without a cluster.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(temp_dir())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// A chart with the template [`SHOW`], named as its folder is.
    fn chart(&self, folder: &str, version: &str) -> PathBuf {
        let name = Path::new(folder).file_name().unwrap().to_str().unwrap();
        self.write(&format!("{folder}/Chart.yaml"), metadata(name, version))
            .write(&format!("{folder}/templates/show.yaml"), SHOW)
            .path(folder)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = sync(&["--name", "web", "-n", "home"]);
        command.args(args).current_dir(&self.0);
        command
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> Run {
        run(Programs::new().give(&mut self.command(args)))
    }

    #[track_caller]
    fn print(&self, from: &str, flags: &[&str]) -> Run {
        self.run(&[&["--print-db", "-f", from], flags].concat())
    }
}

/// The objects that `--print-db` has printed.
#[track_caller]
fn objects(printed: Run) -> Vec<Value> {
    let text = printed.exits(0).stdout;
    text.split("\n---\n").map(yaml).collect()
}

/// The name and the version in each ConfigMap of [`SHOW`].
#[track_caller]
fn versions(printed: Run) -> String {
    let words = |it: &Value| format!("{} {}", it.name(), it.text("/data/version"));
    Vec::from_iter(objects(printed).iter().map(words)).join(", ")
}

/// A set whose `sync` has programs that log their starts.
struct ChartSet {
    s: Scenario,
    programs: Programs,
}

impl ChartSet {
    /// Its folder has a `sync.yaml`, and in `chart` a chart with these templates.
    fn on(plane: &ControlPlane, templates: &[&str]) -> Self {
        let s = Scenario::on(plane);
        s.write("sync.yaml", "chart: {from: chart}\n")
            .write("chart/Chart.yaml", metadata("app", "1.0.0"));
        for (index, template) in templates.iter().enumerate() {
            let template = template.replace("GROUP", &s.group());
            s.write(&format!("chart/templates/{index}.yaml"), template);
        }
        let programs = Programs::new();
        Self { s, programs }
    }

    fn shared(templates: &[&str]) -> Self {
        Self::on(&ControlPlane::shared(), templates)
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> Run {
        run(self.programs.give(&mut self.s.command(args)))
    }

    #[track_caller]
    fn sync(&self, flags: &[&str]) -> Report {
        let args = [&["--run-once", "--wait", "-o", "json"], flags].concat();
        self.run(&args).exits(0).report()
    }

    #[track_caller]
    fn pod(&self, flags: &[&str]) -> Daemon {
        let args = [&["--poll", "200ms"], flags].concat();
        Daemon::start(self.programs.give(&mut self.s.command(&args)))
    }

    /// Since the last call.
    fn helm_starts(&self) -> usize {
        let starts = self.programs.take_starts();
        starts.iter().filter(|it| it.starts_with("helm")).count()
    }

    #[track_caller]
    fn assert_settled(&self, flags: &[&str]) {
        let audit = self.s.audit();
        self.sync(flags);
        audit.assert_no_writes();
    }

    /// Shows that one more run starts no Helm and writes nothing.
    #[track_caller]
    fn assert_kept(&self, flags: &[&str]) {
        self.helm_starts();
        self.assert_settled(flags);
        assert_eq!(self.helm_starts(), 0);
    }
}
