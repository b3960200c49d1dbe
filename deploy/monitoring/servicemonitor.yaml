apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sync
  labels: {app.kubernetes.io/name: sync}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sync}
  endpoints:
    - port: http
