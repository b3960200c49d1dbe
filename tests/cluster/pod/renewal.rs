//! What a pod has read once is read again when it changes, and what has failed is tried again.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::*;

use crate::{
    connect::kubeconfigs::{CLUSTER, USER},
    harness::{registry_front::Reply, tls::Authority, *},
};

const NAME: &str = "platform:prod";

/// A set whose `-f` is a tag behind a front.
fn following(registry: &Registry) -> (Scenario, RegistryFront) {
    let (mut s, front) = (Scenario::shared(), RegistryFront::of(registry));
    s.bundle = PathBuf::from(front.url(NAME));
    s.add(config_map("settings", "1"));
    (s, front)
}

#[track_caller]
fn wait_for_value(s: &Scenario, expected: &str) {
    let value = || s.cluster.find("ConfigMap/settings").unwrap_or_default()["data"]["key"].clone();
    eventually_eq("the value is as expected", value, json!(expected));
}

#[track_caller]
fn assert_polls_are_one_head(front: &RegistryFront) {
    let before = front.requests().len();
    eventually("it has polled again", || {
        front.requests().len() > before + 3
    });
    for request in &front.requests()[before..] {
        assert_eq!(request.method, "HEAD", "{}", request.uri);
    }
}

#[test]
fn a_replaced_cluster_ca_is_used_without_a_restart() {
    for is_inline in [false, true] {
        let (s, files) = (Scenario::shared(), temp_dir());
        let set_authority = |pem: &str| {
            let mut cluster = json!({"server": s.identity.server});
            match is_inline {
                true => cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into(),
                false => cluster["certificate-authority"] = json!(files.path().join("ca.crt")),
            }
            fs::write(files.path().join("ca.crt"), pem).unwrap();
            let config = s.identity.kubeconfig_json().with(CLUSTER, cluster);
            fs::write(s.identity.kubeconfig(), config.to_string()).unwrap();
        };
        set_authority(&Authority::generate().pem());
        let pod = s
            .add(config_map("settings", "1"))
            .daemon(&["--leader-elect=false"]);
        pod.wait_for_log("certificate");

        set_authority("half written");
        pod.wait_for_log("the last good credentials stay in use");
        set_authority(s.identity.ca_pem.as_ref().unwrap());

        wait_for_value(&s, "1");
    }
}

#[test]
fn changed_credentials_are_used_but_another_server_is_not_followed() {
    let (s, files) = (Scenario::shared(), temp_dir());
    let (token_file, elsewhere) = (files.path().join("token"), Mock::https(&[]));
    let write = |config: Value| fs::write(s.identity.kubeconfig(), config.to_string()).unwrap();
    let pod = s
        .add(config_map("settings", "1"))
        .daemon(&["--interval", "500ms"]);
    pod.wait_until_idle();
    let logs_in_after = |change: &dyn Fn(&str)| {
        let user = s.plane.new_user();
        let audit = s.plane.audit(&user);
        change(&user.token);
        eventually("the new user is seen", || !audit.requests().is_empty());
    };
    let with_user = |user: Value| s.identity.kubeconfig_json().with(USER, user);

    logs_in_after(&|token| write(with_user(json!({"token": token}))));
    logs_in_after(&|token| {
        fs::write(&token_file, token).unwrap();
        write(with_user(json!({"tokenFile": token_file})));
    });
    write(s.identity.kubeconfig_json().with("/users", json!([])));
    pod.wait_for_log("now has no credentials");
    write(
        s.identity
            .via(elsewhere.url(), Some(elsewhere.ca_pem()))
            .kubeconfig_json(),
    );
    pod.wait_for_log("another server");
    logs_in_after(&|token| fs::write(&token_file, token).unwrap());

    assert_eq!(elsewhere.requests().len(), 0);
}

#[test]
fn an_artifact_that_failed_to_load_is_loaded_once_the_age_key_is_corrected() {
    let (registry, key, wrong) = (Registry::open(), AgeKey::new(), AgeKey::new());
    let (s, front) = following(&registry);
    registry.push(NAME, s.folder(), &[]);
    let pod = s.daemon(&["--poll", "100ms", "--age-key-file", &wrong.path]);
    pod.wait_until_idle();
    s.write("hidden.yaml", key.encrypt_data(secret("hidden", "1")));
    registry.push(NAME, s.folder(), &["--age-key-file", &key.path]);
    pod.wait_for_log("none of the age keys");
    assert_polls_are_one_head(&front);

    fs::copy(&key.path, &wrong.path).unwrap();

    s.cluster.wait_for("Secret/hidden");
    eventually_eq(
        "the bundle is valid",
        || pod.metric("sync_bundle_valid"),
        Some(1.0),
    );
    registry.oras(
        s.folder(),
        &["push", &format!("{}/{NAME}", registry.address)],
    );
    pod.wait_for_log("not a bundle");
    assert_polls_are_one_head(&front);
}

#[test]
fn a_folder_that_failed_to_load_is_loaded_once_the_age_key_is_corrected() {
    let (s, key, wrong) = (Scenario::shared(), AgeKey::new(), AgeKey::new());
    let pod = s
        .add(config_map("settings", "1"))
        .daemon(&["--age-key-file", &wrong.path]);
    s.write("hidden.yaml", key.encrypt_data(secret("hidden", "1")));
    pod.wait_for_log("none of the age keys");

    fs::copy(&key.path, &wrong.path).unwrap();

    s.cluster.wait_for("Secret/hidden");
}

#[test]
fn an_artifact_is_verified_again_when_the_keys_change() {
    let (registry, key, next) = (Registry::open(), CosignKey::new(), CosignKey::new());
    let (s, _front) = following(&registry);
    let pushed = registry.push(NAME, s.folder(), &[]);
    key.sign(&registry, &pushed, CosignKey::OLD_FORMAT);
    let pod = s.daemon(&["--poll", "100ms", "--verify-key", &key.public]);
    pod.wait_until_idle();

    fs::copy(&next.public, &key.public).unwrap();

    pod.wait_for_log("no signature is for");
    next.sign(&registry, &pushed, CosignKey::OLD_FORMAT);
    eventually_eq(
        "the bundle is valid",
        || pod.metric("sync_bundle_valid"),
        Some(1.0),
    );
}

/// Only the token that was issued last is valid. Returns its number, which the caller may raise to revoke it.
fn require_tokens(
    front: &RegistryFront,
    refusal: u16,
    expires_in: Option<u32>,
) -> Arc<AtomicUsize> {
    let valid = Arc::new(AtomicUsize::new(0));
    let challenge = format!(r#"Bearer realm="http://{}/token""#, front.address);
    let number = valid.clone();
    front.rule(move |request| match request.header("authorization") {
        _ if request.path() == "/token" => {
            let token = format!("t{}", number.fetch_add(1, SeqCst) + 1);
            Reply::Body(json!({"token": token, "expires_in": expires_in}).to_string())
        }
        None => Reply::Header(401, "www-authenticate", challenge.clone()),
        Some(sent) if sent == format!("Bearer t{}", number.load(SeqCst)) => Reply::Forward,
        Some(_) => Reply::Status(refusal),
    });
    valid
}

#[test]
fn a_stale_token_is_replaced_however_the_registry_refuses_it() {
    for refusal in [403, 400, 401, 404] {
        let registry = Registry::open();
        let (s, front) = following(&registry);
        let valid = require_tokens(&front, refusal, None);
        registry.push(NAME, s.folder(), &[]);
        let pod = s.daemon(&["--poll", "100ms"]);
        wait_for_value(&s, "1");

        valid.fetch_add(1, SeqCst);
        registry.push(NAME, s.add(config_map("settings", "2")).folder(), &[]);

        wait_for_value(&s, "2");
        // A 404 may be true, so it fails that one poll.
        let has_failed = pod.log().contains("last good bundle");
        assert_eq!(has_failed, refusal == 404, "{refusal}: {}", pod.log());
    }
}

#[test]
fn a_token_is_replaced_before_it_expires() {
    let registry = Registry::open();
    let (s, front) = following(&registry);
    let issued = require_tokens(&front, 403, Some(1));
    registry.push(NAME, s.folder(), &[]);

    let pod = s.daemon(&["--poll", "100ms"]);

    eventually("it has fetched more tokens", || issued.load(SeqCst) > 2);
    assert!(!pod.log().contains("last good bundle"));
}

/// The age key comes through a pipe that soon runs dry, so a second read of the bundle would fail.
#[test]
fn a_large_reload_leaves_no_object_without_its_content() {
    let (s, key, files) = (Scenario::shared(), AgeKey::new(), temp_dir());
    let pipe = files.path().join("keys.txt");
    run(process::isolated("mkfifo").arg(&pipe)).exits(0);
    let serve = r#"cat "$1" >"$2"; sleep 1; while :; do echo no key >"$2"; sleep 1; done"#;
    let large = |letter: &str| {
        let value = letter.repeat(900_000);
        Vec::from_iter((0..6).map(|number| config_map(&format!("c{number}"), &value)))
    };
    let hidden = key.encrypt_data(secret("hidden", "1"));
    let pod = s.release(large("a")).daemon(&[
        "--sops-ignore-mac",
        "--age-key-file",
        pipe.to_str().unwrap(),
    ]);
    pod.wait_until_idle();
    let _server = Process::spawn(
        process::isolated("sh")
            .args(["-c", serve, "sh", &key.path])
            .arg(&pipe),
    );

    let list = object("v1", "List", "").with("/items", large("b"));
    s.write("release.json", format!("{list}\n---\n{hidden}"));
    eventually("the reload has ended", || {
        ["reloaded the bundle", "last good bundle"]
            .iter()
            .any(|words| pod.log().contains(words))
    });

    s.cluster.delete("ConfigMap/c5");
    assert_eq!(
        s.cluster.wait_for("ConfigMap/c5").text("/data/key").len(),
        900_000
    );
}
