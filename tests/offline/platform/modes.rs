//! What each mode prints for a platform.

use super::*;
use crate::folder::{documents, names};

#[test]
fn the_sets_are_listed_without_a_program_or_a_chart() {
    let tenant = Folder::new()
        .with("kustomization.yaml", "resources: [gone.yaml]")
        .with("sync.yaml", "namespace: theirs");
    let sets = "sets:
  - {name: far, chart: {from: 'https://me:hunter22@charts.invalid/x?token=hunter22', name: x}}
  - {name: near, path: ../near, dependsOn: [plain, far]}
  - {name: plain, path: plain, namespace: other}
  - {name: named, path: ../named}
  - {name: team, from: 'git+https://git.invalid/team.git'}
";
    let folder = platform(sets)
        .with("near/Chart.yaml", "name: near")
        .with("named/sync.yaml", "chart: {from: ../gone}")
        .with("prod/plain/a.yaml", "not even: [YAML");
    let map = format!(
        "git+https://git.invalid/team.git={}",
        tenant.path("").display()
    );
    let args = ["-f", ".//prod", "--print-sets", "--source-map", &map];
    let mut command = sync(&[&args[..], &["-o", "json"]].concat());

    let done = run(command.current_dir(folder.path("")).env("PATH", "")).exits(0);

    assert!(!done.mentions("hunter22"));
    let sets: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(
        column(&sets, "/name"),
        ["far", "named", "plain", "team", "near"]
    );
    assert_eq!(
        column(&sets, "/form"),
        ["chart", "chart", "plain", "kustomization", "chart"]
    );
    assert_eq!(
        column(&sets, "/namespace"),
        ["home", "home", "other", "theirs", "home"]
    );
    assert_eq!(sets[0]["source"], "https://charts.invalid/x");
    assert_eq!(
        sets[4],
        json!({"name": "near", "namespace": "home", "form": "chart", "source": "../near", "dependsOn": ["plain", "far"]})
    );
}

#[test]
fn the_table_has_a_row_for_each_chosen_set() {
    let table = "\
NAME   NAMESPACE   FORM    SOURCE              DEPENDS ON
base   home        plain   ../base             -
shop   web         plain   ../apps/shop/prod   -
blog   web         plain   ../blog             shop
";
    assert_eq!(on(&example(), &["--print-sets"]).exits(0).stdout, table);
    let chosen = json_of(&example(), &["--print-sets", "--only", "blog"]);
    assert_eq!(column(&chosen, "/name"), ["blog"]);
}

#[test]
fn a_single_set_is_one_row() {
    let folder = platform("").with("prod/kustomization.yaml", "resources: [gone.yaml]");
    assert_eq!(
        json_of(&folder, &["--print-sets"]),
        json!([{"name": "prod", "namespace": "home", "form": "kustomization", "source": ".//prod", "dependsOn": []}])
    );
}

#[test]
fn a_source_of_its_own_is_fetched_for_its_form() {
    let repository = GitRepository::with(&[("deploy/Chart.yaml", "name: a")]);
    let address = format!("{}//deploy", repository.url());
    let folder = platform(&format!("sets: [{{name: team, from: '{address}'}}]"));
    let sets = json_of(&folder, &["--print-sets"]);
    assert_eq!(sets[0]["form"], "chart");
    assert_eq!(sets[0]["source"], address);

    drop(repository);
    let done = on(&folder, &["--print-sets"]).exits(2);
    assert_eq!(done.says("the set team: .//prod/sync.yaml:3").stdout, "");
}

#[test]
fn each_names_a_set_by_what_its_stars_matched() {
    let sets = "sets:
  - {each: '../teams/*/app-*'}
  - {each: '../tools/*', name: 'tool-*', namespace: '*-system'}
";
    let mut folder = platform(sets).with("tools/notes.txt", "");
    for path in ["teams/red/app-a", "teams/red/other", "tools/dns"] {
        folder = folder.with(&format!("{path}/a.yaml"), "");
    }
    let sets = json_of(&folder, &["--print-sets"]);
    assert_eq!(column(&sets, "/name"), ["red-a", "tool-dns"]);
    assert_eq!(column(&sets, "/namespace"), ["home", "dns-system"]);
}

#[test]
fn the_database_has_the_sets_in_order_and_hides_secrets() {
    let done = on(&example(), &["--print-db"]).exits(0);

    assert!(!done.mentions("hunter22") && !done.mentions("aHVudGVyMjI"));
    let comments = done.stdout.lines().filter(|it| it.starts_with('#'));
    assert!(comments.eq(["# set base", "# set shop", "# set blog"]));
    let objects = documents(&done.stdout);
    assert_eq!(names(&objects), ["web", "shop", "blog"]);
    assert_eq!(objects[1]["metadata"]["namespace"], "web");
    assert_eq!(
        json_of(&example(), &["--print-db"])["items"],
        json!(objects)
    );
    let chosen = json_of(&example(), &["--print-db", "--only", "blog"]);
    assert_eq!(column(&chosen["items"], "/metadata/name"), ["blog"]);
}

#[test]
fn the_hash_follows_each_set() {
    let folder = example();
    let before = json_of(&folder, &["--hash"]);
    assert_eq!(before["objects"], 3);
    let hash = before.text("/hash");
    assert_eq!(on(&folder, &["--hash"]).stdout.trim(), hash);
    let alone = json_of(&folder, &["--hash", "--only", "shop"]);
    assert_eq!(alone["hash"], before["sets"]["shop"]);
    on(&folder, &["--print-db", "--expect-hash", hash]).exits(0);

    let folder = folder.with("apps/shop/prod/a.json", config_map("shop", "2").to_string());
    let after = json_of(&folder, &["--hash"]);
    for (pointer, is_same) in [
        ("/hash", false),
        ("/sets/shop", false),
        ("/sets/blog", true),
    ] {
        assert_eq!(
            before.text(pointer) == after.text(pointer),
            is_same,
            "{pointer}"
        );
    }
    let refused = on(&folder, &["--print-db", "--expect-hash", hash]);
    refused.exits(2).says("not the expected");
}

#[test]
fn the_plan_says_what_each_set_follows() {
    let plans = &json_of(&example(), &["--print-plan"])["sets"];
    assert_eq!(column(plans, "/name"), ["base", "shop", "blog"]);
    assert_eq!([&plans[0]["prune"], &plans[1]["prune"]], [false, true]);
    assert_eq!(plans[2]["follows"], json!(["base", "shop"]));
    assert!(plans[2]["install"].to_string().contains("Secret/web/blog"));
    let text = on(&example(), &["--print-plan"]).exits(0).stdout;
    assert!(text.starts_with("# set base\n# prune: false"), "{text}");
    assert!(text.contains("\n# set blog, after base, shop\n"), "{text}");
}

#[test]
fn a_set_that_cannot_be_loaded_stops_a_mode_only_if_it_is_chosen() {
    let folder = example().with("blog/b.yaml", "a: [");
    for mode in ["--print-db", "--hash", "--print-plan", "--print-rbac"] {
        let done = on(&folder, &[mode]).exits(2).says("b.yaml");
        assert_eq!(done.stdout, "", "{mode}");
        on(&folder, &[mode, "--only", "shop"]).exits(0);
    }
}

#[test]
fn only_needs_a_set_of_a_platform() {
    let single = platform("").with("prod/a.json", config_map("a", "1").to_string());
    for mode in [
        "--print-sets",
        "--print-db",
        "--hash",
        "--print-plan",
        "--print-rbac",
    ] {
        let args = [mode, "--only", "shoq"];
        on(&single, &args).exits(2).says("--only").says("no `sets`");
        on(&example(), &args).exits(2).says("shoq");
    }
}

#[test]
fn health_uses_the_rules_of_the_set_that_has_the_object() {
    let thing = |name: &str| {
        let metadata = json!({"name": name, "namespace": "home"});
        json!({"apiVersion": "example.test/v1", "kind": "Thing", "metadata": metadata, "status": {"size": 2}})
    };
    let sets = "sets:
  - {name: a, path: ../a, health: [{apiVersion: example.test/v1, current: status.size > 2}]}
  - {name: b, path: ../b, health: [{apiVersion: example.test/v1, current: status.size > 1}]}
";
    let live = ["a", "b", "c"].map(|it| thing(it).to_string());
    let folder = platform(sets)
        .with("a/a.json", &live[0])
        .with("b/a.json", &live[1])
        .with("live.yaml", live.join("\n---\n"));

    let done = folder.sync(&["health", "live.yaml", "-f", ".//prod", "-o", "json"]);

    let rows: Value = serde_json::from_str(&done.exits(0).stdout).unwrap();
    assert_eq!(
        column(&rows, "/health"),
        ["progressing", "ready", "progressing"]
    );
}
