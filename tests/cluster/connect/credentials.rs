//! Credentials that expire: exec plugins and OIDC.

use std::fs;

use base64::prelude::*;
use rcgen::KeyPair;

use crate::{
    connect::kubeconfigs::{Bench, CLUSTER, EXEC_V1, USER},
    harness::*,
};

fn credential(status: Value) -> Value {
    json!({"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status})
}

/// Writes a plugin that runs this script in the bench's folder, and returns a user that has it.
fn plugin(b: &Bench, script: &str) -> Value {
    let folder = b.path("");
    let script = format!(
        "#!/bin/sh\ncd '{}'\necho >> runs\n{script}\n",
        folder.display()
    );
    let command = b.write("bin/plugin", script);
    json!({"exec": {"apiVersion": EXEC_V1, "command": command, "interactiveMode": "IfAvailable"}})
}

fn take_runs(b: &Bench) -> usize {
    let runs = fs::read_to_string(b.path("runs")).unwrap_or_default();
    b.write("runs", "");
    runs.lines().count()
}

fn log_in_with(s: &Scenario, user: Value) {
    let config = s.identity.kubeconfig_json().with(USER, user);
    fs::write(s.identity.kubeconfig(), config.to_string()).unwrap();
}

fn in_seconds(seconds: u64) -> String {
    let time = std::time::SystemTime::now() + std::time::Duration::from_secs(seconds);
    humantime::format_rfc3339_seconds(time).to_string()
}

#[test]
fn a_plugin_is_told_what_kubectl_tells_it_and_may_answer_with_a_certificate() {
    let b = Bench::new();
    b.write("answer", credential(json!({"token": b.account.token})));
    let script =
        r#"printf '["%s", "%s", %s]\n' "$1" "$COLOUR" "$KUBERNETES_EXEC_INFO" >> told; cat answer"#;
    let user = plugin(&b, script)
        .with("/exec/command", "bin/plugin")
        .with("/exec/args", ["two words"])
        .with("/exec/env", json!([{"name": "COLOUR", "value": "red"}]))
        .with("/exec/provideClusterInfo", true);
    let extension =
        json!({"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}});
    let config = b
        .with_user(user)
        .with(&format!("{CLUSTER}/tls-server-name"), "localhost")
        .with(&format!("{CLUSTER}/extensions"), [extension]);

    b.assert_logs_in("a token", &config, &b.account.user);

    let told = fs::read(b.path("told")).unwrap();
    let told = serde_json::Deserializer::from_slice(&told).into_iter::<Value>();
    let [theirs, ours]: [Value; 2] = Vec::from_iter(told.map(Result::unwrap)).try_into().unwrap();
    assert_eq!(ours, theirs);

    let key = KeyPair::generate().unwrap();
    let certificate = b.s.plane.authority().issue_to_user("certified", &key, 3);
    let status =
        json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem()});
    b.write("answer", credential(status));
    b.assert_logs_in("a certificate", &config, "certified");
}

#[test]
fn a_plugin_that_fails_gets_a_clear_error_without_its_output() {
    let b = Bench::new();
    let token = &b.account.token;
    let good = credential(json!({"token": token}));
    let printing = |answer: &Value| format!("printf %s '{answer}'");
    for (script, why) in [
        (
            format!("echo '{good}'; echo {token} >&2; exit 3"),
            "plugin failed (exit status: 3)",
        ),
        (format!("echo {token}"), "printed no ExecCredential"),
        (
            printing(&good.clone().with("/apiVersion", "v1")),
            "printed no ExecCredential",
        ),
        (printing(&credential(json!({}))), "token is not set"),
        (
            printing(&credential(json!({"token": format!("{token}\n")}))),
            "token must be one line",
        ),
        (
            printing(&credential(json!({"clientKeyData": token}))),
            "clientCertificateData is not set",
        ),
        (
            printing(&good.clone().with("/status/expirationTimestamp", token)),
            "must be an RFC 3339 time",
        ),
    ] {
        b.assert_refused(b.with_user(plugin(&b, &script)), why);
    }
    let user = plugin(&b, &printing(&good));
    let always = user.clone().with("/exec/interactiveMode", "Always");
    b.assert_refused(b.with_user(always), "needs a terminal");
    let absent = user
        .with("/exec/command", "./absent")
        .with("/exec/installHint", "Install\nit.");
    b.assert_refused(b.with_user(absent), "(Install it.)");
}

#[test]
fn a_plugin_runs_once_for_each_refusal_and_not_again_in_a_tokens_last_minute() {
    let mut b = Bench::new();
    let proxy = b.s.proxy();
    let (first, second) = (b.s.identity.token.clone(), b.s.plane.new_user().token);
    let s = &b.s;
    log_in_with(s, plugin(&b, "cat answer; cp next answer"));
    let add_all = |value| s.add_all((0..60).map(|n| config_map(&format!("c{n}"), value)));
    let answer = |name, status| b.write(name, credential(status));

    answer(
        "answer",
        json!({"token": first, "expirationTimestamp": in_seconds(59)}),
    );
    answer("next", json!({"token": second}));
    add_all("1").sync();
    assert_eq!(take_runs(&b), 1);

    // The first token is revoked with many requests in flight.
    answer("answer", json!({"token": first}));
    let revoked = format!("Bearer {first}");
    proxy.rule(move |request| {
        match request.path().contains("/configmaps/c")
            && request.header("authorization") == Some(&revoked)
        {
            true => Fault::Status(401),
            false => Fault::Pass,
        }
    });
    add_all("2").sync();
    assert_eq!(take_runs(&b), 2);

    proxy.rule(|request| match request.path().contains("/configmaps/c") {
        true => Fault::Status(401),
        false => Fault::Pass,
    });
    add_all("3")
        .try_sync(&[])
        .exits(1)
        .says("refused our credentials");
    assert!((2..=6).contains(&take_runs(&b)));
}

#[test]
fn a_pod_serves_while_its_plugin_runs_and_then_connects_with_the_new_certificate() {
    let b = Bench::new();
    let s = &b.s;
    let answer = |name: &str, expires: Option<String>| {
        let (user, key) = (s.unique(name), KeyPair::generate().unwrap());
        let identity = Identity::new(user.clone(), String::new(), String::new(), None);
        s.plane.grant(&identity, None, &[rule("*", "*", "*")]);
        let certificate = s.plane.authority().issue_to_user(&user, &key, 3);
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem(), "expirationTimestamp": expires});
        b.write("draft", credential(status));
        fs::rename(b.path("draft"), b.path("answer")).unwrap();
        s.plane.audit(&identity)
    };
    let script = "until [ -e answer ]; do sleep 0.05; done; cat answer; rm answer";
    log_in_with(s, plugin(&b, script));
    answer("first", Some(in_seconds(8)));
    let pod = s.daemon(&["--interval", "500ms"]);

    eventually("the plugin runs again", || {
        fs::read(b.path("runs")).unwrap().len() == 2
    });
    assert_eq!(pod.get("/healthz").0, 200);
    let second = answer("second", None);
    eventually("the new certificate is used", || {
        !second.requests().is_empty()
    });
    s.cluster.wait_for("ConfigMap/settings");
    s.cluster.delete("ConfigMap/settings");

    s.cluster.wait_for("ConfigMap/settings");
    assert_eq!(take_runs(&b), 2);
}

#[test]
fn an_expired_oidc_token_is_refreshed_and_stored_for_kubectl() {
    let b = Bench::new();
    let issuer = Mock::https(&[]);
    let (url, fresh) = (issuer.url(), b.account.token.clone());
    issuer.answer(move |request| {
        let form = String::from_utf8_lossy(&request.body);
        let has = |pair: &str| form.split('&').any(|found| found == pair);
        let (code, answer) = match request.path() {
            "/realm/.well-known/openid-configuration" => {
                (200, json!({"token_endpoint": format!("{url}/token")}))
            }
            "/token" if has("refresh_token=first%2B") && has("client_secret=hush") => (
                200,
                json!({"access_token": "a", "id_token": fresh, "refresh_token": "second"}),
            ),
            _ => (
                400,
                json!({"error": "invalid_grant", "error_description": fresh}),
            ),
        };
        (code, answer.to_string())
    });
    let expired = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let config = |refresh_token: &str| {
        b.with_user(json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": issuer.url() + "/realm/", "idp-certificate-authority": issuer.ca_file(),
            "client-id": "sync", "client-secret": "hush", "id-token": expired, "refresh-token": refresh_token,
        }}}))
    };

    let file = b.write("config", config("first+"));
    run(&mut b.sync(&file)).says(&b.account.user);

    let asked = issuer.requests().len();
    b.assert_list_logs_in("the stored token", &file, &b.account.user);
    assert_eq!(issuer.requests().len(), asked);
    let stored: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let id_token = format!("{USER}/auth-provider/config/id-token");
    assert_eq!(stored, config("second").with(&id_token, &b.account.token));
    b.assert_refused(config("revoked"), "the issuer answered 400");
}

#[test]
fn no_oidc_token_is_sent_without_tls() {
    let b = Bench::new();
    let (secure, plain) = (Mock::https(&[]), Mock::http());
    let answer = json!({"token_endpoint": plain.url() + "/token", "id_token": b.account.token});
    for issuer in [&secure, &plain] {
        let answer = answer.to_string();
        issuer.answer(move |_| (200, answer.clone()));
    }
    for issuer in [&secure, &plain] {
        let config = b.with_user(json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": issuer.url(), "idp-certificate-authority": secure.ca_file(),
            "client-id": "sync", "refresh-token": "first",
        }}}));
        run(&mut b.sync(b.write("config", config)))
            .exits(2)
            .says("has no TLS");
    }
    assert_eq!(plain.requests().len(), 0);
}
