# Checked against cloudnative-pg/cloudnative-pg: the CRDs of 1.30, api/v1/cluster_types.go, backup_types.go and
# database_types.go, and pkg/reconciler/hibernation/status.go.

- groups: [postgresql.cnpg.io]
  kinds: [Cluster]
  steps:
    - ready: {condition: cnpg.io/hibernation, is: true}
    # Hibernation starts from the healthy phase.
    - progressing: {condition: cnpg.io/hibernation, is: false, reasons: [DeletingPods, WaitingPodsDeletion]}
    - expect: {field: /status/phase, values: [Cluster in healthy state]}
    - reach: {field: /status/readyInstances, wanted: /spec/instances}
    - progressing: {field: /status/instances, from: /spec/instances}
    - progressing: {field: /status/currentPrimary, from: /status/targetPrimary}
    - ifPresent: [Ready]
- groups: [postgresql.cnpg.io]
  kinds: [Backup]
  steps:
    - failed: {field: /status/phase, values: [failed, invalid backup definition]}
    - expect: {field: /status/phase, values: [completed]}
- groups: [postgresql.cnpg.io]
  kinds: [Database, DatabaseRole, Publication, Subscription]
  steps:
    - expect: {field: /status/applied, values: [true]}
# Releases before 1.30 write no phase.
- groups: [postgresql.cnpg.io]
  kinds: [Pooler]
  steps:
    - progressing: {field: /status/error}
    - progressing: {field: /status/phase, values: [inactive, failed]}
    - reach: {field: /status/instances, wanted: /spec/instances}
- groups: [postgresql.cnpg.io]
  kinds: [ScheduledBackup]
  readyIf: {not: {field: /status/error}}
  steps:
    - progressing: {field: /status/error}
- groups: [postgresql.cnpg.io]
  kinds: [ImageCatalog, ClusterImageCatalog]
  steps: []
