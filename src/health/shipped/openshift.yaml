# DeploymentConfig and ClusterVersion were checked against openshift/api: apps/v1/types.go and
# config/v1/types_cluster_version.go. Other kinds were not.

- groups: [apps.openshift.io]
  kinds: [DeploymentConfig]
  steps:
    - failed: {condition: Progressing, is: false, reasons: [ProgressDeadlineExceeded]}
    # A paused one starts no new version, so only the pods that it has can come up.
    - reach: {field: /status/availableReplicas, wanted: /status/replicas}
    - ready: {field: /spec/paused, values: [true]}
    - reach: {field: /status/availableReplicas, wanted: /spec/replicas}
    - ready: {condition: Progressing, is: true, reasons: [NewReplicationControllerAvailable]}
    - progressing: {condition: Progressing, is: true}
    - require: [Progressing]
- groups: [build.openshift.io]
  kinds: [Build]
  steps:
    - failed: {field: /status/phase, values: [Failed, Error, Cancelled]}
    - expect: {field: /status/phase, values: [Complete]}
- groups: [operator.openshift.io, config.openshift.io]
  kinds: [IngressController, ClusterOperator, ClusterVersion]
  steps:
    - progressing: {condition: Degraded, is: true}
    - progressing: {condition: Failing, is: true}
    - require: [Available]
    - ifPresent: [DeploymentReplicasAllAvailable]
    - progressing: {condition: Progressing, is: true}
- groups: [machineconfiguration.openshift.io]
  kinds: [MachineConfigPool]
  steps:
    - progressing: {condition: Degraded, is: true}
    - ready: {field: /spec/paused, values: [true]}
    - require: [Updated]
- groups: [operators.coreos.com]
  kinds: [Subscription]
  steps:
    - progressing: {condition: ResolutionFailed, is: true}
    - progressing: {condition: InstallPlanFailed, is: true}
    - progressing: {field: /status/state, values: [UpgradeFailed]}
    - progressing: {condition: InstallPlanPending, is: true, reasons: [Installing]}
    # An installed operator goes on working while its upgrade waits for approval.
    - ready: {field: /status/installedCSV}
    - progressing: {condition: CatalogSourcesUnhealthy, is: true}
    - expect: {field: /status/state, values: [AtLatestKnown]}
# OLM tries a failed version again.
- groups: [operators.coreos.com]
  kinds: [ClusterServiceVersion]
  steps:
    - expect: {field: /status/phase, values: [Succeeded]}
- groups: [operators.coreos.com]
  kinds: [CatalogSource]
  steps:
    - expect: {field: /status/connectionState/lastObservedState, values: [READY]}
- groups: [build.openshift.io, image.openshift.io, template.openshift.io, machineconfiguration.openshift.io]
  kinds: [BuildConfig, ImageStream, ImageStreamTag, Template, MachineConfig]
  steps: []
- groups:
    - authorization.openshift.io
    - console.openshift.io
    - oauth.openshift.io
    - project.openshift.io
    - quota.openshift.io
    - security.openshift.io
    - user.openshift.io
  steps: []
