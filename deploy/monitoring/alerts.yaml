# Without the Prometheus Operator, use `spec` as a rule file.
# `namespace` and `job` name an install. Only the sets of a platform have a `set` label.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sync
  labels: {app.kubernetes.io/name: sync}
spec:
  groups:
    - name: sync
      rules:
        - alert: SyncDown
          expr: absent(sync_info or sync_platform_info)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No sync pod is being scraped.
        - alert: SyncInstallDown
          expr: max by (namespace, job) (up) == 0 and on (namespace, job) max_over_time(sync_bundle_valid{set=""}[1d])
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No pod of this install answers.
        # A set that only waits is left out: the set that holds it up has the alert.
        - alert: SyncNotReady
          expr: max by (namespace, job, set) (sync_ready) == 0 unless on (namespace, job, set) sync_set_state{state="waiting"} == 1
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: An object failed to apply or is not ready. sync status says why.
        - alert: SyncPlatformNotReady
          expr: max by (namespace, job) (sync_platform_ready) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: A set of the platform is not ready, or waits for another. sync status says why.
        - alert: SyncSetFailed
          expr: max by (namespace, job, set) (sync_set_state{state="failed"}) == 1 unless on (namespace, job, set) (sync_revision_failed == 1 or sync_bundle_valid == 0)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The set {{ $labels.set }} cannot be loaded or released. sync status says why.
        - alert: SyncRevisionFailed
          expr: max by (namespace, job, set) (sync_revision_failed) == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The release has failed. sync status says why, and sync rollback goes back.
        - alert: SyncRevisionRejected
          expr: max by (namespace, job, set, hash) (sync_revision_rejected) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The set was rolled back, and its bundle is not in use. Ship another, or run sync retry.
        - alert: SyncFailing
          expr: max by (namespace, job, set) (sync_objects{state=~"failed|conflict"}) > 0 or max by (namespace, job, set) (increase(sync_errors_total[15m])) > 3
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Passes keep failing. The status page says why.
        - alert: SyncStalled
          expr: time() - max by (namespace, job, set) (sync_last_executed) > 900 unless on (namespace, job, set) sync_set_state{state=~"waiting|failed|held|leaving"} == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: No pass has ended for 15 minutes.
        - alert: SyncHasNoWriter
          expr: max by (namespace, job, set) (sync_writer) == 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: The set is paused, or no pod can take its Lease.
        - alert: SyncBundleRejected
          expr: min by (namespace, job, set) (sync_bundle_valid) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The bundle is invalid or cannot be pulled. The last good one stays in use.
        - alert: SyncContested
          expr: max by (namespace, job, set) (sync_objects{state="contested"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Another controller keeps changing an object of the set.
        - alert: SyncDeletionHeld
          expr: max by (namespace, job, set) (sync_objects{state="held"} > 0 or sync_set_state{state="held"}) > 0
          for: 24h
          labels: {severity: info}
          annotations:
            summary: A guard holds a deletion. The status page says what releases it.
        - alert: SyncTargetNotReady
          expr: min by (namespace, job, target) (sync_target_ready + sync_target_paused) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The target {{ $labels.target }} is not ready. `sync status` says why.
        - alert: SyncTargetHasProblems
          expr: max by (namespace, job, target) (sync_target_problems) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: The target {{ $labels.target }} holds deletions or has a conflict. See its status.problems.
