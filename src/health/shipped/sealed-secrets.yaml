# Checked against bitnami-labs/sealed-secrets: pkg/apis/sealedsecrets/v1alpha1/types.go.

- groups: [bitnami.com]
  kinds: [SealedSecret]
  steps:
    - require: [Synced]
