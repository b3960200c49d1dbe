# Active is false whenever there is no load, so it does not count.
- groups: [keda.sh]
  kinds: [ScaledObject, ScaledJob]
  steps:
    - ready: {condition: Paused, is: true}
    - require: [Ready]
    - progressing: {condition: Fallback, is: true}
- groups: [keda.sh]
  kinds: [TriggerAuthentication, ClusterTriggerAuthentication]
  steps: []
