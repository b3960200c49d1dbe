# Checked against openshift/api (apps, build, config and image), the conditions that cluster-version-operator and
# cluster-ingress-operator write, and pkg/operators/v1alpha1 of operator-framework/api.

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
    # An update that is not accepted never begins, and the old version stays available.
    - ifPresent: [DeploymentReplicasAllAvailable, ReleaseAccepted]
    - progressing: {condition: Invalid, is: true}
    - progressing: {condition: DeploymentRollingOut, is: true}
    - progressing: {condition: Progressing, is: true}
- groups: [machineconfiguration.openshift.io]
  kinds: [MachineConfigPool]
  steps:
    - progressing: {condition: Degraded, is: true}
    - ready: {field: /spec/paused, values: [true]}
    - require: [Updated]
    - progressing: {condition: Updating, is: true}
    - reach: {field: /status/updatedMachineCount, wanted: /status/machineCount}
- groups: [operators.coreos.com]
  kinds: [Subscription]
  steps:
    - progressing: {condition: ResolutionFailed, is: true}
    - progressing: {condition: InstallPlanFailed, is: true}
    - progressing: {condition: BundleUnpackFailed, is: true}
    - progressing: {field: /status/state, values: [UpgradeFailed]}
    - progressing: {condition: InstallPlanPending, is: true, reasons: [Installing]}
    # An installed operator goes on working while its upgrade waits for someone's approval.
    - ready:
        all:
          - {field: /status/installedCSV}
          - {field: /spec/installPlanApproval, values: [Manual]}
    - progressing:
        all:
          - {condition: CatalogSourcesUnhealthy, is: true}
          - not: {field: /status/installedCSV}
    - expect: {field: /status/state, values: [AtLatestKnown]}
    - progressing: {condition: InstallPlanPending, is: true}
    - progressing: {condition: BundleUnpacking, is: true}
    - needs: [/status/installedCSV]
    - progressing: {field: /status/installedCSV, from: /status/currentCSV}
# OLM tries a failed version again.
- groups: [operators.coreos.com]
  kinds: [ClusterServiceVersion]
  steps:
    - expect: {field: /status/phase, values: [Succeeded]}
- groups: [operators.coreos.com]
  kinds: [CatalogSource]
  steps:
    - expect: {field: /status/connectionState/lastObservedState, values: [READY]}
- groups: [image.openshift.io]
  kinds: [ImageStream]
  readyIf: {not: {field: /status/tags/0}}
  steps:
    - each:
        list: /status/tags
        steps:
          - progressing: {condition: ImportSuccess, is: false}
- groups: [build.openshift.io, image.openshift.io, template.openshift.io, machineconfiguration.openshift.io]
  kinds: [BuildConfig, ImageStreamTag, Template, MachineConfig]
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
