# Cluster's phase, counts and hibernation, Backup and Database were checked against cloudnative-pg/cloudnative-pg:
# api/v1/cluster_types.go, backup_types.go and database_types.go, pkg/reconciler/hibernation/status.go.

- groups: [postgresql.cnpg.io]
  kinds: [Cluster]
  steps:
    - ready: {condition: cnpg.io/hibernation, is: true}
    # Hibernation starts from the healthy phase.
    - progressing: {condition: cnpg.io/hibernation, is: false, reasons: [DeletingPods, WaitingPodsDeletion]}
    - expect: {field: /status/phase, values: [Cluster in healthy state]}
    - reach: {field: /status/readyInstances, wanted: /spec/instances}
    - ifPresent: [Ready]
- groups: [postgresql.cnpg.io]
  kinds: [Backup]
  steps:
    - failed: {field: /status/phase, values: [failed]}
    - expect: {field: /status/phase, values: [completed]}
- groups: [postgresql.cnpg.io]
  kinds: [Database, Publication, Subscription]
  steps:
    - expect: {field: /status/applied, values: [true]}
- groups: [postgresql.cnpg.io]
  kinds: [ScheduledBackup, ImageCatalog, ClusterImageCatalog]
  steps: []
