# An in-memory cache, which only the web pods may reach.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
  namespace: syncpod-example
spec:
  serviceName: cache
  replicas: 1
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      serviceAccountName: example
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cache
          image: redis:7.2-alpine
          command: [redis-server, --save, "", --maxmemory, $(MAX_MEMORY)]
          env:
            - name: MAX_MEMORY
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: cache
  namespace: syncpod-example
spec:
  clusterIP: None
  selector: {app: cache}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cache
  namespace: syncpod-example
  annotations:
    # No pod starts unless this is in place. Its Namespace is created ahead of it.
    syncpod.dev/wave: "-1"
spec:
  podSelector:
    matchLabels: {app: cache}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: web}
