# The Ready condition of ExternalSecret, ClusterExternalSecret and the stores was checked against
# external-secrets/external-secrets: apis/externalsecrets/v1/externalsecret_types.go and
# clusterexternalsecret_types.go, pkg/controllers/secretstore/common.go.

- groups: [generators.external-secrets.io]
  steps: []
- groups: [external-secrets.io]
  kinds: [ExternalSecret, PushSecret, SecretStore, ClusterSecretStore]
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
