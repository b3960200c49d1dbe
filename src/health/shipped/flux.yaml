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
