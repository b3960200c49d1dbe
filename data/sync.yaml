# The set's name, and the Namespace that holds its record.
name: syncpod-example
namespace: syncpod-example

# Override these with --values FILE or --set NAME=VALUE.
values:
  domain: apps.example.test
  greeting: Hello from sync
  replicas: 2
  cache:
    size: 64mb

translations:
  ConfigMap/syncpod-example/web:
    - path: $.data['index.html']
      template: |
        <!doctype html><title>sync</title><h1>{{ greeting | escape }}</h1>
  Deployment.apps/syncpod-example/web:
    - path: $.spec.replicas
      value: replicas
  Route.route.openshift.io/syncpod-example/web:
    - path: $.spec.host
      template: "example.{{ domain }}"
  Secret/syncpod-example/web:
    - path: $.stringData['settings.yaml']
      nestedPath: $.site.url
      template: "https://example.{{ domain }}"
  StatefulSet.apps/syncpod-example/cache:
    - path: $.spec.template.spec.containers[0].env[?@.name == 'MAX_MEMORY'].value
      template: "{{ cache.size }}"
