# Checked against cert-manager/cert-manager (pkg/apis/certmanager/v1/types_certificate.go and
# types_certificaterequest.go, pkg/apis/acme/v1/types_order.go) and the Bundle of cert-manager/trust-manager.

- groups: [cert-manager.io]
  kinds: [Certificate, Issuer, ClusterIssuer]
  steps:
    - require: [Ready]
# A request is never tried again.
- groups: [cert-manager.io]
  kinds: [CertificateRequest]
  steps:
    - failed: {condition: Ready, is: false, reasons: [Failed, Denied]}
    - failed: {condition: Denied, is: true}
    - failed: {condition: InvalidRequest, is: true}
    - require: [Ready]
- groups: [acme.cert-manager.io]
  kinds: [Order, Challenge]
  steps:
    - failed: {field: /status/state, values: [invalid, expired, errored]}
    - expect: {field: /status/state, values: [valid]}
- groups: [trust.cert-manager.io]
  kinds: [Bundle]
  steps:
    - require: [Synced]
