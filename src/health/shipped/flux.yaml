# Checked against apis/meta/conditions.go of fluxcd/pkg, which all controllers share,
# api/v1beta3/{alert,provider}_types.go of fluxcd/notification-controller, and docs/spec/v1/helmrepositories.md of
# fluxcd/source-controller.

- groups: [notification.toolkit.fluxcd.io]
  kinds: [Alert, Provider]
  steps: []
# A HelmRepository of type oci is only an address.
- groups: [source.toolkit.fluxcd.io]
  kinds: [HelmRepository]
  readyIf: {field: /spec/type, values: [oci]}
  steps: &reconciled
    - failed: {condition: Stalled, is: true}
    - require: [Ready]
    - progressing: {condition: Reconciling, is: true}
- groups: [toolkit.fluxcd.io]
  steps: *reconciled
