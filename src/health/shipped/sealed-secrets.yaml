- groups: [bitnami.com]
  kinds: [SealedSecret]
  steps:
    - require: [Synced]
