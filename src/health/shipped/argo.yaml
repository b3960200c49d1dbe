# Checked against argoproj/argo-rollouts (utils/rollout/rolloututil.go, rollout/bluegreen.go,
# pkg/apis/rollouts/v1alpha1/analysis_types.go), the WorkflowPhase of argoproj/argo-workflows, the CRDs and the
# OperationPhase of argoproj/argo-cd, and api/v1alpha1 of argoproj-labs/gitops-promoter.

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
# Health is that of what is live, which may be an old version or nothing at all.
- groups: [argoproj.io]
  kinds: [Application]
  steps:
    - progressing: {field: /status/operationState/phase, values: [Running, Terminating]}
    - progressing: {field: /status/sync/status, values: [Unknown]}
    # Without an automated sync, it stays out of sync until someone acts.
    - progressing:
        all:
          - {field: /status/sync/status, values: [OutOfSync]}
          - {field: /spec/syncPolicy/automated}
          - not: {field: /spec/syncPolicy/automated/enabled, values: [false]}
    - expect: {field: /status/health/status, values: [Healthy]}
- groups: [argoproj.io]
  kinds: [AnalysisTemplate, ClusterAnalysisTemplate, AppProject, WorkflowTemplate, ClusterWorkflowTemplate]
  steps: []
# It has no status before its first run.
- groups: [argoproj.io]
  kinds: [CronWorkflow]
  readyIf: {not: {field: /status/conditions/0}}
  steps: [general]

# GitOps Promoter's Ready says only that its last reconciliation went through. A promotion or a check
# that is pending is its everyday state, and may last for days, so it is not waited for.
- groups: [promoter.argoproj.io]
  kinds: [ChangeTransferPolicy]
  steps:
    - require: [Ready]
    - needs: [/status/active/dry/sha, /status/proposed/dry/sha]
- groups: [promoter.argoproj.io]
  kinds: [PromotionStrategy]
  steps:
    - require: [Ready]
    - each:
        list: /status/environments
        steps:
          - needs: [./active/dry/sha, ./proposed/dry/sha]
- groups: [promoter.argoproj.io]
  kinds: [ArgoCDCommitStatus]
  steps:
    - require: [Ready]
    - needs: [/status/applicationsSelected/0]
- groups: [promoter.argoproj.io]
  kinds: [GitCommitStatus, TimedCommitStatus, WebRequestCommitStatus]
  steps:
    - require: [Ready]
    - ready: {not: {field: /status/environments/0}}
    - each:
        list: /status/environments
        steps:
          - progressing: {field: ./phase, values: [failure]}
