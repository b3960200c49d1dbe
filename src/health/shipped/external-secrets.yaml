# The Ready condition of ExternalSecret, ClusterExternalSecret and the stores was checked against
# external-secrets/external-secrets: apis/externalsecrets/v1/externalsecret_types.go and
# clusterexternalsecret_types.go, pkg/controllers/secretstore/common.go.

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
- groups: [external-secrets.io]
  kinds: [PushSecret]
  generation: {field: /status/syncedResourceVersion}
  steps:
    - require: [Ready]
- groups: [external-secrets.io]
  kinds: [SecretStore, ClusterSecretStore]
  steps:
    - require: [Ready]
# Older releases report NotReady or PartiallyReady in place of a false Ready.
- groups: [external-secrets.io]
  kinds: [ClusterExternalSecret, ClusterPushSecret]
  steps:
    - ready: {condition: Ready, is: true}
    - progressing: {condition: NotReady, is: true}
    - progressing: {condition: PartiallyReady, is: true}
    - require: [Ready]
