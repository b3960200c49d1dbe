apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  DATABASE_HOST: db
