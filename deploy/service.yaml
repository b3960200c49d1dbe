apiVersion: v1
kind: Service
metadata:
  name: sync
  labels: {app.kubernetes.io/name: sync, app.kubernetes.io/part-of: syncpod}
spec:
  # The status page and the metrics matter most while the set is not ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: sync}
  ports:
    - {name: http, port: 8080, targetPort: http}
