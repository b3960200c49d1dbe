# The only objects outside the Namespace. Neither has any effect until something names it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notes.example.syncpod.dev
spec:
  group: example.syncpod.dev
  scope: Namespaced
  names: {kind: Note, plural: notes, singular: note}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            text: {type: string}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: syncpod-example
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
