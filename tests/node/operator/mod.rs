//! An operator and its resources in one bundle, with no annotation.

mod program;

use base64::prelude::*;

use crate::harness::tls::Authority;
use crate::harness::*;

/// The operator's image holds this test binary, and runs this test.
const TEST: &str = "operator::an_operator_comes_and_goes_with_its_resources";

pub fn load_image(name: &str) {
    Image::busybox()
        .program("/operator", std::env::current_exe().unwrap())
        .entrypoint(&[
            "/operator",
            "--include-ignored",
            "--nocapture",
            "--exact",
            TEST,
        ])
        .load(name);
}

/// The operator, in a Namespace of its own.
pub fn manifests(s: &Scenario, image: &str) -> Vec<Value> {
    let home = s.unique("operator");
    let group = s.group();
    let authority = Authority::generate();
    let (certificate, key) = authority.issue(&[&format!("operator.{home}.svc")]);
    let tls = json!({
        "certificate": BASE64_STANDARD.encode(certificate.der()), "key": BASE64_STANDARD.encode(key.serialize_der()),
    });
    let pod = json!({
        "serviceAccountName": "operator", "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "tls", "secret": {"secretName": "operator"}}],
        "containers": [{
            "name": "app", "image": image, "env": [{"name": program::GROUP, "value": group}],
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
            "readinessProbe": {"tcpSocket": {"port": program::PORT}, "periodSeconds": 1},
        }],
    });
    let rules = [
        rule(&group, "widgets widgets/status", "list update"),
        rule("", "configmaps", "create delete"),
    ];
    let webhook = json!({
        "name": format!("widgets.{group}"), "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {
            "service": {"namespace": home, "name": "operator"}, "caBundle": BASE64_STANDARD.encode(authority.pem()),
        },
        "rules": [{
            "apiGroups": [group], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE", "UPDATE"],
        }],
    });
    let namespaced = [
        service_account("operator"),
        object("v1", "Secret", "operator").with("/data", tls),
        service("operator").with(
            "/spec/ports/0",
            json!({"port": 443, "targetPort": program::PORT}),
        ),
        deployment("operator").with("/spec/template/spec", pod),
    ];
    let global = [
        namespace(&home),
        crd(&group, "Widget"),
        role(&home)
            .with("/kind", "ClusterRole")
            .with("/rules", rules),
        role_binding(&home)
            .with("/kind", "ClusterRoleBinding")
            .with("/roleRef/kind", "ClusterRole")
            .with(
                "/subjects/0",
                json!({"kind": "ServiceAccount", "namespace": home, "name": "operator"}),
            ),
        object(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            &home,
        )
        .with("/webhooks", [webhook]),
    ];
    let namespaced = namespaced.map(|manifest| manifest.in_namespace(&home));
    global.into_iter().chain(namespaced).collect()
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn an_operator_comes_and_goes_with_its_resources() {
    if let Ok(group) = std::env::var(program::GROUP) {
        program::serve(&group);
    }
    let s = Scenario::with_real_pods();
    let image = format!("{}:1", s.unique("operator"));
    load_image(&image);
    let widget =
        |name, size| object(&format!("{}/v1", s.group()), "Widget", name).with("/spec/size", size);
    let widgets = [widget("small", 1), widget("large", 9)];
    let refused = widget("impossible", 0);
    let operator = manifests(&s, &image);
    s.add_all(operator.clone())
        .add_all(widgets.clone())
        .add(refused.clone());
    let audit = s.audit();

    let report = s.try_sync(&[]).exits(1).report();

    report.explains("failed", &refused.key(), program::REFUSAL);
    assert_eq!(
        report.keys("created").len(),
        operator.len() + widgets.len(),
        "{report}"
    );
    assert!(!audit.written().contains(&"widgets/impossible".into()));
    let products = widgets
        .each_ref()
        .map(|widget| format!("ConfigMap/widget-{}", widget.name()));
    for (widget, product) in widgets.iter().zip(&products) {
        s.cluster.wait_for(product);
        let live = s.cluster.get(&widget.key());
        assert_eq!(live.text("/metadata/finalizers/0"), program::FINALIZER);
    }
    s.remove(&refused.key()).sync_with(&["--wait"]);
    s.assert_settled();

    let report = s.run(&["--uninstall", "-o", "json"]).exits(0).report();

    let keys = Vec::from_iter(operator.iter().chain(&widgets).map(Value::key));
    assert_eq!(report.keys("deleted").len(), keys.len(), "{report}");
    let mut left = [keys, products.into(), vec![s.record()]].concat();
    left.retain(|key| s.cluster.exists(key));
    assert_eq!(left, [""; 0], "{report}");
}
