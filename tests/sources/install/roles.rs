//! The roles of a pod that renders a chart.

use super::CHART;
use crate::harness::*;

/// Only a cluster has APIs with a kind.
const TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: found}
data:
  key: {{ dig "data" "key" "none" (lookup "v1" "ConfigMap" .Values.elsewhere "settings") | quote }}
  classes: {{ lookup "storage.k8s.io/v1" "StorageClass" "" "" | len | quote }}
  round: {{ .Values.round | quote }}
{{- if .Capabilities.APIVersions.Has "apps/v1/Deployment" }}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: for-cluster}}
{{- end }}
{{- if .Release.IsUpgrade }}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: for-upgrade}}
{{- end }}
"#;

#[test]
fn the_printed_roles_let_a_chart_look_up_install_and_upgrade() {
    let (mut s, programs) = (Scenario::shared(), Programs::new());
    let elsewhere = s.unique("elsewhere");
    s.cluster.create(namespace(&elsewhere));
    s.cluster
        .create(config_map("settings", "seen").in_namespace(&elsewhere));
    s.write("Chart.yaml", CHART)
        .write("values.yaml", format!("elsewhere: {elsewhere}"))
        .write("templates/all.yaml", TEMPLATE);
    let apply_roles = |s: &Scenario| {
        let printed = run(programs.give(&mut s.command(&["--print-rbac"]))).exits(0);
        let printed = printed.says("the chart uses lookup, and the roles allow only");
        let mut kubectl = s.plane.admin.tool("kubectl");
        run_with_input(kubectl.args(["apply", "-f", "-"]), &printed.stdout).exits(0);
    };
    let release = |s: &Scenario, round: &str| {
        // The server takes a moment to learn of new roles.
        eventually("the release succeeds", || {
            let ran = run(programs.give(&mut s.command(&["--run-once", "--set", round])));
            ran.status.success().then_some(()).ok_or(ran)
        })
    };

    apply_roles(&s);
    s.identity = s.plane.service_account(&s.namespace, "sync");
    release(&s, "round=1");
    assert_eq!(s.cluster.get("ConfigMap/found")["data"]["key"], "seen");
    assert!(s.cluster.exists("LimitRange/for-cluster"));
    release(&s, "round=2");
    assert!(s.cluster.exists("ServiceAccount/for-upgrade"));
    let other = format!("/api/v1/namespaces/{elsewhere}/configmaps");
    let listed = Client::new(&s.identity).request("GET", &other, &Value::Null);
    assert!(listed.is_err(), "the roles allow more than the lookup");

    // The cluster has this input's objects, which say nothing of its reads.
    s.identity = s.plane.new_user();
    run(programs.give(&mut s.command(&["--print-rbac", "--set=round=2"])))
        .exits(0)
        .says("storageclasses");

    let mut offline = sync(&["--name=web", "--print-rbac", "-f"]);
    run(programs.give(offline.arg(&s.bundle)))
        .exits(0)
        .says("the roles lack its reads, because no cluster answers");
}
