//! The life of a platform whose pod follows one Git repository, from its install to its uninstall.

use crate::harness::audit::Audit;
use crate::harness::{platform::*, *};
use crate::{operator, rendering::Followed};

const CLAIM: &str = "PersistentVolumeClaim/data";
const SHOP: &str = "Deployment.apps/shop";
const WEB: &str = "Deployment.apps/prod-web";
const PRIVATE: &str = "hunter-private";

/// `shop` follows `widgets`, which follows `operator` for its CRD. `web` follows `shop`, and `edge` follows `web`.
fn entries(s: &Scenario, web: Value) -> Vec<Value> {
    vec![
        entry_after("edge", "web"),
        entry("operator"),
        entry_after("shop", "widgets"),
        entry("store"),
        tenant("team", &s.unique("team")),
        web.with("/dependsOn", ["shop"]),
        entry("widgets").with("/wait", "all"),
    ]
}

/// That of [`entries`], with every set ready but these.
fn states(others: &[&str]) -> String {
    let sets = [
        "edge", "operator", "shop", "store", "team", "web", "widgets",
    ];
    let state = |set| match others.iter().find(|it| it.split(' ').next() == Some(set)) {
        Some(other) => other.to_string(),
        None => format!("{set} ready"),
    };
    sets.map(state).join(", ")
}

fn write_web(git: &GitRepository, version: &str) {
    let script = format!(
        "test {version} != bad || exit 3; echo -n {version} >/tmp/index.html; httpd -f -p 8080 -h /tmp"
    );
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let web = deployment("web")
        .running(&script)
        .with(&format!("{CONTAINER}/readinessProbe"), probe);
    git.write("base/web.json", web.to_string());
}

fn write_store(f: &Followed, version: &str, has_claim: bool) {
    let mut objects = tenancy(&f.s.unique("team"));
    objects.push(config_map("store", version));
    objects.extend(has_claim.then(|| claim("data")));
    f.repository.fill("store", objects);
}

#[track_caller]
fn assert_web_serves(s: &Scenario, version: &str) {
    let [web] = s.ready_pods("app=web");
    assert_eq!(web.http(8080).get("/"), (200, version.into()));
}

/// Those of these targets that were created, in order.
fn created(audit: &Audit, targets: &[&str]) -> Vec<String> {
    let writes = audit.writes().into_iter().filter(|it| it.code == 201);
    let written = writes.map(|it| it.target());
    written.filter(|it| targets.contains(&&**it)).collect()
}

/// Returns the keys of the operator's objects.
fn comes_up_in_order(f: &Followed, audit: &Audit) -> Vec<String> {
    const ORDER: [&str; 6] = [
        "deployments/operator",
        "widgets/small",
        "jobs/migrate",
        "deployments/shop",
        "deployments/prod-web",
        "configmaps/edge",
    ];
    let (s, git) = (&f.s, &f.repository);
    let image = format!("{}:1", s.unique("operator"));
    operator::load_image(&image);
    let operator = operator::manifests(s, &image);
    let widget = object(&format!("{}/v1", s.group()), "Widget", "small").with("/spec/size", 1);
    // Only the operator makes this ConfigMap.
    let product = [json!({"configMapRef": {"name": "widget-small"}})];
    let migration = job("migrate")
        .running("echo migrated $key")
        .with(&format!("{CONTAINER}/envFrom"), product)
        .annotated("helm.sh/hook", "pre-install,pre-upgrade");
    let shop = deployment("shop").running("sleep 1d");
    write_web(git, "1");
    write_store(f, "1", true);
    git.fill("edge", [config_map("edge", "1")])
        .fill("operator", operator.clone())
        .chart("shop", &format!("{migration}\n---\n{shop}\n"))
        .chart("team", &copying(&s.unique("team"), "quota"))
        .write("base/kustomization.yaml", "resources: [web.json]")
        .write(
            "sets/web/kustomization.yaml",
            "{resources: [../../base], namePrefix: prod-}",
        )
        .fill("widgets", [widget])
        .list(entries(s, entry("web")));
    let commit = git.commit();

    f.install(PLATFORM_FOLDER);
    f.wait_for(&commit);

    assert_eq!(created(audit, &ORDER), ORDER);
    assert_eq!(s.pods("job-name=migrate")[0].log(), "migrated made\n");
    assert_web_serves(s, "1");
    operator.iter().map(Value::key).collect()
}

fn a_commit_changes_one_set_and_a_bad_one_is_rolled_back_alone(f: &Followed, pod: &LivePod) {
    let (s, git) = (&f.s, &f.repository);
    write_web(git, "2");
    f.wait_for(&git.commit());
    assert_web_serves(s, "2");

    write_web(git, "bad");
    write_store(f, "2", true);
    let careful = entry("web")
        .with("/rollbackOnFailure", true)
        .with("/timeout", "6s");
    git.fill("edge", [config_map("edge", "2")])
        .list(entries(s, careful));
    let expected = states(&["edge waiting", "web rolled-back"]);
    pod.http(8080).wait_for_sets(&git.commit(), &expected);

    assert_eq!(s.values(["edge", "store"]), ["1", "2"]);
    assert_web_serves(s, "2");
}

fn a_claim_moves(f: &Followed) {
    let (s, git) = (&f.s, &f.repository);
    let uid = s.uid(CLAIM);
    write_web(git, "3");
    write_store(f, "2", false);
    git.write("sets/operator/data.json", claim("data").to_string())
        .list(entries(s, entry("web")));

    f.wait_for(&git.commit());

    assert_eq!((s.uid(CLAIM), s.set_of(CLAIM)), (uid, "operator".into()));
    assert_eq!(s.values(["edge"]), ["2"]);
}

fn a_tenant_stays_within_its_rights(f: &Followed, pod: &LivePod) {
    let (s, git) = (&f.s, &f.repository);
    let copy = format!("{}/copy", s.unique("team"));
    s.cluster.create(config_map("private", PRIVATE));
    let outside = |name| config_map(name, "theirs").in_namespace(&s.namespace);
    let overwriting = format!("{}\n---\n{}\n", outside("private"), outside("planted"));

    for template in [copying(&s.namespace, "private"), overwriting] {
        let commit = git.chart("team", &template).commit();
        let http = pod.http(8080);
        let report = http.wait_for_sets(&commit, &states(&["team failed"]));

        let team = report.set("team").0.to_string();
        assert!(team.contains("forbidden"), "{team}");
        assert!(!team.contains(PRIVATE) && !pod.log().contains(PRIVATE));
        assert_eq!(s.values(["private", "planted"]), [PRIVATE, "-"]);
        assert_eq!(s.values([&copy]), ["small"]);
    }
    git.chart("team", &copying(&s.unique("team"), "quota"));
}

fn a_set_is_removed(f: &Followed) {
    let (s, git) = (&f.s, &f.repository);
    let mut staying = entries(s, entry("web"));
    staying.retain(|it| it["name"] != "edge");

    f.wait_for(&git.remove("sets/edge").list(staying).commit());

    s.cluster.wait_until_gone(&s.record_of("edge"));
    assert_eq!(s.values(["edge"]), ["-"]);
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_platform_comes_up_in_order_changes_set_by_set_and_leaves_nothing() {
    let f = Followed::new();
    let s = &f.s;
    let audit = s
        .plane
        .audit(&s.plane.service_account(&s.namespace, "sync"));

    let mut keys = comes_up_in_order(&f, &audit);
    let [pod] = s.ready_pods(SYNC_PODS);
    a_commit_changes_one_set_and_a_bad_one_is_rolled_back_alone(&f, &pod);
    a_claim_moves(&f);
    a_tenant_stays_within_its_rights(&f, &pod);
    a_set_is_removed(&f);

    assert_eq!(created(&audit, &["jobs/migrate"]).len(), 1);
    assert_eq!(s.pods(SYNC_PODS)[0].restarts(), 0);

    s.kubectl(&["delete", "deployment/sync", "--cascade=foreground"]);
    s.ask(&["--uninstall", "--allow-prune", "data"]).exits(0);

    let made = [
        "ConfigMap/store",
        "ConfigMap/widget-small",
        "Job.batch/migrate",
    ];
    keys.extend(made.into_iter().chain([CLAIM, SHOP, WEB]).map(String::from));
    keys.push(namespace(&s.unique("team")).key());
    keys.retain(|key| s.cluster.exists(key));
    assert_eq!([keys, s.bookkeeping()].concat(), [""; 0]);
}
