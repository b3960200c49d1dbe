//! Which cluster a run writes to, and that it says so.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

/// A one-off run in a pod whose `~/.kube/config` has this text. The pod's environment lacks the
/// server's port, so a fallback to its service account fails before any request.
fn in_a_pod(s: &Scenario, kubeconfig: Option<&str>) -> (Command, TempDir) {
    let home = temp_dir();
    if let Some(text) = kubeconfig {
        fs::create_dir(home.path().join(".kube")).unwrap();
        fs::write(home.path().join(".kube/config"), text).unwrap();
    }
    let manifest = home.path().join("settings.json");
    fs::write(&manifest, config_map("settings", "1").to_string()).unwrap();
    let mut command = sync(&["--run-once", "--name", &s.name, "-n", &s.namespace, "-f"]);
    command
        .arg(manifest)
        .env("HOME", home.path())
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env_remove("KUBERNETES_SERVICE_PORT");
    (command, home)
}

#[test]
fn in_a_pod_the_kubeconfig_at_home_wins_over_the_service_account() {
    let s = Scenario::shared();
    let (mut command, _home) = in_a_pod(&s, Some(&s.identity.kubeconfig_json().to_string()));

    run(&mut command)
        .exits(0)
        .says(&format!("writing to {}\n", s.identity.server));

    assert_eq!(s.cluster.get("ConfigMap/settings")["kind"], "ConfigMap");
}

#[test]
fn the_service_account_is_used_only_if_no_kubeconfig_selects_a_cluster() {
    const ACCOUNT: &str = "cannot use the pod's service account";
    const FILE: &str = "cannot use ~/.kube/config";
    let s = Scenario::shared();
    for (kubeconfig, message) in [
        (None, ACCOUNT),
        (Some(""), ACCOUNT),
        (Some("current-context: ''"), ACCOUNT),
        (Some("current-context: gone"), FILE),
        (Some("clusters: ["), FILE),
    ] {
        let (mut command, _home) = in_a_pod(&s, kubeconfig);
        run(&mut command).exits(2).says(message);
    }

    let (mut command, home) = in_a_pod(&s, None);
    run(command.env("KUBECONFIG", home.path().join("typo")))
        .exits(2)
        .says("typo");
}

#[test]
fn every_mode_that_writes_names_its_server() {
    let s = Scenario::shared();
    let line = format!("writing to {}\n", s.identity.server);
    s.add(config_map("settings", "1"));

    assert!(!s.run(&["--diff"]).exits(1).mentions("writing to"));
    s.run(&["--run-once"]).exits(0).says(&line);
    s.daemon(&[]).stop().says(&line);
    s.run(&["--uninstall"]).exits(0).says(&line);
}

#[test]
fn a_hub_and_an_agent_name_both_of_their_servers() {
    let f = Fleet::shared();
    let east = f.east();
    let west = f.west();
    east.push(sending(&["configmaps"])).wait_until_ready();
    let agent = west.pull(sending(&["configmaps"])).agent(&[]);

    let hub = format!("the hub at {}", f.plane.admin.server);
    for (process, member) in [(f.process(), &east), (&agent, &west)] {
        process.wait_for_log(&hub);
        process.wait_for_log(&format!("the member at {}", member.identity.server));
    }
}
