# Rollout's phases and counts, and AnalysisRun, were checked against argoproj/argo-rollouts:
# utils/rollout/rolloututil.go, rollout/bluegreen.go, pkg/apis/rollouts/v1alpha1/analysis_types.go.

- groups: [argoproj.io]
  kinds: [Rollout]
  steps:
    # With workloadRef, the template is in another object, which has a generation of its own.
    - progressing:
        field: /status/workloadObservedGeneration
        from: /metadata/annotations/rollout.argoproj.io~1workload-generation
    - failed: {condition: Progressing, is: false, reasons: [ProgressDeadlineExceeded, RolloutAborted]}
    # A spec is also invalid while a Service or template that it names is missing.
    - progressing: {condition: InvalidSpec, is: true}
    - progressing: {field: /status/phase, values: [Degraded, Progressing]}
    - ready: {field: /status/phase, values: [Healthy]}
    # Paused hides whether pods are available. Unlike replicas, HPAReplicas leaves out a blue-green preview.
    - reach: {field: /status/availableReplicas, wanted: /status/HPAReplicas}
    - ready: {field: /spec/paused, values: [true]}
    - progressing: {field: /status/phase}
    # Controllers before 1.0 write no phase.
    - reach: {field: /status/updatedReplicas, wanted: /spec/replicas}
    - reach: {field: /status/availableReplicas, wanted: /spec/replicas}
    - reach: {field: /status/updatedReplicas, wanted: /status/replicas}
    - require: [Available]
- groups: [argoproj.io]
  kinds: [AnalysisRun, Experiment]
  steps:
    - failed: {field: /status/phase, values: [Failed, Error, Inconclusive]}
    - expect: {field: /status/phase, values: [Successful]}
# Running is not the end of an Argo Workflow.
- groups: [argoproj.io]
  kinds: [Workflow]
  steps:
    - failed: {field: /status/phase, values: [Failed, Error]}
    - expect: {field: /status/phase, values: [Succeeded]}
- groups: [argoproj.io]
  kinds: [AnalysisTemplate, ClusterAnalysisTemplate, AppProject]
  steps: []
