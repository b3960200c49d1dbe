//! Printed roles for Namespaces that do not exist yet, and for objects whose creation takes further rights.

use crate::{harness::*, install::rbac::run_with_printed_roles};

#[test]
fn the_roles_apply_in_one_go_where_no_namespace_exists_yet() {
    let mut s = Scenario::shared();
    s.namespace = s.unique("home");
    let elsewhere = s.unique("elsewhere");
    s.add_all([
        config_map("here", "1"),
        config_map("there", "1").in_namespace(&elsewhere),
        config_map(&s.unique("far"), "1").in_namespace("default"),
    ]);
    let printed = yaml(&s.run(&["--print-rbac", "-o", "json"]).exits(0).stdout);
    let objects = printed["items"].as_array().unwrap().iter();
    let namespaces = objects.filter(|object| object["kind"] == "Namespace");
    assert_eq!(
        Vec::from_iter(namespaces.map(Value::name)),
        [&elsewhere, &s.namespace]
    );

    s.apply_printed_roles();
    run_with_printed_roles(&mut s);

    assert_eq!(s.sync().keys("created").len(), 3);
    s.assert_settled();
}

/// It matches a resource that no test uses.
fn policy(name: &str, api_version: &str, kind: &str) -> Value {
    let rule = json!({"apiGroups": ["example.test"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nothings"]});
    let spec = json!({
        "paramKind": {"apiVersion": api_version, "kind": kind},
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "true"}],
    });
    object(
        tools::policy_api_version(),
        "ValidatingAdmissionPolicy",
        name,
    )
    .with("/spec", spec)
}

fn binding(name: &str, policy: &str, parameters: Value) -> Value {
    let parameters = parameters.with("/parameterNotFoundAction", "Allow");
    let spec = json!({"policyName": policy, "validationActions": ["Deny"], "paramRef": parameters});
    object(
        tools::policy_api_version(),
        "ValidatingAdmissionPolicyBinding",
        name,
    )
    .with("/spec", spec)
}

#[test]
fn the_roles_suffice_for_policies_with_parameters_and_for_aggregated_roles() {
    let mut s = Scenario::shared();
    let [built_in, custom, unserved, theirs] =
        ["built-in", "custom", "unserved", "theirs"].map(|name| s.unique(name));
    let selector =
        json!({"clusterRoleSelectors": [{"matchLabels": {"example.test/part-of": s.name}}]});
    s.add_all([
        crd(&s.group(), "Limit"),
        object("rbac.authorization.k8s.io/v1", "ClusterRole", &custom)
            .with("/aggregationRule", selector),
    ]);
    s.cluster.create(policy(&theirs, "v1", "LimitRange"));
    s.add_all([
        policy(&built_in, "v1", "Secret"),
        policy(&custom, &format!("{}/v1", s.group()), "Limit"),
        binding(
            &built_in,
            &built_in,
            json!({"name": "limits", "namespace": s.unique("params")}),
        ),
        policy(&unserved, "unserved.example.test/v1", "Limit"),
        binding(&unserved, &unserved, json!({"name": "limits"})),
        binding(&custom, &custom, json!({"selector": {}})),
        binding(
            &theirs,
            &theirs,
            json!({"name": "theirs", "namespace": s.namespace}),
        ),
    ]);
    run_with_printed_roles(&mut s);

    let preview = s.run(&["--diff", "-o", "json"]).report();
    assert!(preview.keys("failed").is_empty(), "{preview}");
    let report = s.sync();

    assert_eq!(report.keys("created"), preview.keys("created"));
    s.assert_settled();
    let mut kubectl = s.identity.tool("kubectl");
    let may_read = run(kubectl.args(["auth", "can-i", "get", "secrets/other", "-n", &s.namespace]));
    assert_eq!(may_read.stdout.trim(), "no");
}

#[test]
fn a_missing_right_comes_with_the_command_that_grants_it() {
    let mut s = Scenario::shared();
    s.add(config_map("settings", "1"));
    run_with_printed_roles(&mut s);
    s.sync();

    let refused = s.add(service("new")).try_sync(&[]).exits(1).stdout;

    let (_, advice) = refused
        .split_once("run as an administrator: kubectl sync ")
        .unwrap();
    let (arguments, _) = advice.split_once(" | kubectl apply -f -").unwrap();
    let mut print = sync(&Vec::from_iter(arguments.split(' ')));
    let roles = run(print.arg("--kubeconfig").arg(s.plane.admin.kubeconfig())).exits(0);
    let mut kubectl = s.plane.admin.tool("kubectl");
    run_with_input(kubectl.args(["apply", "-f", "-"]), roles.stdout).exits(0);
    eventually("the roles are in force", || {
        s.try_sync(&[]).status.success()
    });
}

#[test]
fn the_status_follows_the_cause_when_the_roles_went_with_a_namespace() {
    let mut s = Scenario::shared();
    let team = s.unique("team");
    let held = config_map("held", "1").with("/metadata/finalizers", ["example.test/hold"]);
    s.add(config_map("stays", "1"))
        .release([namespace(&team), config_map("a", "1").in_namespace(&team)]);
    run_with_printed_roles(&mut s);
    let pod = s.daemon(&["--leader-elect"]);
    pod.wait_until_idle();
    s.identity = s.plane.new_user();
    let held = s.cluster.create(held.in_namespace(&team));
    s.cluster.delete(&format!("Namespace/{team}"));
    s.add(config_map("stays", "2"));
    s.wait_for_cause(&["revision 2", &format!("ConfigMap/{team}/a")]);

    s.cluster
        .patch(&held.key(), json!({"metadata": {"finalizers": null}}));

    eventually("only the right is missing", || {
        let run = s.ask(&["status"]);
        let is_current = run.mentions("--print-rbac --upgrade") && !run.mentions("terminat");
        is_current.then_some(()).ok_or(run)
    });
}

#[test]
fn cluster_admin_needs_no_second_visit_and_restores_a_pruned_namespace() {
    let mut s = Scenario::shared();
    let team = s.unique("team");
    s.add(config_map("stays", "1"));
    let install = ["--print-install", "--image", SYNC_IMAGE, "--cluster-admin"];
    let mut kubectl = s.plane.admin.tool("kubectl");
    let printed = s.run(&install).exits(0).stdout;
    run_with_input(kubectl.args(["apply", "-f", "-"]), printed).exits(0);
    let container = s
        .cluster
        .get("Deployment.apps/sync")
        .pointer(CONTAINER)
        .cloned();
    assert!(!container.unwrap().to_string().contains("cluster-admin"));
    s.cluster.delete("Deployment.apps/sync");
    s.identity = s.plane.service_account(&s.namespace, "sync");
    eventually("the role is in force", || s.try_sync(&[]).status.success());
    let web = service("web").in_namespace(&team);
    s.release([namespace(&team), web.clone()])
        .sync_with(&["--wait"]);
    s.release([]).sync();
    s.cluster.wait_until_gone(&format!("Namespace/{team}"));

    s.ask(&["rollback", "--wait"]).exits(0);

    assert!(s.cluster.exists(&web.key()));
    s.run(&["--run-once", "--cluster-admin"]).exits(2);
}
