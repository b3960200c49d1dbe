# Checked against kubernetes-sigs/cluster-api: the types of Cluster, Machine, MachineDeployment, MachinePool,
# MachineHealthCheck, ClusterResourceSet and KubeadmControlPlane in api/,
# internal/controllers/machinedeployment/machinedeployment_sync.go and
# docs/book/src/developer/providers/contracts/infra-cluster.md.

# v1beta1 sums an object up as Ready, and v1beta2 mostly as Available, which stays true through an upgrade.
# The general rule reads RollingOut, ScalingUp, ScalingDown and Remediating.
- groups: [cluster.x-k8s.io]
  kinds: [Cluster]
  steps:
    - failed: {field: /status/phase, values: [Failed]}
    - ifPresent: [Ready, Available, TopologyReconciled]
    - expect: {field: /status/phase, values: [Provisioned]}
    - general
# Any of its MachineSets, even an old one, can make the phase Failed, so a rollout may clear it.
- groups: [cluster.x-k8s.io]
  kinds: [MachineDeployment]
  steps:
    - expect: {field: /status/phase, values: [Running]}
    - ifPresent: [Ready, Available]
    - reach: {field: /status/readyReplicas, wanted: /spec/replicas}
    # These two keep outdated machines on purpose.
    - ready: {field: /spec/paused, values: [true]}
    - ready: {field: /spec/rollout/strategy/type, values: [OnDelete]}
    - progressing: {field: /status/replicas, from: /spec/replicas}
    - general
# Available needs only a quorum.
- groups: [controlplane.cluster.x-k8s.io]
  kinds: [KubeadmControlPlane]
  steps:
    - progressing: {field: /status/failureMessage}
    - progressing: {condition: RollingOut, is: true}
    - ifPresent:
        - Ready
        - Available
        - MachinesReady
        - MachinesUpToDate
        - EtcdClusterHealthy
        - ControlPlaneComponentsHealthy
    - reach: {field: /status/readyReplicas, wanted: /spec/replicas}
    - progressing: {field: /status/replicas, from: /spec/replicas}
    - progressing: {field: /status/version, from: /spec/version}
    - general
- groups: [cluster.x-k8s.io]
  kinds: [Machine, MachinePool]
  steps:
    - failed: {field: /status/phase, values: [Failed]}
    - ifPresent: [Ready, Available]
    - expect: {field: /status/phase, values: [Running]}
    - general
- groups: [cluster.x-k8s.io]
  kinds: [MachineHealthCheck]
  steps:
    - reach: {field: /status/currentHealthy, wanted: /status/expectedMachines}
    - ifPresent: [RemediationAllowed]
- groups: [addons.cluster.x-k8s.io]
  kinds: [ClusterResourceSet]
  steps:
    - require: [ResourcesApplied]
- groups: [cluster.x-k8s.io]
  kinds:
    - KubeadmConfigTemplate
    - KubeadmControlPlaneTemplate
    - AWSMachineTemplate
    - AzureMachineTemplate
    - DockerMachineTemplate
    - GCPMachineTemplate
    - OpenStackMachineTemplate
    - VSphereMachineTemplate
  steps: []
# The contract for providers: `ready`, or `provisioned` in v1beta2, says that the resource is provisioned.
# Only a template has a spec.template.spec, and nothing is provisioned for it.
- groups: [controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io]
  readyIf: {field: /spec/template/spec}
  steps:
    - progressing: {field: /status/failureMessage}
    - ifPresent: [Ready]
    - progressing: {field: /status/ready, values: [false]}
    - progressing: {field: /status/initialization/provisioned, values: [false]}
    - progressing: {field: /status/initialization/controlPlaneInitialized, values: [false]}
    - progressing: {field: /status/initialization/dataSecretCreated, values: [false]}
    - general
