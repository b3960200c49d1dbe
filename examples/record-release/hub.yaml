# What users write on the recorded hub. `sync bind` adds the target acme.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {members: all}
---
apiVersion: v1
kind: Namespace
metadata:
  name: tenant
  labels: {provider: acme}
---
apiVersion: syncpod.dev/v1alpha1
kind: SyncTarget
metadata: {name: east}
spec:
  kubeconfigSecretRef: {name: east-kubeconfig}
  namespaceSelector: {matchLabels: {members: all}}
  resources:
    - {resource: configmaps}
    - {resource: deployments.apps, collectStatus: true}
    - {resource: persistentvolumeclaims}
    - {resource: services}
  upsync:
    - {resource: secrets, selector: {matchLabels: {export: "true"}}}
---
apiVersion: syncpod.dev/v1alpha1
kind: SyncTarget
metadata: {name: west}
spec:
  namespaceMapping: Same
  namespaceSelector: {matchLabels: {members: all}}
  resources:
    - {resource: configmaps}
    - {resource: deployments.apps, collectStatus: true}
  upsync:
    - {resource: secrets, selector: {matchLabels: {export: "true"}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data: {key: "1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  annotations:
    patch.syncpod.dev/east: '[{"op": "replace", "path": "/replicas", "value": 2}]'
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: registry.example.test/web:1
          envFrom:
            - configMapRef: {name: settings}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  selector: {app: web}
  ports:
    - {port: 80}
---
# The recorder deletes this claim, and the data guard holds its copy.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: uploads, namespace: shop}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
