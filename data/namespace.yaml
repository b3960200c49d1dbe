apiVersion: v1
kind: Namespace
metadata:
  name: syncpod-example
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: example
  namespace: syncpod-example
automountServiceAccountToken: false
