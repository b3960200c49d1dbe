# Phases, MachineDeployment and the providers' contract were checked against kubernetes-sigs/cluster-api:
# api/core/v1beta2/{cluster_phase,machine_phase,machinedeployment}_types.go,
# internal/controllers/machinedeployment/machinedeployment_sync.go and
# docs/book/src/developer/providers/contracts/infra-cluster.md. MachinePool, MachineHealthCheck and
# ClusterResourceSet were not.

# v1beta1 sums an object up as Ready, and v1beta2 mostly as Available.
- groups: [cluster.x-k8s.io]
  kinds: [Cluster]
  steps:
    - failed: {field: /status/phase, values: [Failed]}
    - ifPresent: [Ready, Available]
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
    - progressing: {condition: RollingOut, is: true}
    - general
- groups: [cluster.x-k8s.io]
  kinds: [Machine, MachinePool]
  steps:
    - failed: {field: /status/phase, values: [Failed]}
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
    - general
