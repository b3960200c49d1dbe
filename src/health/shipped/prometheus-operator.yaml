# Checked against prometheus-operator/prometheus-operator: its CRDs, and pkg/apis/monitoring/v1/types.go.

- groups: [monitoring.coreos.com]
  kinds: [Prometheus, PrometheusAgent, Alertmanager, ThanosRuler]
  readyIf: {field: /spec/paused, values: [true]}
  steps:
    - require: [Reconciled, Available]
    - reach: {field: /status/updatedReplicas, wanted: /status/replicas}
# These get a status only from an operator that has the feature turned on, and only while something selects them.
- groups: [monitoring.coreos.com]
  kinds: [AlertmanagerConfig, PodMonitor, Probe, PrometheusRule, ScrapeConfig, ServiceMonitor]
  readyIf: {not: {field: /status/bindings/0}}
  steps:
    - each:
        list: /status/bindings
        steps:
          - progressing: {condition: Accepted, is: false}
