image: ""
recorder: ""
version: 1

# Neither this order, nor that of the names, kinds or weights as text, is the order in which they run.
hooks:
  - {name: announce, kind: Job, events: "pre-install,pre-delete", weight: "10"}
  - {name: migrate, kind: Job, events: "pre-install,pre-upgrade", weight: "2", policy: hook-succeeded}
  - {name: backup, kind: Pod, events: "pre-upgrade,pre-delete", weight: "2"}
  - {name: verify, kind: Pod, events: "pre-install,pre-upgrade", weight: "-5"}
  - {name: smoke, kind: Job, events: "post-install,post-upgrade", weight: "1"}
  - {name: warm, kind: Pod, events: "post-install,post-upgrade", policy: "before-hook-creation,hook-succeeded"}
  - {name: clean, kind: Job, events: post-delete, weight: "-1", policy: hook-succeeded}
  - {name: sweep, kind: Pod, events: post-delete, weight: "-2"}
  - {name: restore, kind: Job, events: pre-rollback, weight: "1"}
  - {name: recheck, kind: Job, events: post-rollback, weight: "1"}
  - {name: probe, kind: Pod, events: test, weight: "1"}
