# Checked against tektoncd/pipeline: "Monitoring execution status" in docs/pipelineruns.md.

# Succeeded is Unknown while a run lasts. It turns false only at the end, after any retries.
- groups: [tekton.dev]
  kinds: [PipelineRun, TaskRun, CustomRun]
  steps:
    - failed: {condition: Succeeded, is: false}
    - require: [Succeeded]
- groups: [tekton.dev]
  kinds: [Pipeline, Task, StepAction]
  steps: []
