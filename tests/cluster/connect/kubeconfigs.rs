//! Each kubeconfig here goes to kubectl and to `sync`, which must reach the same server as the same user, or both refuse it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tempfile::TempDir;

use crate::harness::tls::{Authority, server_config, traditional_pem};
use crate::harness::*;

pub const CLUSTER: &str = "/clusters/0/cluster";
pub const USER: &str = "/users/0/user";
pub const EXEC_V1: &str = "client.authentication.k8s.io/v1";

/// A folder of kubeconfigs for an account without rights. The server's refusals name the user that it saw.
pub struct Bench {
    pub s: Scenario,
    pub account: Identity,
    files: TempDir,
}

impl Bench {
    pub fn new() -> Self {
        let s = Scenario::shared();
        s.add(config_map("settings", "1"));
        Self {
            account: s.plane.service_account(&s.namespace, "nobody"),
            s,
            files: temp_dir(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl ToString) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text.to_string()).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        path
    }

    pub fn with_user(&self, user: Value) -> Value {
        self.account.kubeconfig_json().with(USER, user)
    }

    fn with_cluster(&self, field: &str, value: impl Into<Value>) -> Value {
        let config = self.account.kubeconfig_json();
        config.with(&format!("{CLUSTER}/{field}"), value.into())
    }

    fn kubectl(&self, list: impl AsRef<OsStr>) -> Command {
        let mut command = self.account.tool("kubectl");
        command
            .args(["get", "configmaps", "--cache-dir"])
            .arg(self.path("cache"))
            .env("KUBECONFIG", list);
        command
    }

    pub fn sync(&self, list: impl AsRef<OsStr>) -> Command {
        let mut command = sync(&["--diff", "--timeout", "3s", "--name", &self.s.name, "-f"]);
        command.arg(self.s.folder()).env("KUBECONFIG", list);
        command
    }

    fn both(&self, list: impl AsRef<OsStr>) -> [Command; 2] {
        [self.kubectl(&list), self.sync(&list)]
    }

    #[track_caller]
    pub fn assert_list_logs_in(&self, case: &str, list: impl AsRef<OsStr>, user: &str) {
        for mut command in self.both(list) {
            assert_logs_in(case, &mut command, user);
        }
    }

    #[track_caller]
    pub fn assert_logs_in(&self, case: &str, config: impl ToString, user: &str) {
        self.assert_list_logs_in(case, self.write("config", config), user);
    }

    /// `sync` says `why`, and prints no token.
    #[track_caller]
    pub fn assert_refused(&self, config: impl ToString, why: &str) {
        let [mut kubectl, mut sync] = self.both(self.write("config", config));
        let theirs = run(&mut kubectl).exits(1);
        assert!(!theirs.mentions(&self.account.user), "{why}: {theirs}");
        let ours = run(&mut sync).exits(2).says(why);
        assert!(!ours.mentions(&self.account.token), "{ours}");
    }
}

#[track_caller]
fn assert_logs_in(case: &str, command: &mut Command, user: &str) {
    let ran = run(command);
    assert!(ran.mentions(&format!("User \"{user}\"")), "{case}: {ran}");
}

#[test]
fn lists_of_files_are_merged_and_read_as_kubectl_does() {
    let b = Bench::new();
    let (good, user) = (b.account.kubeconfig_json(), &b.account.user);
    let only = |field: &str| json!({field: good[field]});
    b.write("good", &good);
    b.write("empty", "");
    b.write("comment", "# nothing");
    b.write(
        "no-context",
        "current-context: ''\nclusters: null\nusers:\n",
    );
    b.write(
        "later",
        b.with_user(json!({"token": "stale", "as": "another"}))
            .with(CLUSTER, json!({"proxy-url": "nonsense"}))
            .with("/current-context", "gone"),
    );
    b.write("a/token", format!("{}\n", b.account.token));
    b.write(
        "a/users",
        only("users").with(USER, json!({"tokenFile": "token"})),
    );
    b.write("b/ca.crt", b.account.ca_pem.as_ref().unwrap());
    let relative = json!({"server": b.account.server, "certificate-authority": "../b/ca.crt"});
    b.write("b/clusters", only("clusters").with(CLUSTER, relative));
    for list in [
        "missing:good",
        ":empty:comment::good:good:",
        "no-context:good",
        "good:later",
        "a/users:b/clusters:good",
    ] {
        for mut command in b.both(list) {
            assert_logs_in(list, command.current_dir(b.path("")), user);
        }
    }

    let ca = good.text(&format!("{CLUSTER}/certificate-authority-data"));
    let (start, end) = ca.split_at(64);
    let (server, token) = (&b.account.server, &b.account.token);
    let yaml = format!(
        "\u{feff}current-context: c
preferences: {{}}
unknown: &base {{server: '{server}/'}}
contexts: [{{name: c, context: {{cluster: c, user: u, namespace: ''}}}}, {{name: broken}}]
clusters:
- name: c
  cluster:
    <<: *base
    certificate-authority: ''
    proxy-url: ''
    tls-server-name: null
    insecure-skip-tls-verify: no
    certificate-authority-data: |
      {start}
      {end}
users:
- name: unused
  user: {{client-certificate: missing, exec: {{}}}}
- name: u
  user: {{token: stale, token: {token}, tokenFile: '', client-key-data: '', username: '', as: '', as-groups: [], exec: null}}
---
current-context: gone
"
    );
    b.assert_logs_in("YAML", yaml, user);
    b.assert_logs_in("JSON", format!("{good:#}").replace("  ", "\t"), user);
    let elsewhere = b.write("config", good.clone().with("/current-context", "gone"));
    for mut command in b.both(elsewhere) {
        assert_logs_in("--context", command.args(["--context", "test"]), user);
    }
}

#[test]
fn tokens_and_client_certificates_count_as_they_do_for_kubectl() {
    let b = Bench::new();
    let token = &b.account.token;
    b.write("token", format!(" {token}\r\n"));
    let failing = json!({"apiVersion": EXEC_V1, "command": "false", "interactiveMode": "Never"});
    for user in [
        json!({"tokenFile": "token"}),
        json!({"tokenFile": "token", "token": "stale"}),
        json!({"tokenFile": "missing", "token": token}),
        json!({"token": token, "exec": failing}),
        json!({"token": token, "client-key": "missing"}),
    ] {
        b.assert_logs_in(&user.to_string(), b.with_user(user), &b.account.user);
    }
    let admin = json!({"token": b.s.identity.token, "as": "another"});
    b.assert_logs_in("impersonation", b.with_user(admin), "another");

    let generate = |algorithm| KeyPair::generate_for(algorithm).unwrap();
    let rsa = generate(&rcgen::PKCS_RSA_SHA256);
    let p256 = generate(&rcgen::PKCS_ECDSA_P256_SHA256);
    let ed25519 = generate(&rcgen::PKCS_ED25519);
    let mislabelled = rsa.serialize_pem().replace("PRIVATE", "RSA PRIVATE");
    for (name, key, pem, version) in [
        ("v1-pkcs1", &rsa, traditional_pem(&rsa), 1),
        ("v3-mislabelled", &rsa, mislabelled, 3),
        ("v3-sec1", &p256, traditional_pem(&p256), 3),
        ("v1-pkcs8", &p256, p256.serialize_pem(), 1),
        ("v3-ed25519", &ed25519, ed25519.serialize_pem(), 3),
    ] {
        let certificate = b.s.plane.authority().issue_to_user(name, key, version);
        let user = if version == 1 {
            json!({"client-certificate-data": BASE64_STANDARD.encode(certificate), "client-key-data": BASE64_STANDARD.encode(pem)})
        } else {
            b.write("both.pem", pem + &certificate);
            json!({"client-certificate": "both.pem", "client-key": "both.pem", "exec": failing})
        };
        b.assert_logs_in(name, b.with_user(user), name);
    }
    b.write("other.key", p256.serialize_pem());
    b.assert_refused(
        b.with_user(json!({"client-certificate": "both.pem", "client-key": "other.key"})),
        "the client key does not belong to the client certificate",
    );
}

#[test]
fn servers_are_verified_as_kubectl_verifies_them() {
    let b = Bench::new();
    let user = &b.account.user;
    let with_ca =
        |pem: String| b.with_cluster("certificate-authority-data", BASE64_STANDARD.encode(pem));
    let stranger = Authority::generate().pem();
    let bundle = format!("{stranger}\n# ours\n{}", b.s.plane.authority().pem());
    b.assert_logs_in("a bundle", with_ca(bundle), user);
    let named = b.with_cluster("tls-server-name", "kubernetes.default.svc");
    b.assert_logs_in("a server name", named, user);
    let insecure = json!({"server": b.account.server, "insecure-skip-tls-verify": true});
    let insecure = b.account.kubeconfig_json().with(CLUSTER, insecure);
    b.assert_logs_in("insecure", insecure, user);
    b.assert_refused(with_ca(stranger), "invalid peer certificate");
    let misnamed = b.with_cluster("tls-server-name", "other.test");
    b.assert_refused(misnamed, "not valid for name");

    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let own = params.self_signed(&key).unwrap();
    let tls = server_config(own.der().to_vec(), key.serialize_der());
    let server = Mock::at("127.0.0.1:0".parse().unwrap(), Some(tls));
    server.answer(|_| (403, "{}"));
    let config = with_ca(own.pem()).with(&format!("{CLUSTER}/server"), server.url());
    for mut command in b.both(b.write("config", config)) {
        let before = server.requests().len();
        let ran = run(&mut command);
        assert!(server.requests().len() > before, "{ran}");
    }
}

#[test]
fn requests_carry_the_path_prefix_and_the_headers_that_kubectl_sends() {
    let b = Bench::new();
    let impersonating = json!({
        "token": "t", "as": "me", "as-uid": "7", "as-groups": ["a", "b"],
        "as-user-extra": {"example.test/scopes": ["x", "y"]},
    });
    let (secure, plain) = (Mock::https(&[]), Mock::http());
    let forwarding = plain.url().replace("://", "://me:p%40ss@");
    let secure_cluster =
        json!({"server": secure.url() + "/k8s/c-1/", "certificate-authority": secure.ca_file()});
    for (server, cluster, user, expected) in [
        (&secure, &secure_cluster, &impersonating, "Bearer t"),
        (
            &secure,
            &secure_cluster,
            &json!({"username": "me", "password": "pass"}),
            "Basic bWU6cGFzcw==",
        ),
        (
            &plain,
            &json!({"server": plain.url() + "/k8s/c-1"}),
            &impersonating,
            "",
        ),
        (
            &plain,
            &json!({"server": "http://api.localhost/k8s/c-1", "proxy-url": forwarding}),
            &json!({}),
            "",
        ),
    ] {
        server.answer(|_| (403, "{}"));
        let config = b.with_user(user.clone()).with(CLUSTER, cluster);
        let [theirs, ours] = b.both(b.write("config", config)).map(|mut command| {
            let before = server.requests().len();
            run(&mut command);
            // The program before may have left a request in flight, and some builds of kubectl ask for `/version` first.
            let is_ours = command.get_program() == sync(&[]).get_program();
            let mut requests = server.requests().into_iter().skip(before);
            let is_wanted = |request: &proxy::Request| {
                let agent = request.header("user-agent").unwrap();
                request.uri.contains("c-1/api") && agent.starts_with("sync/") == is_ours
            };
            let request = requests.find(is_wanted).unwrap();
            assert_eq!(request.header("authorization").unwrap_or(""), expected);
            let mut seen = vec![request.uri.split_once("c-1/api").unwrap().0.to_owned()];
            for (name, value) in &request.headers {
                let names = ["impersonate", "authorization", "host"];
                if names.iter().any(|part| name.as_str().contains(part)) {
                    seen.push(format!("{name}: {value:?}"));
                }
            }
            seen.sort();
            seen
        });
        assert_eq!(ours, theirs);
    }
}

#[test]
fn proxies_are_chosen_and_used_as_kubectl_does() {
    let b = Bench::new();
    let plain = Tunnel::start(&b.account, None);
    let secure = Tunnel::start(&b.account, Some(b.s.plane.authority().server_config(&[])));
    // Go exempts only `localhost` itself from the environment's proxy.
    let named = b
        .with_cluster("server", "https://api.localhost:6443")
        .with(&format!("{CLUSTER}/tls-server-name"), "localhost");
    let (at, tls_at) = (plain.address, secure.address);
    let (anonymous, basic) = (
        "api.localhost:6443",
        "api.localhost:6443 Basic bWU6cEBzcw==",
    );
    for (setting, url, tunnel, expected) in [
        ("HTTPS_PROXY", format!("{at}"), &plain, anonymous),
        ("https_proxy", format!("socks5://{at}"), &plain, anonymous),
        ("proxy-url", format!("http://me:p%40ss@{at}"), &plain, basic),
        ("proxy-url", format!("https://{tls_at}"), &secure, anonymous),
        (
            "proxy-url",
            format!("socks5://me:p%40ss@{at}"),
            &plain,
            "api.localhost:6443 me:p@ss",
        ),
    ] {
        let (config, no_proxy) = match setting {
            "proxy-url" => (
                named.clone().with(&format!("{CLUSTER}/proxy-url"), &url),
                "*",
            ),
            _ => (named.clone(), "other.test,192.0.2.0/24"),
        };
        for mut command in b.both(b.write("config", config)) {
            command.env("NO_PROXY", no_proxy);
            command.envs((setting != "proxy-url").then_some((setting, &url)));
            assert_logs_in(&url, &mut command, &b.account.user);
            assert_eq!(tunnel.take_requests(), [expected], "{command:?}");
        }
    }

    for mut command in b.both(b.account.kubeconfig()) {
        command.env("HTTPS_PROXY", at.to_string());
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        assert_logs_in("loopback", &mut command, &b.account.user);
    }
    assert_eq!(plain.take_requests(), [""; 0]);
}

#[test]
fn what_kubectl_refuses_gets_a_clear_error_without_a_credential() {
    let b = Bench::new();
    let (good, token) = (b.account.kubeconfig_json(), &b.account.token);
    let user = |user| b.with_user(user);
    let twice = json!([good["users"][0], good["users"][0]]);
    b.write("blank", "\n");
    b.write("ca.crt", b.account.ca_pem.as_ref().unwrap());
    for (config, why) in [
        (
            user(json!({"token": format!("{token}\n")})),
            "config: user \"test\": token must be one line",
        ),
        (
            b.with_cluster("server", b.account.server.replace("https://", "")),
            "config: cluster \"test\": server must be a URL such as https://",
        ),
        (user(json!({"token": [token]})), "token must be a string"),
        (user(json!({"tokenFile": "missing"})), "missing: No such"),
        (user(json!({"tokenFile": "blank"})), "a file with a token"),
        (
            user(json!({"token": token, "username": "me"})),
            "a token and username cannot both be set",
        ),
        (
            user(json!({"token": token, "as-groups": ["a"]})),
            "as must be set beside",
        ),
        (
            user(json!({"client-certificate": "ca.crt"})),
            "client-key is not set",
        ),
        (
            user(json!({"auth-provider": {"name": "gcp"}})),
            "exec plugins have replaced",
        ),
        (
            b.with_cluster("insecure-skip-tls-verify", true),
            "cannot both be set",
        ),
        (
            b.with_cluster("certificate-authority", "ca.crt"),
            "cannot both be set",
        ),
        (
            b.with_cluster("certificate-authority-data", "bm9uZQ=="),
            "holds no PEM certificate",
        ),
        (
            b.with_cluster("certificate-authority-data", "?"),
            "must be base64",
        ),
        (
            b.with_cluster("proxy-url", format!("ftp://me:{token}@127.0.0.1")),
            "proxy-url must be",
        ),
        (
            good.clone().with("/current-context", "gone"),
            "it has no context \"gone\"",
        ),
        (good.clone().with("/users", twice), "user \"test\" twice"),
    ] {
        b.assert_refused(config, why);
    }
    b.assert_refused(format!("users: [{token}"), "not a valid kubeconfig");
}
