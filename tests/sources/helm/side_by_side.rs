//! The same chart under `helm upgrade --install` on one server, and under `sync` on another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::*;

static HELMS_PLANE: LazyLock<ControlPlane> = LazyLock::new(ControlPlane::with_controllers);

const KINDS: [&str; 7] = [
    "ConfigMap",
    "Secret",
    "Service",
    "Deployment.apps",
    "StatefulSet.apps",
    "Ingress.networking.k8s.io",
    "Job.batch",
];

/// The content of each object of a release. A Job counts by its UID, which each run has anew.
#[derive(Debug, PartialEq)]
struct Snapshot(BTreeMap<String, Value>);

impl Snapshot {
    fn of(cluster: &Client) -> Self {
        let mut objects = BTreeMap::new();
        for kind in KINDS {
            for it in cluster.list(kind) {
                let is_foreign = |start: &&str| it.name().starts_with(start);
                if !["sync-", "sh.helm.", "kube-root-ca"].iter().any(is_foreign) {
                    let content = match kind {
                        "Job.batch" => json!({"uid": it.uid()}),
                        _ => json!({"data": it["data"], "spec": it["spec"]}),
                    };
                    objects.insert(format!("{kind}/{}", it.name()), content);
                }
            }
        }
        Self(objects)
    }

    /// What has rotated, restarted or run.
    fn changes_from(&self, before: &Self) -> BTreeSet<String> {
        let keys = self.0.keys().chain(before.0.keys());
        let changed = keys.filter(|key| self.0.get(*key) != before.0.get(*key));
        changed.cloned().collect()
    }

    /// Without what is random, or chosen by the server.
    fn comparable(&self) -> Self {
        let strip = |(key, content): (&String, &Value)| {
            let mut content = content.clone();
            content["uid"].take();
            if let (true, Some(data)) =
                (key.starts_with("Secret/"), content["data"].as_object_mut())
            {
                data.values_mut().for_each(|it| *it = Value::Null);
            }
            if let Some(Value::Object(spec)) = content.get_mut("spec") {
                spec.retain(|name, _| !name.starts_with("clusterIP"));
            }
            if let Some(Value::Object(metadata)) = content.pointer_mut("/spec/template/metadata") {
                let annotations = metadata.entry("annotations").or_insert(json!({}));
                let annotations = annotations.as_object_mut().unwrap();
                annotations.retain(|name, _| !name.starts_with("checksum/"));
            }
            (key.clone(), content)
        };
        Self(self.0.iter().map(strip).collect())
    }
}

fn upgrade(c: &ChartSet, plane: &ControlPlane, flags: &[&str]) {
    let mut helm = charts::helm(&["upgrade", "--install", &c.s.name]);
    helm.arg(&c.s.bundle)
        .args(["--create-namespace", "-n", &c.s.namespace]);
    run(helm
        .arg("--kubeconfig")
        .arg(plane.admin.kubeconfig())
        .args(flags))
    .exits(0);
}

/// Goes through an install, a repeat and a change of values. It leaves the set at the latter.
fn compare(c: &ChartSet, first: &[&str], second: &[&str]) {
    let helms = HELMS_PLANE.cluster.in_namespace(&c.s.namespace);
    let step = |flags: &[&str]| {
        upgrade(c, &HELMS_PLANE, flags);
        let report = c.sync(flags);
        (Snapshot::of(&c.s.cluster), Snapshot::of(&helms), report)
    };
    let assert_same = |ours: &Snapshot, theirs: &Snapshot| {
        let (ours, theirs) = (ours.comparable(), theirs.comparable());
        for key in ours.changes_from(&theirs) {
            assert_eq!(ours.0.get(&key), theirs.0.get(&key), "{key}");
        }
    };
    let (installed, theirs, _) = step(first);
    assert_same(&installed, &theirs);

    c.assert_kept(first);
    upgrade(c, &HELMS_PLANE, first);
    let repeated = Snapshot::of(&helms);

    let (ours, theirs, report) = step(second);
    assert_same(&ours, &theirs);
    let (changes, mut helms_changes) = (
        ours.changes_from(&installed),
        theirs.changes_from(&repeated),
    );
    // Helm's repeat was its first upgrade.
    helms_changes.extend(["ConfigMap/state".into(), "ConfigMap/first".into()]);
    assert!(
        changes.is_subset(&helms_changes),
        "{changes:?}\n{helms_changes:?}"
    );
    assert!(
        report
            .keys("changed")
            .iter()
            .all(|key| changes.contains(key)),
        "{report}"
    );
    c.assert_kept(second);
}

/// Returns what has changed.
fn take_over(c: &ChartSet, flags: &[&str]) -> Vec<String> {
    upgrade(c, &c.s.plane, flags);
    let before = Snapshot::of(&c.s.cluster);

    c.sync(&[flags, &["--take-ownership", "helm"]].concat());

    c.assert_kept(flags);
    Vec::from_iter(Snapshot::of(&c.s.cluster).changes_from(&before))
}

fn own_chart() -> ChartSet {
    let hook = |event: &str| format!("{:#}", job(event).annotated("helm.sh/hook", event));
    let state = config_map("state", "{{ .Release.IsInstall }} {{ .Release.IsUpgrade }}");
    let first = format!(
        "{{{{ if .Release.IsInstall }}}}\n{:#}\n{{{{ end }}}}",
        config_map("first", "1")
    );
    let kept = RANDOM.replace("login", "kept").replace("token", "# token");
    let web = deployment("web").with(
        "/spec/template/metadata/annotations/size",
        "{{ .Values.size }}",
    );
    let [state, web, idle] = [state, web, deployment("idle")].map(|it| format!("{it:#}"));
    let hooks = ["pre-install", "post-install", "pre-upgrade"].map(hook);
    let mut templates = vec![RANDOM, &kept, &state, &first, &web, &idle];
    templates.extend(hooks.iter().map(String::as_str));
    let mut c = ChartSet::shared(&templates);
    c.s.write("chart/charts/sub/Chart.yaml", metadata("sub", "1.0.0"))
        .write("chart/charts/sub/templates/show.yaml", SHOW);
    c.s.bundle.push("chart");
    c
}

fn harbor() -> ChartSet {
    let mut c = ChartSet::shared(&[]);
    c.s.bundle = corpus().join("harbor");
    c
}

/// No volume would be bound.
const HARBOR: &str = "--set=persistence.enabled=false";

#[test]
fn a_chart_with_lookup_and_hooks_behaves_as_under_helm() {
    compare(&own_chart(), &["--set=size=1"], &["--set=size=2"]);
}

#[test]
fn a_release_with_lookup_and_hooks_is_taken_over_as_it_is() {
    let changes = take_over(&own_chart(), &["--set=size=1"]);
    assert_eq!(changes, ["Job.batch/pre-upgrade"]);
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn harbor_behaves_as_under_helm_and_then_rests() {
    let (c, flags) = (harbor(), [HARBOR, "--set=logLevel=debug"]);
    compare(&c, &[HARBOR], &flags);

    c.s.cluster.install_crd(crd(&c.s.group(), "Thing"));
    let audit = c.s.audit();
    let pod = c.pod(&flags);
    pod.wait_until_idle();
    pod.stop();

    let mut writes = audit.writes();
    writes.retain(|it| it.resource != "events");
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(c.helm_starts(), 0);
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn harbor_is_taken_over_with_no_restart() {
    assert_eq!(take_over(&harbor(), &[HARBOR]), [""; 0]);
}
