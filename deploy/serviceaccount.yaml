# `sync --print-rbac` prints its roles.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sync
  labels: {app.kubernetes.io/name: sync}
