//! `sync status`, `history`, `rollback` and `retry` for a platform.

use crate::harness::{
    platform::{Platform, Writer, entry, entry_after, tenancy, tenant},
    *,
};

/// Each set has one ConfigMap of its own name.
fn fill(p: &Platform, set: &str, value: &str) {
    p.git.fill(set, [config_map(set, value)]);
}

/// `app` follows `db`, and `side` stands alone. All are ready.
fn three_sets(writer: Writer) -> Platform {
    let p = Platform::shared(writer);
    p.git
        .list([entry_after("app", "db"), entry("db"), entry("side")]);
    for set in ["app", "db", "side"] {
        fill(&p, set, "1");
    }
    p.deliver("app ready, db ready, side ready");
    p
}

#[track_caller]
fn status(p: &Platform, args: &[&str], code: i32) -> Report {
    let args = [&["status", "-o", "json"], args].concat();
    let report = p.ask(&args).exits(code).report();
    assert_eq!(report.0["ready"], code == 0);
    report
}

/// A ConfigMap that the server refuses until its Namespace exists.
fn homeless(set: &str, home: &str) -> Value {
    config_map(set, "2").in_namespace(home)
}

#[test]
fn each_set_has_a_row_and_status_only_reads() {
    let p = three_sets(Writer::OneOff);
    let first = p.git.head();
    fill(&p, "side", "2");
    p.deliver("app ready, db ready, side ready");
    let (head, audit) = (p.git.head(), p.audit());

    let report = status(&p, &["--expect-source", &head], 0);

    let requests = audit.requests();
    assert!(
        requests
            .iter()
            .all(|it| ["get", "list"].contains(&&*it.verb))
    );
    // Other tests' objects can fill a second page, and a busy server can ask for a retry.
    let is_first_page = |it: &&audit::Entry| it.succeeded() && !it.uri.contains("continue=");
    let lists = requests.iter().filter(is_first_page);
    let lists = lists.filter(|it| it.verb == "list" && it.resource == "configmaps");
    assert_eq!(lists.count(), 1, "{requests:#?}");
    let app = report.set("app").0;
    assert_eq!(app["dependsOn"], json!(["db"]));
    assert_eq!((&app["revision"], &app["ready"]), (&json!(1), &json!(true)));
    assert_eq!(app["sourceIds"], json!([head]));
    p.ask(&["status"])
        .exits(0)
        .says("is ready: 3 of 3 sets ready")
        .says(&format!("side   ready   {head:.7}   2"));
    p.ask(&["status", "-f", p.bundle.to_str().unwrap()])
        .exits(0);

    status(&p, &["--expect-hash", &p.hash()], 0);
    status(&p, &["--expect-hash", app.text("/hash")], 1);
    status(&p, &["--expect-source", &first], 1);
    let alone = status(&p, &["--only=app", "--expect-hash", app.text("/hash")], 0);
    assert_eq!(alone.set_states(), "app ready");

    p.cluster.delete("ConfigMap/side");
    p.ask(&["status"])
        .exits(1)
        .says("2 of 3 sets ready")
        .says("side: it does not exist");
    status(&p, &["--only=app", "--only=db"], 0);
}

#[test]
fn a_healthy_set_is_not_ready_while_it_lacks_what_the_commit_gives_it() {
    let p = three_sets(Writer::OneOff);
    p.git
        .spoil("side")
        .fill("db", [homeless("db", &p.unique("absent"))]);
    fill(&p, "app", "2");
    p.commit_and_run(&["--run-once"]).exits(1);

    // The wait ends with the failure, long before its time is up.
    let report = status(&p, &["--wait", "--timeout=1h"], 1);

    assert_eq!(report.set_states(), "app waiting, db failed, side failed");
    assert_eq!(report.set("app").0["waitsFor"], json!(["db"]));
    assert_eq!(report.set("app").0["ready"], false);
    assert!(report.set("side").0.text("/message").contains("all.json"));
    let alone = status(&p, &["--only=app", "--wait", "--timeout=1h"], 1);
    assert_eq!(alone.set_states(), "app waiting");
    p.ask(&["status"])
        .exits(1)
        .says("waits for db")
        .says("db: failed")
        .says("it could not be applied");
}

#[test]
fn a_platform_in_another_namespace_is_pointed_to() {
    let p = three_sets(Writer::OneOff);
    for command in ["status", "history"] {
        let mut ask = sync(&[command, "--name", &p.name, "--kubeconfig"]);
        run(ask.arg(p.identity.kubeconfig()))
            .exits(1)
            .says("there is no set")
            .says(&format!("give -n {}", p.namespace));
    }
    let mut ask = sync(&["status", "--name", "db", "--kubeconfig"]);
    run(ask.arg(p.identity.kubeconfig()))
        .exits(1)
        .says("--only db");
}

#[test]
fn a_new_set_without_a_namespace_is_told_of_its_namesake() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1")).sync();

    let preview = s.shell(&format!("kubectl sync --name {} -f . --diff", s.name));

    preview.exits(1).says(&format!("give -n {}", s.namespace));
}

#[test]
fn a_wait_may_begin_before_the_platform_and_its_sets_exist() {
    let p = Platform::shared(Writer::OneOff);
    p.git.list([entry("web")]).fill("web", [deployment("web")]);
    let commit = p.git.commit();
    let args = ["status", "--wait", "--expect-source", &commit];
    let waiting = Process::spawn(&mut p.subcommand(&args));
    eventually("it waits", || waiting.stderr().contains("there is no set"));
    p.treat_pods("web", Pods::waiting("ImagePullBackOff", "not found"));

    p.sync();
    eventually("it names the cause", || {
        waiting.stderr().contains("cannot pull image")
    });
    p.treat_pods("web", Pods::Run);

    waiting.wait().exits(0).says("1 of 1 sets ready");
}

#[test]
fn a_choice_of_sets_that_cannot_be_meant_is_bad_input() {
    let p = three_sets(Writer::OneOff);
    let single = p.sibling();
    single.add(config_map("single", "1")).sync();

    for command in ["status", "history", "rollback", "retry"] {
        p.ask(&[command, "--only=typo"])
            .exits(2)
            .says("no set typo; its sets are: app, db, side");
        single
            .ask(&[command, "--only=app"])
            .exits(2)
            .says("is a single set");
    }
    p.ask(&["rollback"])
        .exits(2)
        .says("name one with --only: app, db, side");
}

#[test]
fn one_set_is_rolled_back_and_retried_with_or_without_a_pod() {
    for writer in [Writer::OneOff, Writer::Pod] {
        let p = three_sets(writer);
        fill(&p, "db", "2");
        fill(&p, "side", "2");
        p.deliver("app ready, db ready, side ready");
        let history = |args: &[&str]| {
            let args = [&["history", "-o", "json"], args].concat();
            p.ask(&args).exits(0).report()
        };
        assert_eq!(history(&["--only=db"]).0[1]["current"], true);
        assert_eq!(history(&[]).set("app").0["history"][0]["revision"], 1);

        p.ask(&["rollback", "--only=db", "--wait"]).exits(0);

        assert_eq!(p.values(["db", "side"]), ["1", "2"]);
        let states = status(&p, &["--wait", "--timeout=1h"], 1).set_states();
        assert_eq!(states, "app ready, db rolled-back, side ready");

        p.ask(&["retry", "--wait"])
            .exits(0)
            .says("3 of 3 sets ready");
        assert_eq!(p.values(["db", "side"]), ["2", "2"]);
    }
}

#[test]
fn a_retry_without_a_pod_keeps_the_order_and_respects_a_pause() {
    let p = three_sets(Writer::OneOff);
    fill(&p, "db", "2");
    fill(&p, "app", "2");
    p.deliver("app ready, db ready, side ready");
    p.ask(&["rollback", "--only=app"]).exits(0);
    p.ask(&["rollback", "--only=db"]).exits(0);

    p.ask(&["retry", "--only=app"])
        .exits(1)
        .says("what it follows is not ready: db");
    p.cluster
        .annotate(&p.record(), "syncpod.dev/paused", "true");
    for args in [&["retry"][..], &["rollback", "--only=side"]] {
        p.ask(args).exits(1).says("the platform is paused");
    }
    assert_eq!(p.values(["app", "db"]), ["1", "1"]);

    p.cluster
        .annotate(&p.record(), "syncpod.dev/paused", Value::Null);
    p.ask(&["retry"]).exits(0);
    let [db, app] = ["db", "app"].map(|it| p.cluster.get(&format!("ConfigMap/{it}")));
    assert!(history::position(&db) < history::position(&app));
    assert_eq!(p.values(["app", "db"]), ["2", "2"]);
}

#[test]
fn a_retry_beside_a_pod_keeps_the_order() {
    let p = three_sets(Writer::Pod);
    fill(&p, "db", "2");
    fill(&p, "app", "2");
    p.deliver("app ready, db ready, side ready");
    p.ask(&["rollback", "--only=app", "--wait"]).exits(0);
    p.ask(&["rollback", "--only=db", "--wait"]).exits(0);

    p.ask(&["retry", "--only=app"])
        .exits(1)
        .says("what it follows is not ready: db");
    assert_eq!(p.values(["app", "db"]), ["1", "1"]);

    p.ask(&["retry", "--wait"]).exits(0);
    let [db, app] = ["db", "app"].map(|it| p.cluster.get(&format!("ConfigMap/{it}")));
    assert!(history::position(&db) < history::position(&app));
    assert_eq!(p.values(["app", "db"]), ["2", "2"]);
}

#[test]
fn a_rollback_has_only_the_tenants_rights_and_keeps_what_is_never_pruned() {
    let p = Platform::shared(Writer::OneOff);
    let home = p.unique("team");
    let kept = entry("kept").with("/prune", false);
    p.git
        .list([entry("base"), tenant("team", &home), kept])
        .fill("base", tenancy(&home));
    for value in ["1", "2"] {
        fill(&p, "team", value);
        p.git
            .fill("kept", [config_map(&format!("kept-{value}"), value)]);
        p.deliver("base ready, kept ready, team ready");
    }

    p.ask(&["rollback", "--only=kept"]).exits(0);
    assert_eq!(p.values(["kept-1", "kept-2"]), ["1", "2"]);

    let role = format!("Role.rbac.authorization.k8s.io/{home}/deployer");
    let reads = rule("", "configmaps secrets", "get list watch");
    p.cluster.patch(&role, json!({"rules": [reads]}));
    let account = format!("system:serviceaccount:{home}:deployer");
    eventually("the account may not write", || {
        let args = ["auth", "can-i", "patch", "configmaps", "--as", &account];
        let asked = run(p.plane.admin.tool("kubectl").args(args).args(["-n", &home]));
        asked.stdout.trim() == "no"
    });
    p.ask(&["rollback", "--only=team"]).exits(1).says(&account);
    let team = p.cluster.get(&format!("ConfigMap/{home}/team"));
    assert_eq!(team.text("/data/key"), "2");
}

#[test]
fn a_rollback_does_not_delete_what_another_set_has_yet_to_take() {
    let p = three_sets(Writer::OneOff);
    let moving = || config_map("moving", "1");
    p.git.fill("side", [config_map("side", "2"), moving()]);
    p.deliver("app ready, db ready, side ready");
    let uid = p.uid("ConfigMap/moving");
    fill(&p, "side", "3");
    p.git
        .fill("app", [config_map("app", "1"), moving()])
        .fill("db", [homeless("db", &p.unique("absent"))]);
    p.commit_and_run(&["--run-once"]).exits(1);

    for source in [&[][..], &["-f", p.bundle.to_str().unwrap()]] {
        p.ask(&[&["rollback", "--only=side", "1"], source].concat())
            .says("ConfigMap");

        assert_eq!(p.values(["side"]), ["1"]);
        assert_eq!(p.uid("ConfigMap/moving"), uid);
    }
}

#[test]
fn every_set_of_a_cluster_without_a_hub_is_listed() {
    let plane = ControlPlane::bare();
    let (prod, single, damaged) = [(); 3].map(|()| Scenario::on(&plane)).into();
    let ask = |args: &[&str]| run(sync(args).arg("--kubeconfig").arg(plane.admin.kubeconfig()));
    ask(&["status", "-A"]).exits(1).says("no set was found");
    prod.write("sync.yaml", "sets: [{name: web, path: web}]")
        .write("web/all.json", config_map("web", "1").to_string())
        .sync();
    single.add(config_map("single", "1")).sync();
    let foreign = config_map("sync-foreign", "1")
        .labelled("applyset.kubernetes.io/id", "applyset-other-v1")
        .annotated("applyset.kubernetes.io/tooling", "kubectl/v1.33");
    single.cluster.create(foreign);

    let report = ask(&["status", "-o", "json"]).exits(0).report();
    assert_eq!(
        report.set_states(),
        format!("{} ready, web ready", single.name)
    );
    assert_eq!(report.set("web").0["platform"], prod.name);
    assert_eq!(report.0["platforms"][0]["ready"], true);

    damaged.add(config_map("damaged", "1")).sync();
    let nonsense = json!({"data": {"history": "{"}});
    damaged.cluster.patch(&damaged.record(), nonsense);
    ask(&["status", "-A"])
        .exits(1)
        .says("is damaged")
        .says("1 of 1 sets ready");
    ask(&["status", "-n", &single.namespace]).exits(0);
}

#[test]
fn a_set_with_a_source_of_its_own_shows_that_commit_and_one_that_leaves_is_listed() {
    let p = Platform::shared(Writer::OneOff);
    let other = GitRepository::new();
    let own = other
        .write("all.json", config_map("own", "1").to_string())
        .commit();
    let from = json!({"name": "own", "from": other.url()});
    p.git.list([from.clone(), entry("data")]);
    p.git.fill("data", [claim("data")]);
    p.commit_and_run(&["--run-once"]).exits(0);
    p.git.list([from]);
    p.commit_and_run(&["--run-once"]);

    let report = status(&p, &["--expect-source", &own], 0);

    assert_eq!(report.set_states(), "data held, own ready");
    assert_eq!(report.set("own").0["sourceIds"], json!([own]));
    status(&p, &["--expect-source", &p.git.head()], 0);
    status(&p, &["--only=data"], 1);
    p.ask(&["rollback", "--only=data"])
        .exits(2)
        .says("has left the platform's list");
}
