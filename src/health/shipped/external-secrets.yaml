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
