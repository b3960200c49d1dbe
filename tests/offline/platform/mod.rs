//! Platforms in the modes that need no cluster.

mod mistakes;
mod modes;
mod roles;
mod values;

use crate::folder::Folder;
use crate::harness::*;

const HEAD: &str = "name: prod\nnamespace: home\n";

/// A platform in `prod`. The first line of `rest` is the third of its `sync.yaml`.
fn platform(rest: &str) -> Folder {
    Folder::new().with("prod/sync.yaml", format!("{HEAD}{rest}"))
}

/// `base` has the Namespace that the apps are in, and `blog` follows `shop`.
fn example() -> Folder {
    let sets = "sets:
  - {name: blog, path: ../blog, namespace: web, dependsOn: [shop]}
  - {each: '../apps/*/prod', namespace: web}
  - {name: base, path: ../base, prune: false, rollbackOnFailure: True}
";
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: web}}";
    platform(sets)
        .with("base/a.yaml", namespace)
        .with("blog/a.json", secret("blog", "hunter22").to_string())
        .with("apps/shop/prod/a.json", config_map("shop", "1").to_string())
        .with(
            "apps/draft/dev/a.json",
            config_map("draft", "1").to_string(),
        )
}

fn on(folder: &Folder, args: &[&str]) -> Run {
    let mut command = sync(&[&["-f", ".//prod"], args].concat());
    let programs = Programs::new();
    run(programs.give(command.current_dir(folder.path(""))))
}

#[track_caller]
fn json_of(folder: &Folder, args: &[&str]) -> Value {
    let done = on(folder, &[args, &["-o", "json"]].concat()).exits(0);
    serde_json::from_str(&done.stdout).unwrap()
}

/// The text at this pointer in each item.
#[track_caller]
fn column<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap().iter();
    items.map(|it| it.text(pointer)).collect()
}
