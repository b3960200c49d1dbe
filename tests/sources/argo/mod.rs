//! Argo CD's objects as sets, without a cluster. `tests/argo` compares them with the real Argo CD.

mod application_sets;
mod applications;
mod projects;

use crate::harness::argo_cd::application;
use crate::harness::platform::list_of;
use crate::harness::*;

/// No server has it: `--source-map` leads to the work tree.
const URL: &str = "https://git.invalid/fleet.git";

fn source(path: &str) -> Value {
    json!({"repoURL": URL, "path": path})
}

/// For the folder and the Namespace of its name.
fn app(name: &str) -> Value {
    application(name, source(name)).with("/spec/destination/namespace", name)
}

/// A repository whose folder `top` has the first objects.
struct Repository {
    files: GitRepository,
    programs: Programs,
}

impl Repository {
    fn with(top: impl IntoIterator<Item = Value>) -> Self {
        let repository = Self {
            files: GitRepository::new(),
            programs: Programs::new(),
        };
        repository.fill("top", top);
        repository
    }

    fn fill(&self, folder: &str, manifests: impl IntoIterator<Item = Value>) -> &Self {
        self.write(&format!("{folder}/all.yaml"), &list_of(manifests))
    }

    fn write(&self, path: &str, content: &str) -> &Self {
        self.files.write(path, content);
        self
    }

    fn run(&self, args: &[&str]) -> Run {
        let mut command = sync(&[
            "-f", ".//top", "--expand", "argocd", "--name", "prod", "-o", "json",
        ]);
        command
            .args(["--source-map", &format!("{URL}=.")])
            .args(args);
        run(self.programs.give(command.current_dir(self.files.path())))
    }

    /// The objects that declare sets, without Argo CD's Namespace.
    #[track_caller]
    fn sets(&self) -> String {
        let sets = yaml(&self.run(&["--print-sets"]).exits(0).stdout);
        let objects = sets
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["object"].as_str());
        let mut objects = Vec::from_iter(objects.map(|it| it.replace("/argocd/", "/")));
        objects.sort();
        objects.join(" ")
    }

    fn print(&self, application: &str, flags: &[&str]) -> Run {
        let only = format!("Application/argocd/{application}");
        self.run(&[&["--print-db", "--only", &only], flags].concat())
    }

    #[track_caller]
    fn objects(&self, application: &str) -> Vec<Value> {
        items(self.print(application, &[]))
    }
}

#[track_caller]
fn items(printed: Run) -> Vec<Value> {
    yaml(&printed.exits(0).stdout)["items"]
        .as_array()
        .unwrap()
        .clone()
}

fn names(objects: &[Value]) -> String {
    Vec::from_iter(objects.iter().map(Value::name)).join(" ")
}
