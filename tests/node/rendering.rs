//! A pod that follows Git and renders, from an image with the real programs and the output of `--print-install`.

use std::fs;

use crate::harness::git::{GitRepository, GitServer};
use crate::harness::*;

/// A set whose pod follows one folder of a private repository.
pub struct Followed {
    pub s: Scenario,
    pub repository: GitRepository,
    server: GitServer,
    age: AgeKey,
}

impl Followed {
    pub fn new() -> Self {
        let s = Scenario::with_real_pods();
        // The pod has to pass this level with what rendering adds to it.
        let level =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
        s.cluster
            .patch(&format!("Namespace/{}", s.namespace), level);
        let server = GitServer::at(format!("{NODE_ADDRESS}:0").parse().unwrap());
        server.require_login("robot", "hunter-git");
        let login = format!("https://robot:hunter-git@{}\n", server.address());
        fs::write(s.folder().join("logins"), login).unwrap();
        Self {
            s,
            repository: GitRepository::new(),
            server,
            age: AgeKey::new(),
        }
    }

    pub fn install(&self, folder: &str) {
        let Self { s, server, age, .. } = self;
        let url = format!(
            "{}//{folder}?ref=main",
            server.serve("fleet", &self.repository)
        );
        let flags = [
            "--git-credentials=logins",
            "--git-ca",
            &server.ca_file(),
            "--poll=1s",
        ];
        let printed = s.install(&url, &flags, &[("SOPS_AGE_KEY_FILE", &age.path)]);
        assert!(!printed.mentions("hunter"), "{printed}");
    }

    #[track_caller]
    pub fn wait_for(&self, commit: &str) {
        let status = [
            "status",
            "--wait",
            "--timeout=80s",
            "--expect-source",
            commit,
        ];
        self.s.ask(&status).exits(0).says(&commit[..7]);
    }

    /// The sync pod, once it has nothing left to do.
    fn idle_pod(&self) -> LivePod {
        let [pod] = self.s.ready_pods(SYNC_PODS);
        pod.http(8080).wait_until_idle();
        pod
    }

    #[track_caller]
    fn assert_restart_writes_nothing(&self) {
        let old = self.idle_pod();
        assert!(!old.log().contains("hunter"), "{}", old.log());
        let account = self.s.plane.service_account(&self.s.namespace, "sync");
        let audit = self.s.plane.audit(&account);
        self.s.kubectl(&["delete", "pod", old.name()]);
        assert_eq!(self.idle_pod().restarts(), 0);
        let mut writes = audit.writes();
        writes.retain(|it| it.resource != "events");
        assert!(writes.is_empty(), "{writes:#?}");
    }

    fn value_of(&self, config_map: &str, key: &str) -> Value {
        self.s.cluster.get(&format!("ConfigMap/{config_map}"))["data"][key].take()
    }
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_pod_follows_git_through_an_overlay_with_encrypted_secrets() {
    const OVERLAY: &str = "{resources: [../base, login.yaml], namePrefix: prod-, secretGenerator: [{name: token, envs: [token.env]}]}";
    let f = Followed::new();
    let (s, repository) = (&f.s, &f.repository);
    let secrets = ["login", "token"].map(|name| json!({"secretRef": {"name": name}}));
    let web = deployment("web").with(&format!("{CONTAINER}/envFrom"), secrets);
    let release = |password| {
        let login = f.age.encrypt_data(secret("login", password));
        repository.write("prod/login.yaml", login).commit()
    };
    let assert_web_has = |expected: &str| {
        let [web] = s.ready_pods("app=web");
        assert_eq!(
            web.exec("echo $key $TOKEN").exits(0).stdout.trim(),
            expected
        );
    };
    repository
        .write("base/kustomization.yaml", "resources: [web.json]")
        .write("base/web.json", web.to_string())
        .write("prod/kustomization.yaml", OVERLAY)
        .write(
            "prod/token.env",
            f.age.encrypt("a.env", "TOKEN=hunter-env\n", &[]),
        );
    let first = release("hunter-one");

    f.install("prod");
    f.wait_for(&first);
    assert_web_has("hunter-one hunter-env");

    let pod = f.idle_pod();
    let account = s.plane.service_account(&s.namespace, "sync");
    let audit = s.plane.audit(&account);
    repository.remove("base/web.json").commit();
    let status = eventually("sync status shows the broken commit", || {
        let status = s.ask(&["status"]);
        if status.mentions("web.json") {
            Ok(status)
        } else {
            Err(status)
        }
    });
    assert!(!status.says(&first[..7]).mentions("hunter"));
    let is_of_set =
        |it: &String| !it.starts_with("events/") && *it != format!("configmaps/sync-{}", s.name);
    assert_eq!(audit.written().into_iter().find(is_of_set), None);
    assert_eq!(s.revisions(), "1 ready*");

    repository.write("base/web.json", web.to_string());
    f.wait_for(&release("hunter-two"));
    assert_web_has("hunter-two hunter-env");
    let leftovers = pod.exec("find /tmp /dev/shm -type f | xargs grep -l hunter");
    assert_eq!(leftovers.stdout, "");
    f.assert_restart_writes_nothing();
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_pod_follows_git_through_a_chart_with_lookup_and_rolls_back_without_a_render() {
    const TEMPLATE: &str = r#"
{{- $login := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  key: {{ dig "data" "key" (randAlphaNum 20 | b64enc) $login }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data:
  version: {{ .Values.version | quote }}
  upgrade: {{ .Release.IsUpgrade | quote }}
  cluster: {{ (lookup "v1" "Namespace" "" "kube-system").metadata.uid | quote }}
  nonce: {{ randAlphaNum 20 | quote }}
"#;
    let f = Followed::new();
    let (s, repository) = (&f.s, &f.repository);
    let release = |version: u32| {
        let values = format!("version: {version}");
        repository.write("chart/values.yaml", values).commit()
    };
    let password = || s.cluster.get("Secret/login")["data"]["key"].take();
    repository
        .write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: web, version: 1.0.0}",
        )
        .write("chart/templates/all.yaml", TEMPLATE);
    let first = release(1);

    f.install("chart");
    f.wait_for(&first);
    let (installed, nonce) = (password(), f.value_of("web", "nonce"));
    assert_eq!(f.value_of("web", "upgrade"), "false");
    assert_eq!(
        f.value_of("web", "cluster"),
        s.cluster.get("Namespace/kube-system").uid()
    );

    f.wait_for(&release(2));
    assert_eq!(f.value_of("web", "upgrade"), "true");
    assert_eq!(password(), installed);
    f.assert_restart_writes_nothing();

    // A render would need the server, and would give another nonce.
    f.server.cut_off();
    let mut rollback = s.subcommand(&["rollback", "--wait"]);
    run(rollback.env("PATH", "/nonexistent")).exits(0);
    assert_eq!(f.value_of("web", "version"), "1");
    assert_eq!(f.value_of("web", "nonce"), nonce);
    assert_eq!(password(), installed);
}
