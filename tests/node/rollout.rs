//! A rollout through two installed pods, whose releases run real containers.

use std::fs;

use crate::harness::sites::{Site, Sites};
use crate::harness::*;

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_failed_migration_stops_at_the_canary_with_one_message_and_its_fix_goes_through() {
    let plane = ControlPlane::with_real_node();
    let f = Sites::new(["dev", "prod"].map(|context| Site::on(&plane, context)));
    let [dev, prod] = &f.sites;
    f.stages(json!([
        {"name": "canary", "clusters": ["dev"], "soak": "1s"},
        {"name": "rest", "clusters": ["prod"]},
    ]));
    let commit = |version: &str, script: &str| {
        let migration = job("migrate").running(script).with("/spec/backoffLimit", 0);
        let migration = migration.annotated("helm.sh/hook", "pre-upgrade");
        f.commit(version, &[migration, deployment_using("app", "settings")])
    };
    let running = |site: &Site| {
        let [app] = site.s.ready_pods("app=app");
        app.exec("echo -n $key").exits(0).stdout
    };
    let on_node = || format!("{NODE_ADDRESS}:0").parse().unwrap();
    let (server, slack) = (GitServer::at(on_node()), Mock::at(on_node(), None));
    let first = commit("1", "true");
    let url = server.serve("fleet", &f.repository);
    for Site { context, s, .. } in &f.sites {
        fs::write(s.folder().join("slack"), slack.url()).unwrap();
        let flags = [
            "--pinned",
            "--git-ca",
            &server.ca_file(),
            "--notify=slack",
            "--cluster-name",
            context,
        ];
        s.install(&format!("{url}//{context}?ref=main"), &flags, &[]);
    }
    f.wait_until_on(&first);

    let bad = commit("2", "exit 3");
    let stopped = f.run(&["rollout", &bad]).exits(1);
    stopped.says("dev: failed").says("migrate");
    assert_eq!((prod.writes(), prod.pin()), (0, first));
    assert_eq!([dev, prod].map(running), ["1", "1"]);
    let alarms = || {
        let messages = slack.requests().into_iter().map(|it| it.json());
        let alarms = messages.filter(|it| it["event"] != "ready");
        Vec::from_iter(alarms.map(|it| format!("{} {}", it.text("/cluster"), it.text("/event"))))
    };
    eventually_eq("the failure is posted", alarms, ["dev failed"]);

    f.run(&["rollout", &commit("3", "true")]).exits(0);
    assert_eq!([dev, prod].map(running), ["3", "3"]);
    assert_eq!(alarms(), ["dev failed"]);
}
