//! The ConfigMap that records a set.

use crate::harness::*;

const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
const APPLIED_HASH: &str = "syncpod.dev/applied-hash";

#[test]
fn the_record_is_an_apply_set_parent_with_the_id_that_kubectl_computes() {
    let s = Scenario::shared();
    let parent = format!("--applyset=configmap/sync-{}", s.name);
    let mut kubectl = s.plane.admin.tool("kubectl");
    kubectl.env("KUBECTL_APPLYSET", "true").args([
        "apply",
        "--prune",
        &parent,
        "-n",
        &s.namespace,
        "-f",
        "-",
    ]);
    run_with_input(&mut kubectl, secret("by-kubectl", "1").to_string()).exits(0);
    let kubectls = s.cluster.get(&s.record());
    s.add_all([
        service("web"),
        role("reader"),
        config_map(&s.unique("far"), "1").in_namespace("default"),
    ]);

    let audit = s.audit();
    s.run(&["--run-once"]).exits(1).says("kubectl");
    audit.assert_no_writes();

    s.cluster.delete(&s.record());
    s.cluster.delete("Secret/by-kubectl");
    s.sync();
    let (record, id) = (
        s.cluster.get(&s.record()),
        kubectls.label("applyset.kubernetes.io/id"),
    );
    assert_eq!(record.label("applyset.kubernetes.io/id"), id);
    assert_eq!(
        s.cluster
            .get("Service/web")
            .label("applyset.kubernetes.io/part-of"),
        id
    );
    assert_eq!(
        record.annotation(KINDS),
        "ConfigMap,Role.rbac.authorization.k8s.io,Service"
    );
    assert_eq!(record.annotation(NAMESPACES), "default");
    assert!(
        record
            .annotation("applyset.kubernetes.io/tooling")
            .starts_with("sync"),
        "{record}"
    );
    s.assert_settled();
}

#[test]
fn a_record_of_a_newer_format_or_a_plain_config_map_in_its_place_is_refused() {
    let (newer, plain) = (Scenario::shared(), Scenario::shared());
    newer.add(config_map("settings", "1")).sync();
    newer
        .cluster
        .annotate(&newer.record(), "syncpod.dev/format", "999");
    plain.cluster.create(config_map(
        &format!("sync-{}", plain.name),
        "somebody's data",
    ));

    for s in [newer, plain] {
        let audit = s.add(config_map("settings", "2")).audit();
        s.run(&["--run-once"])
            .exits(1)
            .says(&format!("sync-{}", s.name));
        audit.assert_no_writes();
    }
}

#[test]
fn a_lost_record_is_rebuilt_and_that_pass_deletes_nothing() {
    let s = Scenario::shared();
    s.add_all([config_map("stays", "1"), config_map("goes", "1")])
        .sync();
    s.cluster.delete(&s.record());

    let report = s.remove("ConfigMap/goes").sync();

    assert!(
        report.0["notes"].to_string().contains("was lost"),
        "{report}"
    );
    assert!(s.cluster.exists(&s.record()) && s.cluster.exists("ConfigMap/goes"));
    s.sync().shows("deleted", "ConfigMap/goes");
    s.assert_settled();
}

#[test]
fn the_applied_hash_moves_only_when_everything_was_applied() {
    let s = Scenario::shared();
    let hash = || {
        run(sync(&["--hash", "-f"]).arg(s.folder()))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    };
    let applied = || {
        s.cluster
            .get(&s.record())
            .annotation(APPLIED_HASH)
            .to_owned()
    };
    s.add(config_map("settings", "1")).sync();
    let first = hash();
    assert_eq!(applied(), first);

    s.add(service("invalid").without("/spec/ports"))
        .try_sync(&[])
        .exits(1);
    assert_eq!(applied(), first);

    s.add(service("invalid")).sync();
    assert_eq!(applied(), hash());
    s.assert_settled();
}

#[test]
fn the_record_is_widened_before_the_first_write_and_narrowed_after_the_last_delete() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    let kinds = || s.cluster.get(&s.record()).annotation(KINDS).to_owned();
    s.add(secret("old", "1")).sync();
    proxy.rule(|request| {
        if request.is_write() && request.path().ends_with("/new") {
            Fault::Hang
        } else {
            Fault::Pass
        }
    });

    let pass = Process::spawn(
        &mut s
            .remove("Secret/old")
            .add(service("new"))
            .command(&["--run-once"]),
    );
    eventually("the write hangs", || {
        proxy
            .requests()
            .iter()
            .any(|request| request.is_write() && request.path().ends_with("/new"))
    });
    assert_eq!(kinds(), "Secret,Service");
    pass.stop(Signal::KILL);

    proxy.pass_all();
    s.sync().shows("deleted", "Secret/old");
    assert_eq!(kinds(), "Service");
    s.assert_settled();
}

#[test]
fn the_records_namespace_is_created_first_whether_or_not_the_bundle_holds_it() {
    for in_bundle in [false, true] {
        let mut s = Scenario::shared();
        s.namespace = s.unique("unborn");
        s.add(crd(&s.group(), "Widget"))
            .add_all(in_bundle.then(|| namespace(&s.namespace)));
        let audit = s.audit();

        s.sync();

        let written: Vec<_> = audit
            .writes()
            .iter()
            .filter(|write| write.succeeded())
            .map(|write| write.target())
            .collect();
        assert_eq!(
            written[..3],
            [
                format!("namespaces/{}", s.namespace),
                format!("secrets/sync-{}.history.0", s.name),
                format!("configmaps/sync-{}", s.name)
            ]
        );
        s.assert_settled();
    }
}

#[test]
fn two_sets_in_one_namespace_leave_each_other_alone() {
    let first = Scenario::shared();
    let second = first.sibling();
    first.add(config_map("first", "1")).sync();

    second.add(config_map("second", "1")).sync();

    first.assert_settled();
    second.assert_settled();
    assert!(first.cluster.exists("ConfigMap/first") && first.cluster.exists("ConfigMap/second"));
}

#[test]
fn the_server_stores_a_record_of_ten_thousand_namespaces_even_while_all_are_renamed() {
    const COUNT: usize = 10_000;
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    // Only the record is of interest, so the objects' own requests are never answered.
    proxy.rule(
        |request| match request.path().ends_with("/configmaps/inside") {
            true => Fault::Hang,
            false => Fault::Pass,
        },
    );
    let recorded = || {
        let record = s.cluster.find(&s.record()).unwrap_or_default();
        let lists = [
            record.annotation(NAMESPACES),
            record.text("/data/namespaces"),
        ];
        let names = lists.into_iter().flat_map(|list| list.split(','));
        names.filter(|name| name.len() == 63).count()
    };

    for (prefix, expected) in [("a", COUNT), ("b", 2 * COUNT)] {
        let manifest =
            |number| config_map("inside", "1").in_namespace(&format!("{prefix}{number:062}"));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..COUNT).map(manifest))});
        let pass = Process::spawn(
            &mut s
                .write("all.json", list.to_string())
                .command(&["--run-once"]),
        );
        eventually_eq("the record has every Namespace", recorded, expected);
        pass.stop(Signal::KILL);
    }
    // A release that knows only the annotation has to refuse this record.
    assert_eq!(
        s.cluster.get(&s.record()).annotation("syncpod.dev/format"),
        "2"
    );

    s.write("all.json", config_map("small", "1").to_string())
        .sync();
    let record = s.cluster.get(&s.record());
    assert_eq!(record.annotation("syncpod.dev/format"), "1");
    let data = Vec::from_iter(record["data"].as_object().unwrap().keys());
    assert!(recorded() == 0 && data == ["history"], "{record}");
    s.assert_settled();
}
