- groups: [apps.openshift.io]
  kinds: [DeploymentConfig]
  steps:
    - ready: {field: /spec/paused, values: [true]}
    - failed: {condition: Progressing, is: false, reasons: [ProgressDeadlineExceeded]}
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
