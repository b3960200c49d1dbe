//! Changes that the server would ignore, and replacements that compete with their originals.

use crate::harness::*;

const RECREATE: &str = "syncpod.dev/recreate";

#[test]
fn a_change_that_the_server_would_ignore_is_not_reported_as_made() {
    let s = Scenario::shared();
    let space = namespace(&s.unique("space"));
    let dual = service("dual").with("/spec/ipFamilyPolicy", "PreferDualStack");
    s.add_all([
        service("web").with("/spec/clusterIP", "None"),
        space.clone(),
        dual,
    ])
    .sync();
    let before = s.cluster.get("Service/web");

    let finalized = space.clone().with("/spec/finalizers", ["example.test/a"]);
    s.add_all([service("web"), finalized, service("dual")]);
    for run in [
        s.run(&["--diff", "-o", "json"]),
        s.try_sync(&[]).exits(1),
        s.try_sync(&["--partial"]).exits(1),
    ] {
        run.report()
            .explains("failed", "Service/web", "spec.clusterIP is immutable")
            .explains("failed", "Service/web", RECREATE)
            .explains("failed", &space.key(), "spec.finalizers");
    }
    assert_eq!(s.cluster.get("Service/web"), before);
    assert_eq!(
        s.cluster.get("Service/dual")["spec"]["ipFamilyPolicy"],
        "SingleStack"
    );

    s.add_all([service("web").annotated(RECREATE, "true"), space]);
    s.sync().shows("recreated", "Service/web");
    assert_ne!(s.cluster.get("Service/web")["spec"]["clusterIP"], "None");
    s.assert_settled();
}

#[test]
fn a_field_that_the_server_leaves_out_is_named() {
    const FIELD: &str = "/spec/minReadySeconds";
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    mock.admit(|object| {
        let removal = json!({"op": "remove", "path": FIELD});
        Ok(json!(object.pointer(FIELD).map(|_| [removal])))
    });
    s.cluster
        .create(mock.webhook("Mutating", &s.namespace, "deployments"));
    let web = deployment("web").with("/spec/replicas", 0).with(FIELD, 5);
    let path = format!(
        "/apis/apps/v1/namespaces/{}/deployments?dryRun=All",
        s.namespace
    );
    eventually("the webhook is in force", || {
        let stored = s.cluster.request("POST", &path, &web).unwrap();
        stored.pointer(FIELD).is_none()
    });
    for (state, version) in [("created", "1"), ("changed", "2")] {
        let report = s.add(web.clone().labelled("version", version)).sync();
        report.explains(state, &web.key(), "did not store spec.minReadySeconds");
    }
    s.assert_settled();
}

#[test]
fn a_replacement_may_take_what_only_its_original_has() {
    let s = Scenario::shared();
    let open = service("open")
        .with("/spec/type", "NodePort")
        .annotated(RECREATE, "true");
    let frozen = |value| {
        secret("frozen", value)
            .with("/immutable", true)
            .annotated(RECREATE, "true")
    };
    // The history's Secrets would count towards the quota.
    let flags = ["--history", "0"];
    s.add_all([open.clone(), frozen("1")]).sync_with(&flags);
    let other = s
        .cluster
        .create(service("other").with("/spec/type", "NodePort"));
    let set_quota = |name: &str, hard: Value| {
        let quota = object("v1", "ResourceQuota", name).with("/spec/hard", &hard);
        s.cluster.apply(quota.clone());
        eventually("the quota is in force", || {
            let status = s.cluster.get(&quota.key())["status"].take();
            status["hard"] == hard && status["used"].is_object()
        });
    };
    set_quota("a-full", json!({"secrets": "1", "services.nodeports": "2"}));
    let before = ["Service/open", "Secret/frozen"].map(|key| s.cluster.get(key));
    let node_port = |service: &Value| service["spec"]["ports"][0]["nodePort"].clone();
    let own = json!({"name": "a", "port": 80, "nodePort": node_port(&before[0])});
    let moved = |ports: Value| {
        open.clone()
            .with("/spec/clusterIP", "127.96.0.78")
            .with("/spec/ports", ports)
    };

    // The server names only the first quota that is exceeded.
    set_quota("b-over", json!({"count/secrets": "0"}));
    s.add(frozen("2"));
    for (ports, objection) in [
        (
            json!([own.clone().with("/nodePort", node_port(&other))]),
            "already allocated",
        ),
        (json!([own, {"name": "b", "port": 81}]), "exceeded quota"),
    ] {
        let report = s.add(moved(ports)).try_sync(&flags).exits(1).report();
        report
            .explains("failed", "Service/open", objection)
            .explains("failed", "Secret/frozen", "exceeded quota");
        for live in &before {
            assert_eq!(s.cluster.get(&live.key()).uid(), live.uid());
        }
    }

    s.cluster.delete("ResourceQuota/b-over");
    let report = s.add(moved(json!([own]))).sync_with(&flags);
    assert_eq!(report.keys("recreated").len(), 2, "{report}");
    assert_eq!(
        node_port(&s.cluster.get("Service/open")),
        node_port(&before[0])
    );
    s.assert_settled();
}

#[test]
fn the_original_stays_where_a_dry_run_would_miss_the_objection_or_data_would_be_lost() {
    let s = Scenario::shared();
    let open = service("open")
        .with("/spec/type", "NodePort")
        .annotated(RECREATE, "true");
    let login = object("v1", "Secret", "login")
        .with("/data/key", "")
        .annotated(RECREATE, "true");
    s.add_all([open.clone(), login.clone()]).sync();
    let other = s.cluster.create(service("other"));
    s.cluster.patch_as(
        "operator",
        "Secret/login",
        json!({"data": {"key": "cmVhbA=="}}),
    );

    for (manifest, objection) in [
        (
            open.clone().with("/spec/ports/0/nodePort", 80),
            "not in the valid range",
        ),
        (
            open.with("/spec/clusterIP", other.text("/spec/clusterIP")),
            "other has the cluster IP",
        ),
        (
            login.with("/type", "example.test/login"),
            "someone has filled it",
        ),
    ] {
        let key = manifest.key();
        let before = s.cluster.get(&key);
        let report = s.add(manifest).try_sync(&[]).exits(1).report();
        report.explains("failed", &key, objection);
        assert_eq!(s.cluster.get(&key), before);
    }
}

#[test]
fn the_default_priority_class_is_recreated() {
    let s = Scenario::on(&ControlPlane::bare());
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "usual")
        .with("/globalDefault", true)
        .annotated(RECREATE, "true");
    s.add(class.clone().with("/value", 1)).sync();
    s.add(class.clone().with("/value", 2))
        .sync()
        .shows("recreated", &class.key());
    assert_eq!(s.cluster.get(&class.key())["globalDefault"], true);
    s.assert_settled();
}

#[test]
fn an_original_is_put_back_once_when_its_replacement_is_refused() {
    let s = Scenario::shared();
    let web = service("web").annotated(RECREATE, "true");
    s.add(web.clone().with("/spec/clusterIP", "None")).sync();
    let before = s
        .cluster
        .annotate("Service/web", "example.test/theirs", "1");
    let open = |port: u16| {
        web.clone()
            .with("/spec/type", "NodePort")
            .with("/spec/ports/0/nodePort", port)
    };
    let audit = s.audit();

    let pod = s.add(open(80)).daemon(&["--interval", "1h"]);

    assert!(
        pod.wait_for_problem("put back")
            .contains("not in the valid range")
    );
    let after = s.cluster.get("Service/web");
    for part in [
        "/spec",
        "/metadata/annotations",
        "/metadata/labels",
        "/metadata/managedFields",
    ] {
        assert_eq!(after.pointer(part), before.pointer(part), "{part}");
    }
    let count = |verb: &str| {
        let requests = audit.requests().into_iter();
        requests
            .filter(|it| it.resource == "services" && it.verb == verb)
            .count()
    };
    // Each try checks the replacement with a dry run.
    let checks = count("create");
    eventually("it has tried twice more", || count("create") >= checks + 2);
    assert_eq!((count("delete"), s.cluster.get("Service/web")), (1, after));

    s.add(web.with("/spec/type", "NodePort"));
    let kind = || s.cluster.find("Service/web").unwrap_or_default()["spec"]["type"].take();
    eventually_eq("a corrected manifest is applied", kind, "NodePort");
    s.assert_settled_after(pod);
}

#[test]
fn an_original_of_any_kind_is_put_back_with_its_addresses_and_data() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    let marked = |manifests: [Value; 3]| manifests.map(|it| it.annotated(RECREATE, "true"));
    let frozen = |value| secret("frozen", value).with("/immutable", true);
    let open = service("open").with("/spec/type", "NodePort");
    let old = marked([open, frozen("1"), job("once")]);
    s.add_all(old.clone()).sync();
    eventually("the Job has ended", || {
        s.cluster.get("Job.batch/once")["status"]["completionTime"].is_string()
    });
    let before = old.map(|manifest| s.cluster.get(&manifest.key()));
    proxy.rule(|request| {
        let is_creation =
            request.method == "PATCH" && request.json()["metadata"]["resourceVersion"] == "1";
        let is_replacement = is_creation && request.json().annotation(RECREATE) == "true";
        match is_replacement && request.query("dryRun").is_none() {
            true => Fault::Status(403),
            false => Fault::Pass,
        }
    });
    let headless = service("open").with("/spec/clusterIP", "None");
    s.add_all(marked([headless, frozen("2"), job("once").running("true")]));

    let report = s.try_sync(&[]).exits(1).report();

    for (before, part) in before.iter().zip(["/spec", "/data", "/spec/template/spec"]) {
        report.explains("failed", &before.key(), "put back");
        assert_eq!(
            s.cluster.get(&before.key()).pointer(part),
            before.pointer(part)
        );
    }
    assert_eq!(s.cluster.get("Job.batch/once")["spec"]["suspend"], true);

    proxy.pass_all();
    assert_eq!(s.sync().keys("recreated").len(), 3);
}
