//! Fields that controllers fill or extend: they stay, the manifest still applies, and they are no data.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::harness::*;

const HASH: &str = "rollouts-pod-template-hash";
const CA: &str = "/webhooks/0/clientConfig/caBundle";
const EXPRESSIONS: &str = "/webhooks/0/namespaceSelector/matchExpressions";

/// Changes one field as a controller's update does.
fn update(s: &Scenario, manager: &str, key: &str, pointer: &str, value: Value) {
    let path = format!("{}?fieldManager={manager}", s.cluster.path(key).unwrap());
    eventually("the update is stored", || {
        let changed = s.cluster.get(key).with(pointer, &value);
        s.cluster.request("PUT", &path, &changed)
    });
}

fn field(s: &Scenario, key: &str, pointer: &str) -> Value {
    let live = s.cluster.get(key);
    live.pointer(pointer).cloned().unwrap_or_default()
}

/// Shows that a new process makes no request for any of these objects.
#[track_caller]
fn assert_unread(s: &Scenario, manifests: &[Value]) {
    let audit = s.audit();
    s.assert_settled();
    let is_for_one = |target: &String| {
        let mut names = manifests.iter().map(|it| format!("/{}", it.name()));
        names.any(|name| target.ends_with(&name))
    };
    let targets = audit.requests().into_iter().map(|request| request.target());
    assert_eq!(Vec::from_iter(targets.filter(is_for_one)), [""; 0]);
}

fn not_in(key: &str, value: &str) -> Value {
    json!({"key": key, "operator": "NotIn", "values": [value]})
}

fn certificate() -> Value {
    BASE64_STANDARD.encode(Mock::https(&[]).ca_pem()).into()
}

#[test]
fn a_controllers_entries_stay_while_the_manifests_change() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    let hook = mock.webhook("Validating", &s.namespace, "podtemplates");
    let version = |own: &str| {
        [
            service("web").with(&format!("/spec/selector/{own}"), "1"),
            service_account("robot").with("/imagePullSecrets", json!([{"name": own}])),
            hook.clone().with(EXPRESSIONS, [not_in(own, "1")]),
        ]
    };
    let pointers = ["/spec/selector", "/imagePullSecrets", EXPRESSIONS];
    let extended = |own: &str| {
        [
            json!({"app": "web", own: "1", HASH: "abc"}),
            json!([{"name": own}, {"name": "robot-dockercfg-x7k2p"}, {"name": "mirror"}]),
            json!([
                not_in(own, "1"),
                not_in("kubernetes.azure.com/managedby", "aks")
            ]),
        ]
    };
    let keys = version("a").map(|manifest| manifest.key());
    let live = || [0, 1, 2].map(|at| field(&s, &keys[at], pointers[at]));
    s.add_all(version("a")).sync();
    for at in 0..3 {
        update(
            &s,
            "platform",
            &keys[at],
            pointers[at],
            extended("a")[at].clone(),
        );
    }
    assert_unread(&s, &version("a"));

    s.add_all(version("a").map(|it| it.labelled("version", "2")))
        .sync();
    assert_eq!(live(), extended("a"));
    for own in ["b", "c"] {
        assert_eq!(s.add_all(version(own)).sync().keys("changed").len(), 3);
        assert_eq!(live(), extended(own));
        assert_unread(&s, &version(own));
    }

    for edit in [r#"{"app":"other"}"#, r#"{"by":"hand"}"#] {
        let patch = format!(r#"{{"spec":{{"selector":{edit}}}}}"#);
        s.kubectl(&["patch", "service/web", "-p", &patch]).exits(0);
        s.sync().explains(
            "changed",
            "Service/web",
            "spec.selector changed by kubectl-patch",
        );
        assert_eq!(live(), extended("c"));
    }

    update(&s, "k9s", "Service/web", "/spec/selector/by", json!("hand"));
    s.sync().shows("changed", "Service/web");
    assert_eq!(live(), extended("c"));

    s.add(service_account("robot")).sync();
    assert_eq!(
        live()[1],
        json!([{"name": "robot-dockercfg-x7k2p"}, {"name": "mirror"}])
    );
    s.assert_settled();
}

#[test]
fn an_entry_in_any_other_atomic_field_is_drift() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    let args = format!("{CONTAINER}/args");
    let web = deployment("web")
        .with("/spec/replicas", 0)
        .with(&args, ["a"]);
    let hook = mock.webhook("Validating", &s.namespace, "podtemplates");
    let cases = [
        (role("reader"), "/rules"),
        (role_binding("reader"), "/subjects"),
        (web, args.as_str()),
        (hook, "/webhooks/0/rules"),
    ];
    s.add_all(cases.iter().map(|(manifest, _)| manifest.clone()))
        .sync();
    let applied = cases
        .each_ref()
        .map(|(it, pointer)| field(&s, &it.key(), pointer));
    for ((manifest, pointer), list) in cases.iter().zip(&applied) {
        update(
            &s,
            "operator",
            &manifest.key(),
            pointer,
            json!([list[0], list[0]]),
        );
    }
    let report = s.sync();
    for ((manifest, pointer), list) in cases.iter().zip(&applied) {
        report.explains("changed", &manifest.key(), "changed by operator");
        assert_eq!(field(&s, &manifest.key(), pointer), *list);
    }
    s.assert_settled();
}

#[test]
fn a_filled_value_stays_until_the_manifests_value_changes() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    let hook = |flavour| mock.webhook(flavour, &s.namespace, "podtemplates");
    let tls = object("v1", "Secret", "serving")
        .with("/type", "kubernetes.io/tls")
        .with("/data", json!({"tls.crt": "", "tls.key": ""}));
    let trust = object("v1", "ConfigMap", "trust")
        .annotated("service.beta.openshift.io/inject-cabundle", "true")
        .with("/data/service-ca.crt", "injected later");
    let image = format!("{CONTAINER}/image");
    let triggered = deployment("triggered")
        .annotated("image.openshift.io/triggers", "[]")
        .with("/spec/replicas", 0)
        .with(&image, " ");
    let cases = [
        (triggered, image.as_str()),
        (tls, "/data/tls.key"),
        (secret("login", ""), "/data/key"),
        (trust, "/data/service-ca.crt"),
        (hook("Validating").with(CA, "cGxhY2Vob2xkZXI="), CA),
        (hook("Mutating"), CA),
    ];
    let manifests = cases.clone().map(|(manifest, _)| manifest);
    let assert_all = |value: &Value| {
        for (manifest, pointer) in &cases {
            assert_eq!(
                field(&s, &manifest.key(), pointer),
                *value,
                "{}",
                manifest.key()
            );
        }
    };
    s.add_all(manifests.clone()).sync();
    let filled = certificate();
    for (manifest, pointer) in &cases {
        update(&s, "injector", &manifest.key(), pointer, filled.clone());
    }
    assert_unread(&s, &manifests);
    s.add_all(manifests.clone().map(|it| it.labelled("version", "2")))
        .sync_with(&["--exclusive"]);
    assert_all(&filled);
    assert_unread(&s, &manifests);

    s.add(secret("login", "own"));
    for (manifest, pointer) in cases.iter().filter(|(it, _)| it.name() != "login") {
        s.add(manifest.clone().with(pointer, "b3du"));
    }
    s.sync();
    assert_all(&json!("b3du"));
    s.add(secret("login", "")).sync();
    assert_eq!(field(&s, "Secret/login", "/data/key"), "");

    s.cluster.apply_as("injector", secret("login", "applied"));
    s.add(secret("login", "").labelled("version", "3")).sync();
    assert_eq!(field(&s, "Secret/login", "/data/key"), "YXBwbGllZA==");
    s.assert_settled();
}

#[test]
fn adoption_keeps_a_value_that_the_manifest_leaves_empty() {
    let s = Scenario::shared();
    let mut kubectl = s.plane.admin.tool("kubectl");
    let filled = object("v1", "Secret", "login").with("/data/key", "cmVhbA==");
    run_with_input(
        kubectl.args(["apply", "-n", &s.namespace, "-f", "-"]),
        filled.to_string(),
    )
    .exits(0);
    s.add(secret("login", ""))
        .sync()
        .shows("adopted", "Secret/login");
    s.add(secret("login", "").labelled("version", "2")).sync();
    assert_eq!(field(&s, "Secret/login", "/data"), filled["data"]);
    s.assert_settled();
}

#[test]
fn a_claim_and_volume_that_were_grown_keep_their_size() {
    const REQUEST: &str = "/spec/resources/requests/storage";
    const CAPACITY: &str = "/spec/capacity/storage";
    let s = Scenario::shared();
    let class = storage_class(&s.unique("growing")).with("/allowVolumeExpansion", true);
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
        "storageClassName": class.name(), "hostPath": {"path": "/data"},
    });
    let volume = object("v1", "PersistentVolume", &s.unique("disk")).with("/spec", spec);
    let data = claim("data")
        .with("/spec/storageClassName", class.name())
        .with("/spec/volumeName", "");
    let manifests = [volume.clone(), data.clone()];
    s.add(class).add_all(manifests.clone()).sync();
    eventually_eq(
        "it is bound",
        || field(&s, &data.key(), "/status/phase"),
        "Bound",
    );
    update(&s, "kubectl-edit", &data.key(), REQUEST, json!("10Gi"));
    update(&s, "csi-resizer", &volume.key(), CAPACITY, json!("10Gi"));
    assert_unread(&s, &manifests);
    s.assert_settled_with(&["--exclusive"]);

    s.add_all(manifests.map(|it| it.labelled("version", "2")))
        .sync_with(&["--exclusive"]);
    assert_eq!(field(&s, &data.key(), REQUEST), "10Gi");
    assert_eq!(field(&s, &volume.key(), CAPACITY), "10Gi");
    s.add(data.clone().with(REQUEST, "20Gi")).sync();
    assert_eq!(field(&s, &data.key(), REQUEST), "20Gi");
    s.assert_settled();
}

#[test]
fn an_injected_ca_goes_with_the_webhook_that_it_was_for() {
    const CONVERSION_CA: &str = "/spec/conversion/webhook/clientConfig/caBundle";
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": mock.url()}});
    let plain = [
        crd(&s.group(), "Dropped"),
        crd(&s.group(), "Stated").with("/spec/conversion/strategy", "None"),
    ];
    let converting = |crd: Value| {
        crd.with(
            "/spec/conversion",
            json!({"strategy": "Webhook", "webhook": webhook}),
        )
    };
    let one = mock
        .webhook("Validating", &s.namespace, "podtemplates")
        .without(CA);
    let first = one["webhooks"][0].clone();
    let two = one.clone().with(
        "/webhooks",
        [first.clone(), first.with("/name", "second.example.test")],
    );
    s.add_all(plain.clone().map(converting))
        .add(two.clone())
        .sync();
    let ca = certificate();
    for crd in &plain {
        update(&s, "cainjector", &crd.key(), CONVERSION_CA, ca.clone());
    }
    let injected = [0, 1]
        .map(|at| json!({"name": two["webhooks"][at]["name"], "clientConfig": {"caBundle": ca}}));
    s.cluster
        .apply_as("cainjector", two.with("/webhooks", injected));

    s.add_all(plain.clone()).add(one.clone());
    let preview = s.run(&["--diff", "-o", "json"]).report();
    assert_eq!(preview.keys("changed").len(), 3, "{preview}");
    assert_eq!(s.sync().keys("changed").len(), 3);
    for crd in &plain {
        assert_eq!(
            field(&s, &crd.key(), "/spec/conversion"),
            json!({"strategy": "None"})
        );
    }
    assert_eq!(field(&s, &one.key(), CA), ca);
    assert_eq!(field(&s, &one.key(), "/webhooks/1"), Value::Null);
    s.assert_settled();
}

#[test]
fn an_api_service_drops_its_injected_ca_when_it_stops_checking() {
    let s = Scenario::on(&ControlPlane::bare());
    let spec = json!({
        "group": s.group(), "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": s.namespace, "name": "absent"},
    });
    let name = format!("v1.{}", s.group());
    let api = object("apiregistration.k8s.io/v1", "APIService", &name).with("/spec", spec);
    s.add(api.clone()).sync();
    update(
        &s,
        "service-ca-operator",
        &api.key(),
        "/spec/caBundle",
        certificate(),
    );
    s.add(api.clone().with("/spec/insecureSkipTLSVerify", true))
        .sync()
        .shows("changed", &api.key());
    assert_eq!(field(&s, &api.key(), "/spec/caBundle"), Value::Null);
    s.assert_settled();
}

#[test]
fn a_resource_that_was_written_in_a_dropped_version_is_applied() {
    let s = Scenario::shared();
    let current = crd(&s.group(), "Thing");
    let v1 = current["spec"]["versions"][0].clone();
    let old = |name: &str| v1.clone().with("/name", name).with("/storage", false);
    s.cluster.install_crd(current.clone().with(
        "/spec/versions",
        [v1.clone(), old("v1alpha1"), old("v1beta1")],
    ));
    let thing = |version: &str| object(&format!("{}/{version}", s.group()), "Thing", "one");
    let key = thing("v1").key();
    s.add(thing("v1alpha1").with("/spec", json!({"size": 1, "old": 1})))
        .sync();
    let path = |version: &str| {
        s.cluster
            .path(&key)
            .unwrap()
            .replace("/v1/", &format!("/{version}/"))
    };
    let written = s
        .cluster
        .request("GET", &path("v1beta1"), &Value::Null)
        .unwrap()
        .with("/spec/theirs", 1);
    s.cluster
        .request(
            "PUT",
            &format!("{}?fieldManager=operator", path("v1beta1")),
            &written,
        )
        .unwrap();
    s.cluster
        .patch(&current.key(), json!({"spec": {"versions": [v1]}}));
    eventually("the version is gone", || {
        s.cluster
            .request("GET", &path("v1beta1"), &Value::Null)
            .is_err()
    });

    s.add(thing("v1").with("/spec/size", 2));
    let audit = s.audit();
    s.run(&["--diff", "-o", "json"])
        .report()
        .shows("changed", &key);
    audit.assert_no_writes();
    s.sync().shows("changed", &key);
    let live = s.cluster.get(&key);
    assert_eq!(live["spec"], json!({"size": 2, "theirs": 1}));
    assert!(
        live["metadata"]["managedFields"]
            .to_string()
            .contains("f:theirs")
    );
    s.assert_settled();
}

#[test]
fn what_a_controller_injects_does_not_hold_an_adopted_orphan() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    let hook = |flavour| {
        mock.webhook(flavour, &s.namespace, "podtemplates")
            .without(CA)
    };
    let trust = object("v1", "ConfigMap", "trust")
        .annotated("service.beta.openshift.io/inject-cabundle", "true");
    let pull_secret = json!([{"name": "robot-dockercfg-x7k2p"}]);
    let shared = hook("Mutating");
    let own = shared["webhooks"][0].clone();
    let injected = [
        (hook("Validating"), CA, certificate()),
        (
            hook("Validating"),
            EXPRESSIONS,
            json!([not_in("control-plane", "true")]),
        ),
        (
            service_account("robot"),
            "/imagePullSecrets",
            pull_secret.clone(),
        ),
        (service_account("robot"), "/secrets", pull_secret),
        (
            service("web"),
            "/spec/selector",
            json!({"app": "web", HASH: "abc"}),
        ),
        (trust, "/data/service-ca.crt", json!("a CA")),
    ];
    let data = [
        (
            object("v1", "Secret", "login").with("/data/key", ""),
            "/data/key",
            json!("cmVhbA=="),
        ),
        (
            shared,
            "/webhooks",
            json!([own, own.clone().with("/name", "theirs.example.test")]),
        ),
    ];
    let all = || injected.iter().chain(&data);
    for (manifest, ..) in all() {
        s.add(manifest.clone());
        s.cluster.apply_as("installer", manifest.clone());
    }
    s.add(config_map("stays", "1")).sync();
    for (manifest, pointer, value) in all() {
        update(&s, "controller", &manifest.key(), pointer, value.clone());
    }
    let keys = std::collections::BTreeSet::from_iter(all().map(|(manifest, ..)| manifest.key()));
    keys.iter().for_each(|key| _ = s.remove(key));

    let report = s.sync_with(&["--allow-prune", "many"]);
    for (manifest, ..) in &injected {
        report.shows("deleted", &manifest.key());
    }
    for (manifest, ..) in &data {
        report.explains("held", &manifest.key(), "fields set by controller");
    }
}

#[test]
fn what_a_person_put_in_the_same_field_holds_an_adopted_orphan() {
    let s = Scenario::shared();
    let accounts = [
        (
            service_account("labelled").labelled("a", "b"),
            "kubectl-edit",
        ),
        (service_account("bare"), "before-first-apply"),
    ];
    s.add(config_map("stays", "1"));
    for (account, manager) in accounts {
        let key = &account.key();
        s.cluster.create(account.clone());
        update(
            &s,
            "kubectl-edit",
            key,
            "/imagePullSecrets",
            json!([{"name": "mine"}]),
        );
        s.add(account).sync();

        s.remove(key).sync().explains("held", key, manager);
    }
}

#[test]
fn a_field_of_a_newer_version_is_applied_after_a_controller_wrote_in_the_older() {
    let s = Scenario::shared();
    let version = |name: &str, fields: Value| {
        let spec = json!({"type": "object", "properties": fields});
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}})
    };
    let number = json!({"type": "integer"});
    let older = json!({"size": number, "theirs": number});
    let versions = [
        version("v1", older.clone().with("/added", number)),
        version("v1beta1", older),
    ];
    s.cluster
        .install_crd(crd(&s.group(), "Thing").with("/spec/versions", versions));
    let thing = |version: &str| {
        object(&format!("{}/{version}", s.group()), "Thing", "one").with("/spec/size", 1)
    };
    let key = thing("v1").key();
    s.add(thing("v1beta1")).sync();
    let path = s.cluster.path(&key).unwrap().replace("/v1/", "/v1beta1/");
    let written = s
        .cluster
        .request("GET", &path, &Value::Null)
        .unwrap()
        .with("/spec/theirs", 1);
    s.cluster
        .request("PUT", &format!("{path}?fieldManager=operator"), &written)
        .unwrap();
    let before = s.cluster.get(&key);

    s.add(thing("v1").with("/spec/misspelt", 1))
        .try_sync(&[])
        .exits(1)
        .says("misspelt");
    s.add(thing("v1").with("/spec/added", 2));
    s.run(&["--diff", "-o", "json"])
        .report()
        .shows("changed", &key);
    assert_eq!(s.cluster.get(&key), before);
    s.sync().shows("changed", &key);

    assert_eq!(
        s.cluster.get(&key)["spec"],
        json!({"size": 1, "theirs": 1, "added": 2})
    );
    s.assert_settled();
}
