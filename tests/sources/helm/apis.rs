//! What a chart sees of the cluster's APIs.

use super::*;

const IF_SERVED: &str = r#"
{{- if .Capabilities.APIVersions.Has "GROUP/v1/Monitor" }}
{apiVersion: GROUP/v1, kind: Monitor, metadata: {name: web}}
{{- end }}
"#;

#[test]
fn only_an_api_that_changes_the_output_gives_a_new_revision() {
    let c = ChartSet::shared(&[RANDOM, IF_SERVED]);
    let (group, cluster) = (c.s.group(), &c.s.cluster);
    c.sync(&[]);

    cluster.install_crd(crd(&format!("other.{group}"), "Monitor"));
    c.assert_kept(&[]);
    cluster.install_crd(crd(&group, "Other"));
    c.assert_settled(&[]);

    let pod = c.pod(&[]);
    pod.wait_until_idle();
    assert_eq!(c.s.revisions(), "1 ready*");
    cluster.install_crd(crd(&group, "Monitor"));
    cluster.wait_for(&format!("Monitor.{group}/web"));
    eventually_eq("it is released", || c.s.revisions(), "1 ready, 2 ready*");
    pod.stop();
    c.assert_kept(&[]);
}

#[test]
fn a_chart_with_lookup_installs_its_crds_and_their_resources_in_one_run() {
    // `len` fails on the answer that `lookup` gives without a server.
    let counts = r#"
apiVersion: GROUP/v1
kind: Thing
metadata: {name: web}
spec: {others: {{ len (lookup "GROUP/v1" "Thing" .Release.Namespace "").items }}}
"#;
    let c = ChartSet::shared(&[
        counts,
        IF_SERVED,
        &crd("GROUP", "Monitor").to_string().replace("}}", "} }"),
    ]);
    let group = c.s.group();
    c.s.write(
        "chart/crds/thing.yaml",
        format!("{:#}", crd(&group, "Thing")),
    );
    let thing = format!("Thing.{group}/web");

    c.sync(&[])
        .shows("created", &thing)
        .shows("created", &format!("Monitor.{group}/web"));

    c.assert_kept(&[]);
    c.sync(&["--set", "a=b"]);
    assert_eq!(c.s.cluster.get(&thing)["spec"]["others"], 1);
}

#[test]
fn a_crd_that_a_chart_has_only_while_its_api_is_missing_stays() {
    let template = format!(
        "{{{{ if not (.Capabilities.APIVersions.Has \"GROUP/v1\") }}}}\n{:#}\n{{{{ end }}}}",
        crd("GROUP", "Thing")
    );
    let c = ChartSet::shared(&[SHOW, RANDOM, &template]);
    let key = crd(&c.s.group(), "Thing").key();
    c.sync(&[]).shows("created", &key);

    c.assert_settled(&[]);
    c.sync(&["--set", "a=b"]).shows("unchanged", &key);
}

#[test]
fn an_incomplete_discovery_or_a_refused_lookup_is_an_error() {
    let mut c = ChartSet::on(&ControlPlane::bare(), &[RANDOM, IF_SERVED]);
    let (group, admin) = (c.s.group(), c.s.identity.clone());
    c.sync(&[]);

    c.s.identity = c.s.plane.service_account(&c.s.namespace, "limited");
    let rights = [rule("", "configmaps", "get list")];
    let _grant =
        c.s.plane
            .grant(&c.s.identity, Some(&c.s.namespace), &rights);
    c.run(&["--run-once", "--set", "a=b"])
        .exits(1)
        .says("a read for its lookup failed");

    c.s.identity = admin;
    let spec = json!({
        "group": group, "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 10,
        "service": {"namespace": c.s.namespace, "name": "missing"}, "insecureSkipTLSVerify": true,
    });
    let api = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        &format!("v1.{group}"),
    );
    c.s.cluster.create(api.with("/spec", spec));
    let audit = c.s.audit();
    eventually("the group is unavailable", || {
        c.run(&["--run-once"]).mentions("discovery is incomplete")
    });
    c.run(&["--run-once", "--set", "a=b"]).exits(1).says(&group);
    audit.assert_no_writes();
}
