# Applied in the same pass as its CustomResourceDefinition.
apiVersion: example.syncpod.dev/v1
kind: Note
metadata:
  name: welcome
  namespace: syncpod-example
text: Edit or delete this, and sync puts it back.
