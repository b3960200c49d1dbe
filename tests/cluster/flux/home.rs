//! A repository in the style of large home clusters.

use crate::harness::flux::{FluxHome, SECRET_START};
use crate::harness::{platform::*, *};
use crate::platform::by_each_writer;

const UP: &str = "hr-shop-db ready, hr-shop-web ready, ks-crew-site ready, ks-flux-system-apps ready, \
    ks-flux-system-flux-system ready, ks-shop-db ready, ks-shop-legacy suspended, ks-shop-web ready";

struct Home {
    p: Platform,
    home: FluxHome,
    writer: Writer,
}

impl Home {
    fn new(writer: Writer) -> Self {
        let p = Platform::shared(writer);
        let home = FluxHome::write(&p.git, &p.unique(""));
        Self { p, home, writer }
    }

    /// No report may show a secret value.
    #[track_caller]
    fn deliver(&self, states: &str) -> Report {
        let states = self.home.named(states);
        if self.writer == Writer::Pod {
            let report = self.p.deliver(&states);
            assert!(
                !report.0.to_string().contains(SECRET_START),
                "{:#}",
                report.0
            );
            return report;
        }
        let run = self.p.commit_and_run(&["--run-once", "--wait"]);
        assert_eq!(run.report().set_states(), states, "{run}");
        assert!(!run.mentions(SECRET_START), "{run}");
        run.exits(states.contains("failed").into()).report()
    }

    fn values<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        let names = names.map(|it| self.home.named(it));
        self.p.values(names.each_ref().map(String::as_str))
    }

    #[track_caller]
    fn replace(&self, path: &str, old: &str, new: &str) {
        self.home.replace(&self.p.git, path, old, new);
    }
}

fn it_comes_up_in_order_and_follows_its_commits(writer: Writer) {
    let h = Home::new(writer);
    let audit = h.p.audit();
    let web = h.home.named("ConfigMap/shop/web");

    h.deliver(UP);

    let expected = [
        "db.home.example.test patched",
        "www.home.example.test patched",
        "-",
        "hello",
    ];
    assert_eq!(
        h.values(["shop/db", "shop/web", "shop/legacy", "crew/page"]),
        expected
    );
    assert_eq!(
        h.p.cluster.get(&web).text("/data/login"),
        "hunter-token:hunter-password"
    );
    let order = ["cluster-settings", "db-backup", "db", "web-login", "web"];
    let created = audit
        .writes()
        .into_iter()
        .filter(|it| it.code == 201 && order.contains(&&*it.name));
    assert_eq!(Vec::from_iter(created.map(|it| it.name)), order);

    h.replace(
        "components/common/secrets.yaml",
        "hunter-token",
        "hunter-second",
    );
    let preview = h.p.commit_and_run(&["--diff"]);
    assert!(!preview.mentions(SECRET_START), "{preview}");
    h.deliver(UP);
    assert_eq!(
        h.p.cluster.get(&web).text("/data/login"),
        "hunter-second:hunter-password"
    );

    // The tenant's account may write only ConfigMaps.
    h.home
        .site
        .write("more.yaml", secret("planted", "1").to_string())
        .commit();
    let report = h.deliver(&UP.replace("site ready", "site failed"));
    assert!(
        report
            .set(&h.home.named("ks-crew-site"))
            .0
            .to_string()
            .contains("forbidden")
    );
    assert!(!h.p.cluster.exists(&h.home.named("Secret/crew/planted")));
}

fn a_broken_parent_deletes_nothing_and_a_removed_child_goes_unless_it_is_kept(writer: Writer) {
    let h = Home::new(writer);
    h.replace("apps/shop/db/ks.yaml", "prune: true", "prune: false");
    h.deliver(UP);
    let (audit, names) = (h.p.audit(), ["shop/db-backup", "shop/db", "shop/web"]);
    let before = h.values(names);

    h.replace(
        "apps/shop/kustomization.yaml",
        "web/ks.yaml",
        "absent/ks.yaml",
    );
    let report = h.deliver(
        "hr-shop-db failed, hr-shop-web failed, ks-crew-site ready, ks-flux-system-apps failed, \
         ks-flux-system-flux-system ready, ks-shop-db failed, ks-shop-legacy suspended, ks-shop-web failed",
    );
    assert!(report.0.to_string().contains("absent"), "{:#}", report.0);
    assert!(!audit.writes().iter().any(|it| it.verb == "delete"));
    assert_eq!(h.values(names), before);

    h.replace("apps/shop/kustomization.yaml", "  - absent/ks.yaml\n", "");
    h.replace("apps/shop/kustomization.yaml", "  - db/ks.yaml\n", "");
    let stays = UP
        .split(", ")
        .filter(|it| !it.contains("-db") && !it.contains("-web"));
    h.deliver(&Vec::from_iter(stays).join(", "));
    assert_eq!(h.values(names), [&before[0], &before[1], "-"]);
    assert!(!h.p.cluster.exists(&h.home.named("Secret/shop/web-login")));
}

by_each_writer!(it_comes_up_in_order_and_follows_its_commits);
by_each_writer!(a_broken_parent_deletes_nothing_and_a_removed_child_goes_unless_it_is_kept);

#[test]
fn a_unit_that_is_suspended_and_then_removed_leaves_its_objects() {
    let h = Home::new(Writer::OneOff);
    h.deliver(UP);
    h.replace("apps/shop/web/ks.yaml", "wait: true", "suspend: true");
    h.deliver(&UP.replace("web ready", "web suspended"));

    h.replace("apps/shop/kustomization.yaml", "  - web/ks.yaml\n", "");
    h.p.commit_and_run(&["--run-once"]).exits(0);

    assert_eq!(h.values(["shop/web"]), ["www.home.example.test patched"]);
    assert!(h.p.cluster.exists(&h.home.named("Secret/shop/web-login")));
}

#[test]
fn a_secret_comes_from_the_cluster_and_crds_change_only_by_their_policy() {
    let p = Platform::shared(Writer::OneOff);
    let kind = crd(&p.group(), "Widget");
    let spec = yaml(
        "{chart: {spec: {chart: sets/web, sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}}},
          valuesFrom: [{kind: Secret, name: login, valuesKey: key, targetPath: db.password}]}",
    );
    let release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web")
        .in_namespace(&p.namespace)
        .with("/spec", spec);
    let deliver = |release: &Value, short_name: &str| {
        let kind = kind.clone().with("/spec/names/shortNames", [short_name]);
        p.git
            .write("cluster/web.yaml", release.to_string())
            .write("sets/web/crds/kind.yaml", kind.to_string());
        let run = p.commit_and_run(&["--expand", "flux", "--run-once"]);
        assert!(!run.mentions(SECRET_START), "{run}");
        run
    };
    let short_name = || {
        p.cluster
            .get(&kind.key())
            .text("/spec/names/shortNames/0")
            .to_owned()
    };
    p.git.chart(
        "web",
        &config_map("web", "{{ .Values.db.password }}").to_string(),
    );
    deliver(&release, "one")
        .exits(1)
        .says("the Secret login is neither in the repository nor on the cluster");

    p.cluster.create(secret("login", "hunter-live"));
    deliver(&release, "one").exits(0);
    deliver(&release, "two").exits(0);
    assert_eq!(
        (p.values(["web"]), short_name()),
        (["hunter-live".into()], "one".into())
    );

    deliver(&release.with("/spec/upgrade/crds", "CreateReplace"), "two").exits(0);
    assert_eq!(short_name(), "two");

    p.ask(&["--uninstall"]).exits(0);
    assert_eq!(
        (p.values(["web"]), short_name()),
        (["-".into()], "two".into())
    );
}
