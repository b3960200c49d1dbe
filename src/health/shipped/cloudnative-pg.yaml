- groups: [postgresql.cnpg.io]
  kinds: [Cluster]
  steps:
    - ready: {condition: cnpg.io/hibernation, is: true}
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
