# Checked against kubernetes-sigs/gateway-api: the conditions of gateways, routes and policies in apis/v1.

- groups: [gateway.networking.k8s.io]
  kinds: [GatewayClass]
  steps:
    - require: [Accepted]
- groups: [gateway.networking.k8s.io]
  kinds: [Gateway, ListenerSet]
  steps:
    - require: [Accepted, Programmed]
    - ifPresent: [ResolvedRefs]
    - each:
        list: /status/listeners
        steps:
          - progressing: {condition: Conflicted, is: true}
          - ifPresent: [Accepted, ResolvedRefs, Programmed]
- groups: [gateway.networking.k8s.io]
  kinds: [HTTPRoute, GRPCRoute, TLSRoute, TCPRoute, UDPRoute]
  steps:
    - each:
        list: /status/parents
        oneFor: /spec/parentRefs
        steps:
          - require: [Accepted]
          - ifPresent: [ResolvedRefs, Programmed]
          - progressing: {condition: PartiallyInvalid, is: true}
- groups: [gateway.networking.k8s.io]
  kinds: [BackendTLSPolicy]
  steps:
    - each:
        list: /status/ancestors
        steps:
          - require: [Accepted]
          - ifPresent: [ResolvedRefs]
- groups: [gateway.networking.k8s.io]
  kinds: [ReferenceGrant]
  steps: []
