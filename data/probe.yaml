# Fetches the page from every node, and logs when it cannot.
apiVersion: v1
kind: ConfigMap
metadata:
  name: probe
  namespace: syncpod-example
data:
  TARGET: http://web
  PERIOD: "60"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: probe
  namespace: syncpod-example
spec:
  selector:
    matchLabels: {app: probe}
  template:
    metadata:
      labels: {app: probe}
    spec:
      serviceAccountName: example
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: probe
          image: busybox:1.37
          command: [sh, -c, 'while sleep "$PERIOD"; do wget -q -T 5 -O /dev/null "$TARGET"; done']
          envFrom:
            - configMapRef: {name: probe}
          resources:
            requests: {cpu: 1m, memory: 4Mi}
            limits: {memory: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
