# A web page. Its pods restart when the ConfigMap or the Secret changes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  namespace: syncpod-example
data:
  index.html: "*** GENERATED ***"
---
apiVersion: v1
kind: Secret
metadata:
  name: web
  namespace: syncpod-example
stringData:
  settings.yaml: |
    site:
      url: "*** GENERATED ***"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: syncpod-example
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: example
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: web
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; httpd -f -p 8080 -h /www & wait"]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: page, mountPath: /www}
            - {name: settings, mountPath: /etc/web}
      volumes:
        - name: page
          configMap: {name: web}
        - name: settings
          secret: {secretName: web}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: syncpod-example
  labels: {app: web}
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: web
  namespace: syncpod-example
  annotations:
    syncpod.dev/if-served: "true"
    syncpod.dev/readiness-path: /index.html
spec:
  to: {kind: Service, name: web}
  port: {targetPort: http}
  tls: {termination: edge}
