apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sync
  labels: {app.kubernetes.io/name: sync}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/part-of: syncpod}
  endpoints:
    - port: http
