//! Where a chart and its dependencies come from.

use super::*;
use crate::harness::charts::{ChartRepository, helm, package};
use crate::harness::registry::PASSWORD;

fn charts_under(folder: &Path) -> Vec<PathBuf> {
    if folder.join("Chart.yaml").exists() {
        return vec![folder.into()];
    }
    let entries = fs::read_dir(folder).into_iter().flatten();
    let inner = entries.flat_map(|it| charts_under(&it.unwrap().path()));
    inner.collect()
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn every_chart_of_the_corpus_equals_what_helm_prints() {
    let (f, charts, mirror) = (Folder::new(), charts_under(&corpus()), Mock::http());
    mirror.answer(|_| (404, ""));
    let map = format!("--source-map=https://={}/", mirror.url());
    assert!(charts.len() >= 5, "{charts:?}");
    for chart in &charts {
        let chart = chart.to_str().unwrap();
        let ours = f.print(chart, &["--show-secrets", &map]);
        let template = ["template", "web", chart, "-n", "home", "--include-crds"];
        let first = run(&mut helm(&template));
        if first.stderr.contains("missing in charts/") {
            ours.exits(2).says("a dependency cannot be fetched");
            continue;
        }
        let piped = |rendered: Run| {
            let mut command = f.command(&["-f", "-", "--print-db", "--show-secrets"]);
            run_with_input(&mut command, rendered.exits(0).stdout).exits(0)
        };
        let (ours, theirs) = (ours.exits(0).stdout, piped(first).stdout);
        if ours == theirs {
            continue;
        }
        let again = piped(run(&mut helm(&template))).stdout;
        assert_eq!(ours.lines().count(), theirs.lines().count(), "{chart}");
        for ((ours, theirs), again) in ours.lines().zip(theirs.lines()).zip(again.lines()) {
            assert!(ours == theirs || theirs != again, "{chart}: {ours}");
        }
    }
}

fn push(f: &Folder, chart: &Path, registry: &Registry, flags: &[&str]) {
    f.write("pushed.tgz", package(chart));
    let mut command = helm(&["push", "pushed.tgz", &registry.url("charts")]);
    run(registry.log_in(command.args(flags).current_dir(&f.0))).exits(0);
}

#[test]
fn a_folder_a_package_a_registry_and_a_repository_give_the_same_objects() {
    let (f, registry, repository) = (Folder::new(), Registry::open(), ChartRepository::open());
    let chart = f.chart("app", "1.2.0");
    f.write("app-1.2.0.tgz", package(&chart));
    push(&f, &chart, &registry, &["--plain-http"]);
    repository.add(&chart);
    let expected = f.print("app", &[]).exits(0).stdout;
    let (in_registry, url) = (registry.url("charts"), repository.url());

    for from in [
        "app-1.2.0.tgz".into(),
        ".//app".into(),
        format!("{in_registry}/app:1.2.0"),
        format!("{url}/app-1.2.0.tgz"),
    ] {
        assert_eq!(f.print(&from, &[]).exits(0).stdout, expected, "{from}");
    }
    let mirror = format!("--source-map=https://127.0.0.1:1/mirrored={url}");
    for spec in [
        json!({"from": "../app"}),
        json!({"from": "../app-1.2.0.tgz"}),
        json!({"from": format!("{in_registry}/app"), "version": "1.2.0"}),
        json!({"from": in_registry, "name": "app", "version": "^1"}),
        json!({"from": url, "name": "app", "version": "1.2.0"}),
        json!({"from": format!("{url}/app-1.2.0.tgz")}),
        json!({"from": "https://127.0.0.1:1/mirrored", "name": "app"}),
        json!({"from": "https://127.0.0.1:1/local", "name": "app", "version": "1.2.0"}),
    ] {
        f.write("set/sync.yaml", json!({"chart": spec}).to_string());
        let printed = f.print(
            ".//set",
            &[&mirror, "--source-map=https://127.0.0.1:1/local=."],
        );
        assert_eq!(printed.exits(0).stdout, expected, "{spec}");
    }
}

#[test]
fn a_private_repository_and_registry_take_a_login_and_an_authority() {
    let (f, repository) = (Folder::new(), ChartRepository::secured());
    let registry = Registry::secured("127.0.0.1");
    for version in ["1.2.0", "2.0.0", "1.3.0"] {
        repository.add(&f.chart("app", version));
    }
    push(&f, &f.path("app"), &registry, &[]);
    f.write("repository/login", repository.login())
        .write("repository/ca", repository.server.ca_pem())
        .write(
            "registry/login",
            fs::read(registry.file("config.json")).unwrap(),
        )
        .write("registry/ca", fs::read(registry.file("ca.crt")).unwrap());

    for (folder, from) in [
        ("repository", repository.url()),
        ("registry", registry.url("charts")),
    ] {
        let chart = json!({"from": from, "name": "app", "version": "1.x"});
        f.write("set/sync.yaml", json!({"chart": chart}).to_string());
        let login = format!("--registry-config={folder}/login");
        let (authority, programs) = (format!("--registry-ca={folder}/ca"), Programs::new());
        let mut command = f.command(&["--print-db", "-f", "set", &login, &authority]);

        assert_eq!(versions(run(programs.give(&mut command))), "web-app v1.3.0");

        assert!(!programs.take_starts().concat().contains(PASSWORD));
        assert_eq!(fs::read_dir(programs.scratch()).unwrap().count(), 0);
        let untrusted = f.print("set", &[&login]).exits(2).says("certificate");
        assert!(!untrusted.mentions(PASSWORD), "{untrusted}");
        f.print("set", &[&authority]).exits(2).says(&from);
    }
}

#[test]
fn dependencies_are_fetched_as_the_lock_says() {
    let (f, registry, repository) = (Folder::new(), Registry::open(), ChartRepository::open());
    repository.add(&f.chart("db", "1.0.0"));
    repository.add(&f.chart("db", "1.1.0"));
    push(&f, &f.chart("cache", "3.0.0"), &registry, &["--plain-http"]);
    f.chart("shared", "0.1.0");
    f.chart("app", "1.0.0");
    let list = |db: &str| {
        let (url, in_registry) = (repository.url(), registry.url("charts"));
        let all = json!([
            {"name": "db", "version": db, "repository": url, "alias": "first"},
            {"name": "db", "version": db, "repository": url, "alias": "second", "condition": "second.enabled"},
            {"name": "cache", "version": "3.0.0", "repository": in_registry},
            {"name": "shared", "version": "0.1.0", "repository": "file://../shared"},
        ]);
        format!("dependencies: {all}\n")
    };
    let depend_on = |db: &str| f.write("app/Chart.yaml", metadata("app", "1.0.0") + &list(db));
    let print = |flags: &[&str]| f.print(".//app", flags);

    depend_on("^1");
    assert_eq!(
        versions(print(&["--set", "second.enabled=false"])),
        "web-app v1.0.0, web-cache v3.0.0, web-first v1.1.0, web-shared v0.1.0"
    );
    f.write("app/Chart.lock", list("1.0.0"));
    assert_eq!(
        versions(print(&[])),
        "web-app v1.0.0, web-cache v3.0.0, web-first v1.0.0, web-second v1.0.0, web-shared v0.1.0"
    );
    assert!(!f.path("app/charts").exists());

    for stale in ["1.1.0", "^1.1"] {
        depend_on(stale);
        print(&[]).exits(2).says("run helm dependency update");
    }
    depend_on("9.0.0").write("app/Chart.lock", list("9.0.0"));
    print(&[])
        .exits(2)
        .says("a dependency cannot be fetched")
        .says("db 9.0.0");
    fs::remove_dir_all(f.path("shared")).unwrap();
    print(&[]).exits(2).says("the dependency shared");
}

#[test]
fn a_subchart_under_two_aliases_gives_its_crds_once() {
    let f = Folder::new();
    f.chart("app/charts/db", "1.0.0");
    let aliases = "dependencies: [{name: db, version: 1.0.0, alias: a}, {name: db, version: 1.0.0, alias: b}]";
    f.write("app/Chart.yaml", metadata("app", "1.0.0") + aliases)
        .write(
            "app/charts/db/crds/a.json",
            crd("a.test", "Thing").to_string(),
        );

    let all = objects(f.print("app", &[]));

    assert_eq!(
        Vec::from_iter(all.iter().map(Value::name)),
        ["web-a", "web-b", "things.a.test"]
    );
}
