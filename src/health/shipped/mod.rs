//! The rules for well-known operators. A project's file is parsed when one of its kinds is first judged.

use std::sync::OnceLock;

use serde_json::Value;

use super::steps::{ShippedRule, is_within};
use crate::object::Kind;

/// The API groups that each file has rules for. A group includes its subdomains.
const FILES: [(&[&str], &str); 16] = [
    (&["argoproj.io"], include_str!("argo.yaml")),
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
    (&["tekton.dev"], include_str!("tekton.yaml")),
];

static PARSED: [OnceLock<Vec<ShippedRule>>; FILES.len()] = [const { OnceLock::new() }; FILES.len()];

/// The place in [`FILES`] of the project that this kind belongs to.
pub fn file_for(kind: &Kind) -> Option<usize> {
    let has_group = |groups: &[&str]| groups.iter().any(|parent| is_within(kind.group(), parent));
    FILES.iter().position(|(groups, _)| has_group(groups))
}

/// The first rule of its project's file that is for this kind.
pub fn rule_for(kind: &Kind) -> Option<&'static ShippedRule> {
    let index = file_for(kind)?;
    let rules = PARSED[index]
        .get_or_init(|| parse(FILES[index].1).expect("a test parses every shipped file"));
    rules.iter().find(|rule| rule.is_for(kind))
}

/// Parses by way of JSON, in which an enum variant is a map with one key. serde_yaml would demand a YAML tag for each
/// step.
fn parse(text: &str) -> Result<Vec<ShippedRule>, Box<dyn std::error::Error>> {
    let rules: Value = serde_yaml::from_str(text)?;
    Ok(serde_json::from_value(rules)?)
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
            AWSCluster.infrastructure.cluster.x-k8s.io | status: {initialization: {provisioned: false}} | initialization.provisioned is false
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

    #[test]
    fn what_still_serves_an_old_spec_or_has_a_failed_part_is_not_ready() {
        for [kind, fields, expected] in rows("
            KubeadmControlPlane.controlplane.cluster.x-k8s.io | status: {conditions: [Available=True, RollingOut=True]} | RollingOut is True
            KubeadmControlPlane.controlplane.cluster.x-k8s.io | status: {conditions: [Available=True, ScalingDown=True]} | ScalingDown is True
            KubeadmControlPlane.controlplane.cluster.x-k8s.io | status: {conditions: [Available=True, EtcdClusterHealthy=False]} | EtcdClusterHealthy is False
            KubeadmControlPlane.controlplane.cluster.x-k8s.io | spec: {replicas: 3}, status: {replicas: 4, readyReplicas: 3, conditions: [Ready=True]} | replicas is 4, not 3
            KubeadmControlPlane.controlplane.cluster.x-k8s.io | spec: {replicas: 3}, status: {replicas: 3, readyReplicas: 3, upToDateReplicas: 3, conditions: [Available=True, RollingOut=False, Remediating=False, Deleting=False, Paused=False]} | ready
            RKE2ControlPlane.controlplane.cluster.x-k8s.io | status: {conditions: [Available=True, RollingOut=True]} | RollingOut is True
            Cluster.cluster.x-k8s.io | status: {phase: Provisioned, conditions: [Available=True, RollingOut=True]} | RollingOut is True
            Cluster.cluster.x-k8s.io | status: {phase: Provisioned, conditions: [Ready=True, TopologyReconciled=False]} | TopologyReconciled is False
            MachineDeployment.cluster.x-k8s.io | status: {phase: Running, conditions: [Available=True, Remediating=True]} | Remediating is True
            Subscription.operators.coreos.com | status: {state: UpgradePending, installedCSV: v1, currentCSV: v2} | state is UpgradePending
            Subscription.operators.coreos.com | spec: {installPlanApproval: Automatic}, status: {state: UpgradeAvailable, installedCSV: v1} | state is UpgradeAvailable
            Subscription.operators.coreos.com | spec: {installPlanApproval: Manual}, status: {state: UpgradePending, installedCSV: v1, currentCSV: v2} | ready
            Subscription.operators.coreos.com | spec: {installPlanApproval: Manual}, status: {state: UpgradePending, currentCSV: v2} | state is UpgradePending
            Subscription.operators.coreos.com | status: {state: AtLatestKnown, installedCSV: v1, conditions: [BundleUnpackFailed=True]} | BundleUnpackFailed is True
            Subscription.operators.coreos.com | status: {state: AtLatestKnown, installedCSV: v2, currentCSV: v2, conditions: [CatalogSourcesUnhealthy=True]} | ready
            DatabaseRole.postgresql.cnpg.io | status: {applied: false, message: no secret} | applied is false: no secret
            DatabaseRole.postgresql.cnpg.io | status: {applied: true} | ready
            Cluster.postgresql.cnpg.io | spec: {instances: 2}, status: {phase: Cluster in healthy state, instances: 3, readyInstances: 2} | instances is 3, not 2
            Pooler.postgresql.cnpg.io | spec: {instances: 2}, status: {instances: 1} | instances is 1 of 2
            ScheduledBackup.postgresql.cnpg.io | status: {error: bad schedule} | error is bad schedule
            ScheduledBackup.postgresql.cnpg.io | spec: {} | ready
            Application.argoproj.io | spec: {syncPolicy: {automated: {}}}, status: {health: {status: Healthy}, sync: {status: OutOfSync}} | sync.status is OutOfSync
            Application.argoproj.io | status: {health: {status: Healthy}, sync: {status: Synced}, operationState: {phase: Running}} | operationState.phase is Running
            Application.argoproj.io | status: {health: {status: Healthy}, sync: {status: Synced}} | ready
            Workflow.argoproj.io | status: {phase: Running} | phase is Running
            Workflow.argoproj.io | status: {phase: Error} | failed: phase is Error
            PipelineRun.tekton.dev | status: {conditions: [Succeeded=Unknown/Running]} | Running
            PipelineRun.tekton.dev | status: {conditions: [Succeeded=False/Failed]} | failed: Failed
            CronWorkflow.argoproj.io | spec: {} | ready
            PromotionStrategy.promoter.argoproj.io | status: {conditions: [Ready=True], environments: [{active: {dry: {sha: a}}}]} | it has no proposed.dry.sha yet
            TimedCommitStatus.promoter.argoproj.io | status: {conditions: [Ready=True], environments: [{phase: pending}, {phase: failure}]} | phase is failure
            Provider.pkg.crossplane.io | spec: {package: 2}, status: {currentIdentifier: 1, conditions: [Installed=True, Healthy=True]} | currentIdentifier is 1, not 2
            Bucket.s3.aws.upbound.io | status: {conditions: [Synced=True, Ready=True, AsyncOperation=False/Ongoing]} | Ongoing
            ExternalSecret.external-secrets.io | status: {conditions: [Ready=True/SecretMissing]} | SecretMissing
            ClusterExternalSecret.external-secrets.io | status: {failedNamespaces: [shop], conditions: [Ready=True]} | failedNamespaces is shop
            ClusterVersion.config.openshift.io | status: {conditions: [Available=True, ReleaseAccepted=False/RetrievePayload]} | RetrievePayload
            MachineConfigPool.machineconfiguration.openshift.io | status: {machineCount: 3, updatedMachineCount: 2, conditions: [Updated=True]} | updatedMachineCount is 2 of 3
            ImageStream.image.openshift.io | status: {tags: [{conditions: [ImportSuccess=False/NotFound]}]} | NotFound
            ImageStream.image.openshift.io | status: {tags: [{tag: latest}]} | ready
            ServiceMonitor.monitoring.coreos.com | status: {bindings: [{conditions: [Accepted=False/InvalidConfiguration]}]} | InvalidConfiguration
            KafkaTopic.kafka.strimzi.io | status: {replicasChange: {state: ongoing}, conditions: [Ready=True]} | replicasChange.state is ongoing
            KafkaTopic.kafka.strimzi.io | status: {conditions: [Unmanaged=True]} | ready
            KafkaConnector.kafka.strimzi.io | status: {connectorStatus: {tasks: [{state: FAILED}]}, conditions: [Ready=True]} | state is FAILED
            KafkaRebalance.kafka.strimzi.io | metadata: {annotations: {strimzi.io/rebalance-auto-approval: 'true'}}, status: {conditions: [ProposalReady=True]} | it has no Ready condition yet
        ") {
            assert_eq!(words(judge(kind, &object(fields))), expected, "{kind} {fields}");
        }
    }
}
