# Reconciled and Available were checked against pkg/apis/monitoring/v1/types.go of
# prometheus-operator/prometheus-operator. The rest was not.

- groups: [monitoring.coreos.com]
  kinds: [Prometheus, PrometheusAgent, Alertmanager, ThanosRuler]
  readyIf: {field: /spec/paused, values: [true]}
  steps:
    - require: [Reconciled, Available]
    - reach: {field: /status/updatedReplicas, wanted: /status/replicas}
- groups: [monitoring.coreos.com]
  kinds: [AlertmanagerConfig, PodMonitor, Probe, PrometheusRule, ScrapeConfig, ServiceMonitor]
  steps: []
