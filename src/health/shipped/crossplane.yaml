# Checked against crossplane/crossplane (apis/pkg/v1/conditions.go, apis/apiextensions/v1/conditions.go, and the
# package manager's reconciler) and crossplane/upjet (pkg/resource/conditions.go).

- groups: [pkg.crossplane.io]
  kinds: [Provider, Configuration, Function]
  steps:
    - require: [Installed, Healthy]
    # Until the new package is unpacked, the conditions are those of the old one.
    - progressing: {field: /status/currentIdentifier, from: /spec/package}
- groups: [pkg.crossplane.io]
  kinds: [ProviderRevision, ConfigurationRevision, FunctionRevision]
  steps: [general]
- groups: [apiextensions.crossplane.io]
  kinds: [CompositeResourceDefinition]
  steps:
    - require: [Established]
    - ifPresent: [Offered]
    # One that names a claim waits for Offered, which says that the claim's CRD is there.
    - ready: {condition: Offered, is: true}
    - progressing: {field: /spec/claimNames}
- groups: [crossplane.io, upbound.io]
  kinds:
    - ClusterProviderConfig
    - Composition
    - CompositionRevision
    - ControllerConfig
    - DeploymentRuntimeConfig
    - EnvironmentConfig
    - ImageConfig
    - Lock
    - ProviderConfig
    - ProviderConfigUsage
    - StoreConfig
  steps: []
# Managed resources. Synced alone says only that the provider's last call went through.
- groups:
    - aws.crossplane.io
    - azure.crossplane.io
    - gcp.crossplane.io
    - helm.crossplane.io
    - kubernetes.crossplane.io
    - m.crossplane.io
    - sql.crossplane.io
    - aws.upbound.io
    - azure.upbound.io
    - azuread.upbound.io
    - gcp.upbound.io
    - m.upbound.io
    - tf.upbound.io
  steps:
    - ifPresent: [Synced, LastAsyncOperation, AsyncOperation]
    - require: [Ready]
