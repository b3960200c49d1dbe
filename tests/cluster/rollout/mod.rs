//! `sync rollout` and `sync status --fleet`, through kubeconfig contexts.

use crate::harness::sites::{Site, Sites};
use crate::harness::*;

fn canary_and_rest(canary: Value, rest: Value) -> Value {
    let canary = canary.with("/name", "canary").with("/clusters", ["dev"]);
    json!([canary, rest.with("/name", "rest").with("/clusters", ["*"])])
}

#[test]
fn a_bad_commit_stops_at_the_canary_and_its_fix_goes_through() {
    let f = Sites::new([Site::shared("dev"), Site::on(&ControlPlane::bare(), "prod")]);
    let [dev, prod] = &f.sites;
    f.stages(canary_and_rest(json!({"soak": "100ms"}), json!({})));
    let first = f.commit("1", &[]);
    let (slack, secrets) = (Mock::http(), temp_dir());
    let url = secrets.path().join("url");
    std::fs::write(&url, slack.url()).unwrap();
    let _pods = f.start_pods(&["--notify", url.to_str().unwrap()]);

    let refused = config_map("broken", "1").with("/data", json!({"not a key": "1"}));
    let bad = f.commit("2", &[refused]);
    let preview = f.run(&["rollout", &bad, "--diff"]).exits(1);
    preview.says(&format!("{}   {}", &first[..12], &bad[..12]));
    f.run(&["rollout", &first, "--diff"]).exits(0);
    let digest = format!("sha256:{}", "a".repeat(64));
    f.run(&["rollout", &digest]).exits(2).says("follows Git");
    let unknown = f.run(&["rollout", &bad, "--until", "qa"]);
    unknown.exits(2).says("canary, rest");
    assert_eq!([dev.writes(), prod.writes()], [0, 0]);

    let stopped = f.run(&["rollout", &bad]).exits(1).says("dev: failed");
    let way_back = format!("rollout {first} --fleet fleet.yaml --until canary");
    stopped.says("ConfigMap/broken").says(&way_back);
    assert_eq!((prod.writes(), prod.pin()), (0, first.clone()));
    let status = f.run(&["status", "--wait", "-o", "json"]).exits(1);
    let status = status.report().0;
    assert_eq!(status["clusters"][0]["pin"], bad);
    let untouched = json!({
        "name": "prod", "stage": "rest", "pin": first, "source": first, "ready": true, "causes": [],
    });
    assert_eq!(status["clusters"][1], untouched);
    let alarms = || {
        let messages = slack.requests().into_iter().map(|it| it.json());
        let is_alarm = |it: &Value| it.to_string().contains("broken") && it["event"] != "ready";
        messages.filter(is_alarm).count()
    };
    eventually("the failure is posted", || alarms() > 0);

    let fix = f.commit("3", &[]);
    f.run(&["rollout", &fix, "--until", "canary"]).exits(0);
    assert_eq!(f.values(), ["3", "1"]);
    f.run(&["status"]).exits(0);
    f.run(&["status", "--expect-source", &fix]).exits(1);
    f.run(&["rollout", &fix]).exits(0);
    assert_eq!(f.values(), ["3", "3"]);
    f.run(&["status", "--expect-source", &fix]).exits(0);
    assert_eq!(alarms(), 1);
}

#[test]
fn neither_old_readiness_nor_a_soak_that_fails_opens_the_gate() {
    let f = Sites::new(["dev", "prod"].map(Site::shared));
    let [dev, prod] = &f.sites;
    f.stages(canary_and_rest(json!({"soak": "1h"}), json!({})));
    f.commit("1", &[deployment("app")]);
    let [dev_pod, _prod_pod] = f.start_pods(&[]);
    let second = f.commit("2", &[deployment("app")]);

    dev_pod.process.signal(Signal::STOP);
    let frozen = f.run(&["rollout", &second, "--timeout=2s"]);
    dev_pod.process.signal(Signal::CONT);
    frozen.exits(1).says("dev: unreachable");

    let soaking = || {
        let mut rollout = Process::spawn(&mut f.command(&["rollout", &second]));
        eventually("the canary soaks", || {
            rollout.assert_running();
            rollout.stderr().contains("stage canary soaks")
        });
        rollout
    };
    let (earlier, later) = (soaking(), soaking());
    earlier.wait().exits(1).says("a later rollout");

    dev.s.treat_pods("app", Pods::Ignore);
    let pods = dev.s.cluster.list("Pod");
    pods.iter().for_each(|it| dev.s.cluster.delete(&it.key()));
    let failed = later.wait().exits(1).says("it stopped being ready");
    failed.says("Deployment");
    assert_eq!((prod.writes(), &*prod.value()), (0, "1"));
}

#[test]
fn a_cluster_that_is_down_comes_along_on_the_next_run() {
    let f = Sites::new(["dev", "east", "west"].map(Site::shared));
    let [dev, east, west] = &f.sites;
    f.stages(json!([{"name": "others", "clusters": ["dev", "west"], "parallel": 2}]));
    let first = f.commit("1", &[]);
    let early = f.run(&["rollout", &first]).exits(2);
    early.says("install its pod with --pinned");
    let _pods = f.start_pods(&[]);
    let second = f.commit("2", &[]);

    // These release first, so that the short timeout below bounds no release.
    f.run(&["rollout", &second]).exits(0);

    f.stages(canary_and_rest(json!({}), json!({"maxUnreachable": 1})));
    eventually("east has its first commit", || east.value() == "1");
    east.proxy.cut_off();
    f.run(&["status"]).exits(1).says("unreachable");
    let west_before = west.writes();
    let partly = f.run(&["rollout", &second, "--timeout=6s"]);
    partly.exits(0).says("east: unreachable");
    assert_eq!(f.values(), ["2", "1", "2"]);
    assert!(west.writes() > west_before, "east has held west up");

    east.proxy.restore();
    f.edit_kubeconfig(|it| {
        let alias = it["contexts"][0].clone().with("/name", "dev-again");
        it["contexts"].as_array_mut().unwrap().push(alias);
    });
    let soak = json!({"soak": "100ms"});
    f.stages(canary_and_rest(soak.clone(), soak));
    f.run(&["rollout", &second]).exits(0).says("dev-again");
    assert_eq!(f.values(), ["2", "2", "2"]);
    assert_eq!(dev.pin(), second);
}
