//! Pushing and pulling, with the real `docker-registry` and `oras`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::folder::{Folder, named};
use crate::harness::registry::{PASSWORD, docker_config};
use crate::harness::registry_front::Reply;
use crate::harness::*;

pub fn bundle() -> Folder {
    Folder::new()
        .with("b/sync.yaml", "namespaces: {deep/: inner}\n")
        .with("b/a.yaml", named("a"))
        .with("b/notes.txt", "not a manifest")
        .with("b/deep/b.yaml", named("b"))
}

pub fn pull(url: &str, flags: &[&str]) -> Run {
    run(sync(&["--hash", "-f", url]).args(flags))
}

fn hash(folder: &Folder) -> String {
    folder.sync(&["--hash", "-f", "b"]).exits(0).stdout
}

#[test]
fn oras_reads_what_we_push_and_we_read_what_oras_pushes() {
    let (registry, folder) = (Registry::secured("127.0.0.1"), bundle());
    let oras = |args: &[&str]| registry.oras(&folder.path(""), args);
    let name = |tag: &str| format!("{}/platform:{tag}", registry.address);
    let pushed = registry.push("platform:ours", &folder.path("b"), &["--revision", "v1"]);
    assert_eq!(
        pushed,
        format!(
            "{}@{}",
            name("ours"),
            oras(&["resolve", &name("ours")]).trim()
        )
    );

    let manifest: Value =
        serde_json::from_str(&oras(&["manifest", "fetch", &name("ours")])).unwrap();
    assert_eq!(
        manifest["annotations"],
        json!({"org.opencontainers.image.revision": "v1"})
    );
    assert_eq!(
        manifest["layers"][0]["mediaType"],
        "application/vnd.cncf.flux.content.v1.tar+gzip"
    );
    oras(&[
        "blob",
        "fetch",
        "-o",
        "x.tgz",
        &format!(
            "{}/platform@{}",
            registry.address,
            manifest.text("/layers/0/digest")
        ),
    ]);
    let listed = run(process::isolated("tar")
        .arg("-tf")
        .arg(folder.path("x.tgz")))
    .exits(0);
    assert_eq!(listed.stdout, "a.yaml\ndeep/b.yaml\nsync.yaml\n");

    oras(&["push", &name("folder"), "b"]);
    oras(&["push", &name("parts"), "b/sync.yaml", "b/a.yaml", "b/deep"]);
    oras(&["push", &name("archive"), "x.tgz"]);
    let flags = [
        "--registry-ca",
        &registry.file("ca.crt"),
        "--registry-config",
        &registry.file("config.json"),
    ];
    for reference in [
        pushed.clone(),
        name("ours"),
        name("folder"),
        name("parts"),
        name("archive"),
    ] {
        assert_eq!(
            pull(&format!("oci://{reference}"), &flags).exits(0).stdout,
            hash(&folder),
            "{reference}"
        );
    }
    assert_eq!(
        registry.push("platform:ours", &bundle().path("b"), &["--revision", "v1"]),
        pushed
    );
}

#[test]
fn a_push_checks_the_bundle_keeps_it_encrypted_and_refuses_plain_secrets() {
    let (registry, key) = (Registry::open(), AgeKey::new());
    let url = registry.url("platform:1");
    let folder = bundle().with(
        "b/hidden.yaml",
        key.encrypt_data(secret("hidden", "hunter22")),
    );
    let push =
        |folder: &Folder| folder.sync(&["push", &url, "-f", "b", "--age-key-file", &key.path]);

    push(&bundle().with("b/bad.yaml", "a: ["))
        .exits(2)
        .says("bad.yaml");
    push(&Folder::new().with("b/sync.yaml", ""))
        .exits(2)
        .says("empty");
    pull(&url, &[]).exits(2).says("does not have it");

    assert_eq!(push(&folder).exits(0).stderr, "");
    pull(&url, &[])
        .exits(2)
        .says("hidden.yaml:1")
        .says("no key");

    let front = RegistryFront::of(&registry);
    let push = |folder: &Folder, flags: &[&str]| {
        let url = front.url("platform:2");
        folder.sync(
            &[
                &["push", &url, "-f", "b", "--age-key-file", &key.path],
                flags,
            ]
            .concat(),
        )
    };
    let plain = secret("plain", "hunter22");
    let list = object("v1", "List", "").with("/items", [plain.clone()]);
    let exported = plain.clone().annotated(
        "kubectl.kubernetes.io/last-applied-configuration",
        &plain.to_string(),
    );
    let filled = |settings: &str| {
        let stand_in = secret("plain", "*** GENERATED ***").to_string();
        bundle()
            .with("b/plain.json", stand_in)
            .with("b/sync.yaml", settings)
    };
    let from_values = "values: {db: {password: hunter22}}\ntranslations: {Secret/plain: [{path: $.stringData.key, template: 'pg://{{ db.password }}'}]}";
    let literal = "translations: {Secret/plain: [{path: $.stringData.key, template: hunter22}]}";
    let refused = [
        bundle().with("b/plain.json", plain.to_string()),
        bundle().with("b/plain.json", list.to_string()),
        bundle().with("b/plain.yaml", key.encrypt_data(exported)),
        filled(from_values),
        filled(literal),
    ];
    for folder in &refused {
        let run = push(folder, &[])
            .exits(2)
            .says("Secret/plain is not encrypted");
        assert!(!run.says("--allow-plain-secrets").mentions("hunter22"));
    }
    assert_eq!(front.requests().len(), 0);

    push(&refused[0], &["--allow-plain-secrets"]).exits(0);
    let template = json!({"type": "Opaque", "data": {"user": "app", "password": "{{ .it }}"}});
    let external = object("external-secrets.io/v1", "ExternalSecret", "a")
        .with("/spec/target/template", template);
    let embedding = config_map("file", &key.encrypt_data(&plain));
    let harmless = filled(&key.encrypt("a.yaml", from_values, &[]))
        .with("b/external.json", external.to_string())
        .with("b/embedding.json", embedding.to_string());
    push(&harmless, &[]).exits(0);
}

#[test]
fn no_layer_that_may_hold_manifests_is_skipped_silently() {
    let registry = Registry::open();
    let folder = Folder::of(named("a")).with("b.yaml", named("b"));
    let folder = [
        "deploy",
        "b.txt",
        ".build/b.yaml",
        "main.jsonnet",
        "LICENSE",
    ]
    .iter()
    .fold(folder, |folder, name| folder.with(name, named("b")))
    .with("broken", "not: [yaml");
    run(process::isolated("tar")
        .args(["-czf", "packed", "b.yaml"])
        .current_dir(folder.path("")))
    .exits(0);
    let beside_a = |layer: &str| {
        let name = format!("{}/platform:1", registry.address);
        registry.oras(&folder.path(""), &["push", &name, "a.yaml", layer]);
        pull(&registry.url("platform:1"), &[])
    };
    let both = beside_a("b.yaml").exits(0).stdout;

    for layer in ["deploy", "packed"] {
        assert_eq!(beside_a(layer).exits(0).stdout, both, "{layer}");
    }
    for layer in ["broken", "b.txt", ".build/b.yaml", ".build"] {
        beside_a(layer).exits(2).says(layer);
    }
    beside_a("main.jsonnet")
        .exits(0)
        .says("main.jsonnet is skipped");
    assert_eq!(beside_a("LICENSE").exits(0).stderr, "");
}

#[test]
fn a_docker_config_that_works_for_oras_works() {
    let (registry, folder) = (Registry::secured("127.0.0.1"), bundle());
    registry.push("team/platform:1", &folder.path("b"), &[]);
    let (host, url) = (&registry.address, registry.url("team/platform:1"));
    let answer = json!({"Username": "ci", "Secret": PASSWORD});
    let folder = folder.with(
        "docker-credential-test",
        format!("#!/bin/sh\nread -r host\necho '{answer}'"),
    );
    fs::set_permissions(
        folder.path("docker-credential-test"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let config = |key: &str, password| -> Value {
        serde_json::from_str(&docker_config(key, password)).unwrap()
    };
    let good = config(host, PASSWORD)["auths"][host].clone();

    for config in [
        config(&format!("{host}/team"), PASSWORD),
        config(&format!("http://{host}/v2/"), PASSWORD),
        config(host, "stale").with("/credsStore", "test"),
        json!({"auths": {host: good.clone().with("/identitytoken", "")}, "credsStore": ""}),
        json!({"auths": {host: good.clone().with("/username", "old").with("/password", "old")}}),
    ] {
        fs::write(folder.path("config.json"), config.to_string()).unwrap();
        let mut oras = process::isolated(tools::path("oras"));
        oras.args(["resolve", url.trim_start_matches("oci://")]);
        for mut command in [oras, sync(&["--hash", "-f", &url])] {
            registry
                .log_in(&mut command)
                .env("DOCKER_CONFIG", folder.path(""));
            let ran = run(command.env("PATH", folder.path("")));
            assert!(ran.status.success(), "{config}: {ran}");
        }
    }
}

/// The front is the proxy for a made-up host, which can so have the default port.
#[test]
fn an_upload_address_that_works_for_oras_works() {
    let registry = Registry::open();
    let front = RegistryFront::of(&registry);
    let folder = bundle().with("config.json", docker_config("registry.test", PASSWORD));
    for (number, start) in [
        "http://registry.test:80/v2/NAME/blobs/uploads/",
        "//registry.test/v2/NAME/blobs/uploads/",
        "",
        "../uploads/",
    ]
    .into_iter()
    .enumerate()
    {
        front.rule(|request| {
            let (_, path) = request.uri.split_once("/v2/").unwrap();
            match request.header("authorization") {
                Some(_) => Reply::ForwardTo(format!("/v2/{path}")),
                None => Reply::Header(401, "www-authenticate", "Basic realm=\"test\"".into()),
            }
        });
        front.rewrite_locations(move |location| {
            let (_, path) = location.split_once("/v2/").unwrap();
            match path.split_once("/blobs/uploads/") {
                Some((name, upload)) => format!("{}{upload}", start.replace("NAME", name)),
                None => location.into(),
            }
        });
        let mut oras = process::isolated(tools::path("oras"));
        oras.args([
            "push",
            "--plain-http",
            &format!("registry.test/theirs{number}:1"),
            "b",
        ]);
        let ours = sync(&[
            "push",
            "--plain-http",
            &format!("oci://registry.test/ours{number}:1"),
            "-f",
            "b",
        ]);
        for mut command in [oras, ours] {
            command
                .envs(
                    ["HTTP_PROXY", "HTTPS_PROXY"]
                        .map(|name| (name, format!("http://{}", front.address))),
                )
                .env_remove("NO_PROXY")
                .env_remove("no_proxy");
            let ran = run(command
                .env("DOCKER_CONFIG", folder.path(""))
                .current_dir(folder.path("")));
            assert!(ran.status.success(), "{start:?}: {ran}");
        }
        let pushed = registry.url(&format!("ours{number}:1"));
        assert_eq!(pull(&pushed, &[]).exits(0).stdout, hash(&folder));
    }
}

#[test]
fn credentials_come_from_a_file_or_a_helper_and_are_never_shown() {
    let (registry, folder) = (Registry::secured("127.0.0.1"), bundle());
    registry.push("platform:1", &folder.path("b"), &[]);
    let url = registry.url("platform:1");
    let helper = |script: &str| {
        let path = folder.path("docker-credential-test");
        fs::write(&path, format!("#!/bin/sh\nread -r host\n{script}")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        json!({"credsStore": "test"}).to_string()
    };
    let with = |config: String| {
        fs::write(folder.path("config.json"), config).unwrap();
        let mut command = sync(&[
            "--hash",
            "-f",
            &url,
            "--registry-ca",
            &registry.file("ca.crt"),
            "--log-level=debug",
        ]);
        let run = run(command
            .env("DOCKER_CONFIG", folder.path(""))
            .env("PATH", folder.path("")));
        assert!(!run.mentions(PASSWORD), "{run}");
        run
    };
    let answer = format!("echo '{}'", json!({"Username": "ci", "Secret": PASSWORD}));

    with(helper(&answer)).exits(0);
    with(helper(&format!("{answer}; exit 1")))
        .exits(2)
        .says("docker-credential-test failed");
    with(docker_config(&registry.address, &format!("{PASSWORD}x")))
        .exits(2)
        .says("refuses these credentials");
    with(docker_config("other.test", PASSWORD))
        .exits(2)
        .says("docker login");
    pull(&url, &[]).exits(2).says("--registry-ca");
}

#[test]
fn a_token_is_fetched_and_follows_no_redirect_to_another_host() {
    let (registry, folder) = (Registry::open(), bundle());
    let (front, storage) = (RegistryFront::of(&registry), RegistryFront::of(&registry));
    let challenge = format!(
        r#"Bearer realm="http://{}/token",service="a,b""#,
        front.address
    );
    let (elsewhere, asks) = (storage.address.clone(), challenge.clone());
    front.rule(
        move |request| match (request.path(), request.header("authorization")) {
            ("/token", Some(_)) if request.query("service") == Some("a%2Cb") => {
                Reply::Body(r#"{"access_token": "t0ken"}"#.into())
            }
            (path, Some("Bearer t0ken")) if path.contains("/blobs/") && request.method == "GET" => {
                Reply::Header(307, "location", format!("http://{elsewhere}/first{path}"))
            }
            (_, Some("Bearer t0ken")) => Reply::Forward,
            _ => Reply::Header(401, "www-authenticate", challenge.clone()),
        },
    );
    storage.rule(|request| match request.path().strip_prefix("/first") {
        Some(path) => Reply::Header(302, "location", format!("{path}?signed=s3cret")),
        None => Reply::Forward,
    });
    let folder = folder.with("config.txt", docker_config(&front.address, PASSWORD));
    let url = front.url("platform:1");
    let pull = || folder.sync(&["--hash", "-f", &url, "--registry-config", "config.txt"]);

    folder
        .sync(&["push", &url, "-f", "b", "--registry-config", "config.txt"])
        .exits(0);
    assert_eq!(pull().exits(0).stdout, hash(&folder));
    storage.rule(move |_| Reply::Header(401, "www-authenticate", asks.clone()));
    assert!(!pull().exits(2).says("401").mentions("t0ken"));

    let seen = storage.requests();
    assert_eq!(
        Vec::from_iter(seen.iter().map(|it| it.header("authorization"))),
        [None; 3]
    );
}

#[test]
fn a_registry_that_is_wrong_or_hangs_is_refused() {
    let (registry, folder) = (Registry::open(), bundle());
    let pushed = registry.push("platform:1", &folder.path("b"), &[]);
    let (_, digest) = pushed.split_once('@').unwrap();
    registry.push("platform:2", &folder.path("b/a.yaml"), &[]);
    let front = RegistryFront::of(&registry);
    type Fault = (&'static str, fn() -> Reply, &'static str);
    let faults: [Fault; 9] = [
        (
            "/manifests/",
            || Reply::ForwardTo("/v2/platform/manifests/2".into()),
            "does not have the digest",
        ),
        (
            "/manifests/",
            || Reply::Body("x".repeat(5 << 20)),
            "larger than the limit",
        ),
        ("/manifests/", || Reply::Status(503), "503"),
        (
            "/manifests/",
            || Reply::Header(307, "location", "/v2/platform/manifests/1".into()),
            "redirects",
        ),
        (
            "/manifests/",
            || Reply::Header(401, "www-authenticate", "Bearer realm=\"".into()),
            "credentials",
        ),
        (
            "/blobs/",
            || Reply::Body("x".repeat(9999)),
            "does not have the digest",
        ),
        ("/blobs/", || Reply::CutOff, "cut off"),
        ("/blobs/", || Reply::Hang, "within 3s"),
        ("/v2/", || Reply::Hang, "within 3s"),
    ];
    for (part, reply, words) in faults {
        front.rule(move |request| {
            if request.path().contains(part) {
                reply()
            } else {
                Reply::Forward
            }
        });
        let url = front.url(&format!("platform@{digest}"));
        let timeout = if words.starts_with("within") {
            "3s"
        } else {
            "1m"
        };
        assert_eq!(
            pull(&url, &["--timeout", timeout])
                .exits(2)
                .says(&url)
                .says(words)
                .stdout,
            ""
        );
    }
    front.rule(|_| {
        Reply::Body(
            json!({"layers": [{"size": 1, "digest": format!("sha256:{:064}", 0)}]}).to_string(),
        )
    });
    pull(&front.url("platform:1"), &[])
        .exits(2)
        .says("not a bundle");
    assert!(
        !pull("oci://ci:s3cret@127.0.0.1:1/a:1", &[])
            .exits(2)
            .mentions("s3cret")
    );
}
