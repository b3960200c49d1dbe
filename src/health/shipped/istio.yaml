# Checked against istio/api: meta/v1alpha1/status.proto.

# These CRDs declare a status, which Istio by default leaves empty.
- groups: [networking.istio.io, security.istio.io, telemetry.istio.io, extensions.istio.io]
  steps: []
