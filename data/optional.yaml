# Applied only where the service catalog, or the Prometheus operator, is installed.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceBroker
metadata:
  name: example
  namespace: syncpod-example
  annotations:
    syncpod.dev/if-served: "true"
spec:
  url: http://web.syncpod-example.svc
  relistBehavior: Manual
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: web
  namespace: syncpod-example
  annotations:
    syncpod.dev/if-served: "true"
spec:
  groups:
    - name: syncpod-example
      rules:
        - record: syncpod_example:web_replicas_available
          expr: kube_deployment_status_replicas_available{namespace="syncpod-example", deployment="web"}
