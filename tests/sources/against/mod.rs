//! `--diff --against`.

use std::fs;

use crate::harness::platform::entry;
use crate::harness::*;

const PASSWORD: &str = "hunter22";

/// `sync --diff --against main` in the work tree, without a kubeconfig or a key.
#[track_caller]
fn diff(git: &GitRepository, args: &[&str]) -> Run {
    against(git, "main", args)
}

#[track_caller]
fn against(git: &GitRepository, source: &str, args: &[&str]) -> Run {
    let mut command = sync(&["--name", "prod", "--diff", "--against", source]);
    command.args(["--kubeconfig", "/nonexistent"]).args(args);
    run(Programs::new().give(command.current_dir(git.path())))
}

/// The report of one set, with the keys of the Namespace `default` shortened.
#[track_caller]
fn set(run: &Run, name: &str) -> Report {
    let report = run.report();
    let found = report.sets().find(|it| it["name"] == name);
    let found = found.unwrap_or_else(|| panic!("no set {name}\n{run}"));
    Report(found.clone().with("/namespace", "default"))
}

fn annotated(manifest: Value, name: &str, value: &str) -> Value {
    manifest.with("/metadata/annotations", json!({name: value}))
}

#[test]
fn a_set_is_compared_with_a_ref_and_the_work_tree_is_left_alone() {
    let git = GitRepository::new();
    let staying = [
        deployment_using("web", "settings"),
        annotated(job("migrate"), "helm.sh/hook", "pre-upgrade"),
    ];
    let leaving = [
        config_map("settings", "1"),
        secret("login", "old-password").with("/stringData/same", "same-value"),
        config_map("goes", "1"),
        annotated(config_map("kept", "1"), "helm.sh/resource-policy", "keep"),
        claim("data"),
    ];
    git.fill("app", staying.iter().cloned().chain(leaving))
        .commit();
    let app = ["-f", "sets/app"];
    diff(&git, &app).exits(0).says("7 unchanged");

    let new = [
        config_map("settings", "a\n```\n</details> @team"),
        secret("login", PASSWORD).with("/stringData/same", "same-value"),
        config_map("new", "1"),
    ];
    git.fill("app", staying.into_iter().chain(new));
    let state = || (fs::read(git.path().join(".git/index")).unwrap(), git.head());
    let before = state();
    let json = diff(&git, &["-f", ".//sets/app", "-o", "json"]).exits(1);
    let report = set(&json, "prod");
    report
        .shows("created", "ConfigMap/new")
        .shows("deleted", "ConfigMap/goes")
        .shows("released", "ConfigMap/kept")
        .explains("held", "PersistentVolumeClaim/data", "--allow-prune data")
        .explains("changed", "Deployment.apps/web", "restart")
        .explains("unchanged", "Job.batch/migrate", "pre-upgrade");
    let login = report.find("Secret/login").unwrap().text("/diff");
    assert!(
        login.contains("+  key:") && !login.contains("+  same:"),
        "{login}"
    );
    assert!(
        !json.mentions(PASSWORD) && !json.mentions("aHVudGVyMjI") && !json.mentions("checksum/")
    );
    assert!(state() == before);

    diff(&git, &["-f", "sets/app", "--summary"])
        .exits(1)
        .says("created ConfigMap/default/new (+");
    diff(&git, &["-f", "sets/app", "--no-prune"])
        .exits(1)
        .says("held ConfigMap/default/goes");
    let comment = diff(&git, &["-f", "sets/app", "-o", "markdown"])
        .exits(1)
        .stdout;
    let deleted = comment.find("**Deleted (1)**\n\n- `ConfigMap/default/goes`");
    assert!(
        deleted.is_some() && deleted < comment.find("**Restarts (1)**"),
        "{comment}"
    );
    assert!(comment.contains("````diff\n"), "{comment}");

    let address = format!("{}//sets/app?ref=main", git.url());
    against(&git, &address, &app)
        .exits(1)
        .says("deleted ConfigMap/default/goes");
    against(&git, "sets/app", &app).exits(0);
    git.fill("fresh", [config_map("a", "1")]);
    diff(&git, &["-f", "sets/fresh"])
        .exits(1)
        .says("1 created")
        .says("does not exist at main");
}

#[test]
fn a_side_that_cannot_be_read_is_an_error_with_its_remedy() {
    let git = GitRepository::new();
    git.spoil("app").commit();
    git.fill("app", [config_map("a", "1")]);
    let app = ["-f", "sets/app"];
    diff(&git, &app)
        .exits(2)
        .says("at main")
        .says(" sets/app/all.json");
    against(&git, "nope", &app).exits(2).says("git fetch");
    against(&git, "./nope", &app).exits(2).says("nope");
    let failed = against(&git, "nope", &["-f", "sets/app", "-o", "markdown"]).exits(2);
    assert!(failed.stdout.contains("**Errors (1)**"), "{failed}");

    git.commit();
    git.git(&[
        "clone",
        "--quiet",
        "--depth=1",
        git.url().trim_start_matches("git+"),
        "clone",
    ]);
    let clone = ["-f", "clone/sets/app"];
    against(&git, "HEAD~1", &clone).exits(2).says("shallow");
    against(&git, "origin/main", &clone).exits(0);
    against(&git, "sets", &clone).exits(2).says("write ./sets");
    git.spoil("app");
    diff(&git, &app).exits(2).says("all.json");

    for args in [
        &["--hash", "-o", "markdown"][..],
        &["status", "-o", "markdown"],
        &["--diff", "--log-format", "markdown"],
    ] {
        run(&mut sync(args)).exits(2).says("markdown");
    }
}

#[test]
fn a_platform_s_objects_move_and_its_sets_come_and_go() {
    let git = GitRepository::new();
    let map = |name| config_map(name, "1");
    let lax = || entry("lax").with("/prune", false);
    git.list([entry("a"), entry("old"), lax(), entry("same")])
        .fill("a", [map("a"), map("moves")])
        .fill("old", [map("old")])
        .fill("lax", [map("lax"), map("orphan")])
        .fill("same", [map("same")])
        .commit();
    git.list([entry("a"), entry("new"), lax(), entry("same")])
        .fill("a", [map("a")])
        .fill("new", [map("moves")])
        .fill("lax", [map("lax")]);

    let json = diff(&git, &["-f", "cluster", "-o", "json"]).exits(1);
    set(&json, "a").explains("skipped", "ConfigMap/moves", "moves to the set new");
    set(&json, "new").shows("adopted", "ConfigMap/moves");
    set(&json, "old").shows("deleted", "ConfigMap/old");
    set(&json, "lax").shows("held", "ConfigMap/orphan");
    let only = |name| diff(&git, &["-f", "cluster", "--only", name]);
    only("same").exits(0);
    only("new").exits(1).says("added set new");
    only("old").exits(1).says("removed set old");
    only("typo").exits(2).says("typo");
    git.spoil("same");
    diff(&git, &["-f", "cluster"]).exits(2).says("the set same");
}

#[test]
fn resuming_a_set_is_a_change() {
    let git = GitRepository::new();
    let unit = |suspend: bool| {
        json!({
            "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
            "kind": "Kustomization",
            "metadata": {"name": "app", "namespace": "flux-system"},
            "spec": {
                "interval": "1h", "prune": true, "targetNamespace": "app",
                "path": "./app", "suspend": suspend,
                "sourceRef": {"kind": "GitRepository", "name": "flux-system"},
            },
        })
    };
    git.write("cluster/app.yaml", unit(true).to_string())
        .write("app/map.yaml", config_map("app", "1").to_string())
        .commit();
    let flags = ["-f", ".//cluster", "--expand", "flux", "-n", "sync-system"];
    diff(&git, &flags).exits(0);
    git.write("cluster/app.yaml", unit(false).to_string());
    diff(&git, &flags).exits(1).says("it is resumed");
}

#[test]
fn encrypted_files_are_compared_as_ciphertext() {
    let (git, key) = (GitRepository::new(), AgeKey::new());
    let login = |password| key.encrypt_data(secret("login", password));
    let whole = |password| key.encrypt("a.yaml", secret("whole", password), &[]);
    let env = |password| key.encrypt("a.env", format!("password={password}\n"), &[]);
    let kustomization =
        "secretGenerator: [{name: made, envs: [a.env], options: {disableNameSuffixHash: true}}]";
    git.write("app/login.yaml", login("old"))
        .write("app/whole.yaml", whole("old"))
        .write("made/kustomization.yaml", kustomization)
        .write("made/a.env", env("old"))
        .commit();
    diff(&git, &["-f", "app"])
        .exits(0)
        .says("compared as ciphertext");

    git.write("app/whole.yaml", whole(PASSWORD));
    diff(&git, &["-f", "app"])
        .exits(1)
        .says("whole.yaml differs in ciphertext");
    git.write("app/login.yaml", login(PASSWORD))
        .write("made/a.env", env(PASSWORD));
    diff(&git, &["-f", "app"])
        .exits(1)
        .says("changed Secret/default/login");
    diff(&git, &["-f", "made"])
        .exits(1)
        .says("changed Secret/default/made");
    let with_key = diff(&git, &["-f", "app", "--age-key-file", &key.path]).exits(1);
    assert!(!with_key.mentions(PASSWORD) && !with_key.mentions("ciphertext"));
    with_key.says("changed Secret/default/whole");
}

#[test]
fn a_chart_s_random_values_change_only_with_its_input() {
    let git = GitRepository::new();
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {token: '{{ randAlphaNum 16 }}', size: 's{{ .Values.size }}'}\n";
    git.chart("app", template)
        .write("values.yaml", "size: 1")
        .commit();
    let args = ["-f", "sets/app", "--values", "values.yaml"];
    diff(&git, &args).exits(0);

    git.write("values.yaml", "size: 2");
    let changed = diff(&git, &args)
        .exits(1)
        .says("-  size: s1")
        .says("+  size: s2");
    changed.says("new on every render: data.token");
}

#[test]
fn an_application_that_names_its_own_repository_is_read_from_each_side() {
    let git = GitRepository::new();
    let origin = "https://git.example.test/fleet.git";
    let application = object("argoproj.io/v1alpha1", "Application", "web")
        .in_namespace("argocd")
        .with(
            "/spec",
            json!({
                "project": "default",
                "source": {"repoURL": origin, "path": "sets/web", "targetRevision": "main"},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": "web"},
                "syncPolicy": {"automated": {"prune": true}},
            }),
        );
    git.fill("root", [application])
        .fill("web", [config_map("a", "1")])
        .commit();
    git.git(&["remote", "add", "origin", origin]);
    git.git(&["switch", "--quiet", "--create", "feature"]);
    git.fill("web", [config_map("a", "2")]).commit();

    let mut command = sync(&["--name", "prod", "--diff", "--against", "main"]);
    // Should it be fetched after all, git refuses without asking a server.
    command
        .args(["-f", "sets/root", "--expand", "argocd"])
        .env("GIT_ALLOW_PROTOCOL", "file");
    let done = run(Programs::new().give(command.current_dir(git.path())));
    done.exits(1).says("changed ConfigMap/web/a");
}

#[test]
fn a_submodule_comes_from_beside_the_origin_or_from_the_work_tree() {
    let (git, library, server) = (
        GitRepository::new(),
        GitRepository::new(),
        GitServer::start(),
    );
    let manifest = |value| config_map("settings", value).to_string();
    library.write("settings.json", manifest("1")).commit();
    let url = server.serve("library", &library);
    let origin = url.trim_start_matches("git+").replace("library", "fleet");
    let relative = format!("../{}", url.rsplit('/').next().unwrap());
    git.git(&["remote", "add", "origin", &origin]);
    git.submodule("app/library", &library, &relative).commit();
    git.write("app/library/settings.json", manifest("2"));

    let changes = diff(&git, &["-f", "app", "--git-ca", &server.ca_file()]);

    changes.exits(1).says("changed ConfigMap/default/settings");

    git.remove("app/library");
    git.git(&[
        "clone",
        "--quiet",
        library.path().to_str().unwrap(),
        "app/library",
    ]);
    server.cut_off();
    diff(&git, &["-f", "app"]).exits(0);
}
