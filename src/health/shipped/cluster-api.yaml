# v1beta1 sums an object up as Ready, and v1beta2 mostly as Available.
- groups: [cluster.x-k8s.io]
  kinds: [Cluster]
  steps:
    - failed: {field: /status/phase, values: [Failed]}
    - ifPresent: [Ready, Available]
    - expect: {field: /status/phase, values: [Provisioned]}
    - general
- groups: [cluster.x-k8s.io]
  kinds: [Machine, MachineDeployment, MachinePool]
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
# The contract for providers: `ready` says that the resource is provisioned.
- groups: [controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io]
  steps:
    - progressing: {field: /status/failureMessage}
    - ifPresent: [Ready]
    - progressing: {field: /status/ready, values: [false]}
    - general
