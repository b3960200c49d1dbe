//! The rules for well-known operators. A project's file is parsed when one of its kinds is first judged.

use std::sync::OnceLock;

use serde_json::Value;

use super::steps::{ShippedRule, is_within};
use crate::object::Kind;

/// The API groups that each file has rules for, with those below them.
const FILES: [(&[&str], &str); 15] = [
    (&["argoproj.io"], include_str!("argo-rollouts.yaml")),
    (&["cert-manager.io"], include_str!("cert-manager.yaml")),
    (&["postgresql.cnpg.io"], include_str!("cloudnative-pg.yaml")),
    (&["cluster.x-k8s.io"], include_str!("cluster-api.yaml")),
    (
        &["crossplane.io", "upbound.io"],
        include_str!("crossplane.yaml"),
    ),
    (
        &["external-secrets.io"],
        include_str!("external-secrets.yaml"),
    ),
    (&["toolkit.fluxcd.io"], include_str!("flux.yaml")),
    (
        &["gateway.networking.k8s.io"],
        include_str!("gateway-api.yaml"),
    ),
    (&["istio.io"], include_str!("istio.yaml")),
    (&["keda.sh"], include_str!("keda.yaml")),
    (&["knative.dev"], include_str!("knative.yaml")),
    (
        &["openshift.io", "operators.coreos.com"],
        include_str!("openshift.yaml"),
    ),
    (
        &["monitoring.coreos.com"],
        include_str!("prometheus-operator.yaml"),
    ),
    (&["bitnami.com"], include_str!("sealed-secrets.yaml")),
    (&["strimzi.io"], include_str!("strimzi.yaml")),
];

static PARSED: [OnceLock<Vec<ShippedRule>>; FILES.len()] = [const { OnceLock::new() }; FILES.len()];

/// The first rule of its project's file that is for this kind.
pub fn rule_for(kind: &Kind) -> Option<&'static ShippedRule> {
    let group = kind.group();
    let index = FILES
        .iter()
        .position(|(groups, _)| groups.iter().any(|parent| is_within(group, parent)))?;
    let rules = PARSED[index]
        .get_or_init(|| parse(FILES[index].1).expect("a test parses every shipped file"));
    rules.iter().find(|rule| rule.is_for(kind))
}

/// By way of JSON, where a step is a map with one key. serde_yaml would want a tag.
fn parse(text: &str) -> Result<Vec<ShippedRule>, Box<dyn std::error::Error>> {
    Ok(serde_json::from_value(serde_yaml::from_str::<Value>(
        text,
    )?)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::{
        judge,
        testing::{object, rows, words},
    };

    #[test]
    fn every_file_parses() {
        for (groups, text) in FILES {
            let rules = parse(text).unwrap_or_else(|error| panic!("{groups:?}: {error}"));
            assert!(!rules.is_empty(), "{groups:?}");
        }
    }

    #[test]
    fn a_group_that_only_ends_alike_has_no_rule() {
        assert!(rule_for(&"Certificate.cert-manager.io".into()).is_some());
        assert!(rule_for(&"Certificate.not-cert-manager.io".into()).is_none());
    }

    #[test]
    fn each_project_is_judged_by_what_its_controller_reports() {
        for [kind, fields, expected] in rows("
            Certificate.cert-manager.io | status: {} | it has no status yet
            Certificate.cert-manager.io | status: {conditions: [Ready=False/DoesNotExist]} | DoesNotExist
            Certificate.cert-manager.io | status: {conditions: [Ready=True@2]} | ready
            CertificateRequest.cert-manager.io | status: {conditions: [Ready=False/Denied]} | failed: Denied
            CertificateRequest.cert-manager.io | status: {conditions: [Denied=True/Policy]} | failed: Policy
            Gateway.gateway.networking.k8s.io | status: {conditions: [Accepted=True]} | it has no Programmed condition yet
            Gateway.gateway.networking.k8s.io | status: {conditions: [Accepted=True, Programmed=True], listeners: [{conditions: [Conflicted=True]}]} | Conflicted is True
            HTTPRoute.gateway.networking.k8s.io | status: {parents: []} | it has no parents yet
            HTTPRoute.gateway.networking.k8s.io | status: {parents: [{conditions: [Accepted=True@1]}]} | the count of current parents is 0 of 1
            HTTPRoute.gateway.networking.k8s.io | spec: {parentRefs: [a, b]}, status: {parents: [{conditions: [Accepted=True]}]} | the count of current parents is 1 of 2
            HTTPRoute.gateway.networking.k8s.io | status: {parents: [{conditions: [Accepted=False@1]}, {conditions: [Accepted=True@2]}]} | ready
            HTTPRoute.gateway.networking.k8s.io | status: {parents: [{conditions: [Accepted=True, ResolvedRefs=False/BackendNotFound]}]} | BackendNotFound
            ReferenceGrant.gateway.networking.k8s.io | spec: {} | ready
            Rollout.argoproj.io | status: {observedGeneration: '1', phase: Healthy} | its status is from an older generation
            Rollout.argoproj.io | status: {phase: Paused, message: CanaryPauseStep} | phase is Paused: CanaryPauseStep
            Rollout.argoproj.io | status: {phase: Degraded, conditions: [Progressing=False/RolloutAborted]} | failed: RolloutAborted
            Rollout.argoproj.io | spec: {replicas: 2}, status: {updatedReplicas: 2} | availableReplicas is 0 of 2
            Rollout.argoproj.io | spec: {paused: true}, status: {phase: Paused, HPAReplicas: 2} | availableReplicas is 0 of 2
            Rollout.argoproj.io | spec: {paused: true}, status: {phase: Paused, replicas: 4, HPAReplicas: 2, availableReplicas: 2} | ready
            AnalysisRun.argoproj.io | status: {phase: Inconclusive} | failed: phase is Inconclusive
            AnalysisRun.argoproj.io | status: {phase: Running} | phase is Running
            ScaledObject.keda.sh | status: {conditions: [Ready=True, Active=False]} | ready
            ScaledObject.keda.sh | status: {conditions: [Ready=True, Fallback=True]} | Fallback is True
            ScaledObject.keda.sh | status: {conditions: [Ready=False/ScaledObjectCheckFailed, Paused=True]} | ScaledObjectCheckFailed
            ScaledObject.keda.sh | status: {conditions: [Ready=Unknown, Paused=True]} | ready
            ExternalSecret.external-secrets.io | status: {conditions: [Ready=False/SecretSyncedError]} | SecretSyncedError
            SealedSecret.bitnami.com | status: {conditions: [Synced=True]} | ready
            Cluster.postgresql.cnpg.io | status: {phase: Switchover in progress, conditions: [Ready=True]} | phase is Switchover in progress
            Cluster.postgresql.cnpg.io | status: {phase: Cluster in healthy state, conditions: [cnpg.io/hibernation=False/DeletingPods]} | DeletingPods
            Database.postgresql.cnpg.io | status: {applied: false, message: no role} | applied is false: no role
            Kafka.kafka.strimzi.io | status: {conditions: [NotReady=True/Creating]} | Creating
            ServiceMonitor.monitoring.coreos.com | spec: {} | ready
            Prometheus.monitoring.coreos.com | status: {conditions: [Reconciled=True, Available=Degraded]} | Available is Degraded
            Machine.cluster.x-k8s.io | status: {phase: Provisioned} | phase is Provisioned
            Machine.cluster.x-k8s.io | status: {phase: Failed} | failed: phase is Failed
            MachineDeployment.cluster.x-k8s.io | status: {phase: Failed} | phase is Failed
            MachineDeployment.cluster.x-k8s.io | status: {phase: Running, conditions: [Available=True, RollingOut=True]} | RollingOut is True
            MachineDeployment.cluster.x-k8s.io | spec: {rollout: {strategy: {type: OnDelete}}}, status: {phase: Running, conditions: [Available=True, RollingOut=True]} | ready
            AWSClusterTemplate.infrastructure.cluster.x-k8s.io | spec: {template: {spec: {}}} | ready
            AWSCluster.infrastructure.cluster.x-k8s.io | status: {initialization: {provisioned: false}} | provisioned is false
            CompositeResourceDefinition.apiextensions.crossplane.io | spec: {claimNames: {kind: Db}}, status: {conditions: [Established=True]} | claimNames is {\"kind\":\"Db\"}
            CompositeResourceDefinition.apiextensions.crossplane.io | spec: {claimNames: {kind: Db}}, status: {conditions: [Established=True, Offered=True]} | ready
            DeploymentConfig.apps.openshift.io | spec: {paused: true}, status: {replicas: 2, availableReplicas: 1} | availableReplicas is 1 of 2
            DeploymentConfig.apps.openshift.io | spec: {paused: true, replicas: 2}, status: {replicas: 0} | ready
            DeploymentConfig.apps.openshift.io | spec: {paused: true}, status: {conditions: [Progressing=False/ProgressDeadlineExceeded]} | failed: ProgressDeadlineExceeded
            ClusterVersion.config.openshift.io | status: {conditions: [Available=True, Failing=True]} | Failing is True
            KafkaRebalance.kafka.strimzi.io | metadata: {annotations: {strimzi.io/rebalance-template: 'true'}} | ready
            Provider.pkg.crossplane.io | status: {conditions: [Installed=True]} | it has no Healthy condition yet
            Bucket.s3.aws.upbound.io | status: {conditions: [Synced=True]} | it has no Ready condition yet
            ProviderConfig.aws.upbound.io | spec: {} | ready
            Service.serving.knative.dev | status: {conditions: [Ready=Unknown/RevisionMissing]} | RevisionMissing
            HelmRepository.source.toolkit.fluxcd.io | spec: {type: oci} | ready
            HelmRelease.helm.toolkit.fluxcd.io | status: {conditions: [Ready=False, Stalled=True/RetriesExceeded]} | failed: RetriesExceeded
            Build.build.openshift.io | status: {phase: Running} | phase is Running
            BuildConfig.build.openshift.io | spec: {} | ready
            VirtualService.networking.istio.io | spec: {} | ready
        ") {
            assert_eq!(words(judge(kind, &object(fields))), expected, "{kind} {fields}");
        }
    }
}
