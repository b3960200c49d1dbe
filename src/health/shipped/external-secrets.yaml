# Checked against external-secrets/external-secrets: apis/externalsecrets/v1, and in pkg/controllers the
# reconcilers of ExternalSecret, ClusterExternalSecret, PushSecret and the stores, and util/util.go.

- groups: [generators.external-secrets.io]
  steps: []
- groups: [external-secrets.io]
  kinds: [ExternalSecret]
  generation:
    field: /status/syncedResourceVersion
    # These are fetched once, whatever becomes of their spec.
    unless:
      any:
        - {field: /spec/refreshPolicy, values: [CreatedOnce]}
        - all:
            - {field: /spec/refreshInterval, values: ["0", 0s, 0m, 0h, 0m0s, 0h0m, 0h0m0s]}
            - not: {field: /spec/refreshPolicy, values: [OnChange]}
  steps:
    - require: [Ready]
    # With creationPolicy Merge, Ready is true although there is no Secret to merge into.
    - progressing: {condition: Ready, is: true, reasons: [SecretMissing]}
- groups: [external-secrets.io]
  kinds: [PushSecret]
  generation: {field: /status/syncedResourceVersion}
  steps:
    - require: [Ready]
- groups: [external-secrets.io]
  kinds: [SecretStore, ClusterSecretStore]
  steps:
    - require: [Ready]
# Older releases report NotReady or PartiallyReady in place of a false Ready, and leave a true one.
- groups: [external-secrets.io]
  kinds: [ClusterExternalSecret, ClusterPushSecret]
  steps:
    - progressing: {field: /status/failedNamespaces/0}
    - ready: {condition: Ready, is: true}
    - progressing: {condition: NotReady, is: true}
    - progressing: {condition: PartiallyReady, is: true}
    - require: [Ready]
