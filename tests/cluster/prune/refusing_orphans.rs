//! Orphans that make the server refuse the very bundle that dropped them.

use crate::harness::*;

fn refuses_secrets(s: &Scenario) -> bool {
    let dry_run = format!("/api/v1/namespaces/{}/secrets?dryRun=All", s.namespace);
    s.cluster
        .request("POST", &dry_run, &secret("trial", "1"))
        .is_err()
}

#[test]
fn a_held_policy_is_named_as_the_cause_and_can_be_freed_alone() {
    let s = Scenario::shared();
    let name = s.unique("no-secrets");
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let policy = object(
        tools::policy_api_version(),
        "ValidatingAdmissionPolicy",
        &name,
    )
    .with("/spec/matchConstraints/resourceRules", [rule])
    .with("/spec/validations", [json!({"expression": "false"})]);
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": s.namespace}});
    let binding = object(
        tools::policy_api_version(),
        "ValidatingAdmissionPolicyBinding",
        &s.unique("here"),
    )
    .with(
        "/spec",
        json!({"policyName": name, "validationActions": ["Deny"]}),
    )
    .with("/spec/matchResources/namespaceSelector", here);
    s.add_all([
        policy.clone(),
        binding.clone(),
        config_map("bystander", "1"),
    ])
    .sync();
    eventually("the policy is in force", || refuses_secrets(&s));
    s.remove(&policy.key())
        .remove(&binding.key())
        .remove("ConfigMap/bystander");

    let report = s.add(secret("new", "1")).try_sync(&[]).exits(1).report();
    for cause in [policy.key(), binding.key()] {
        report
            .explains(
                "held",
                &cause,
                &format!("it refused Secret/{}/new", s.namespace),
            )
            .explains(
                "held",
                &cause,
                "syncpod.dev/allow-delete=true, or --allow-prune failed",
            );
    }
    report
        .explains(
            "failed",
            "Secret/new",
            &format!("the cause is {}", policy.key()),
        )
        .explains("held", "ConfigMap/bystander", "fix them");

    // A later wave makes the failure stop the release, which holds orphans too.
    s.add(config_map("later", "1").annotated("syncpod.dev/wave", "1"));
    s.cluster
        .annotate(&binding.key(), "syncpod.dev/allow-delete", "true");
    let report = s.try_sync(&[]).exits(1).report();
    report
        .shows("deleted", &binding.key())
        .shows("held", &policy.key())
        .shows("held", "ConfigMap/bystander");
    eventually("the policy is out of the way", || !refuses_secrets(&s));
    s.sync()
        .shows("created", "Secret/new")
        .shows("deleted", &policy.key());
    s.assert_settled();
}

#[test]
fn a_webhook_configuration_and_a_quota_are_named_too() {
    let s = Scenario::shared();
    let mock = Mock::https(&[]);
    mock.cut_off();
    let webhook = mock.webhook("Validating", &s.namespace, "secrets");
    let quota = object("v1", "ResourceQuota", "none").with("/spec/hard/services", "0");
    s.add_all([webhook.clone(), quota.clone()]).sync();
    eventually("both are in force", || {
        refuses_secrets(&s) && s.cluster.get(&quota.key())["status"]["used"].is_object()
    });

    s.remove(&webhook.key()).remove(&quota.key());
    let run = s
        .add_all([secret("new", "1"), service("new")])
        .try_sync(&[])
        .exits(1);

    run.report()
        .shows("deleted", &webhook.key())
        .explains("held", &quota.key(), "it is the cause")
        .explains("failed", "Service/new", "ResourceQuota/");
    run.says(&format!(
        "{} has left the bundle, and is what refused Secret/",
        webhook.key()
    ));
}
