# ScaledObject and ScaledJob were checked against kedacore/keda:
# apis/keda/v1alpha1/condition_types.go, controllers/keda/scaledjob_controller.go.

# Active is false whenever there is no load, so it does not count.
- groups: [keda.sh]
  kinds: [ScaledObject, ScaledJob]
  steps:
    # A pause does not make Ready false; an error does.
    - progressing: {condition: Ready, is: false}
    - ready: {condition: Paused, is: true}
    - require: [Ready]
    - progressing: {condition: Fallback, is: true}
- groups: [keda.sh]
  kinds: [TriggerAuthentication, ClusterTriggerAuthentication]
  steps: []
