# KafkaRebalance was checked against
# api/src/main/java/io/strimzi/api/kafka/model/rebalance/KafkaRebalanceState.java of
# strimzi/strimzi-kafka-operator, and its templates against 078-auto-rebalancing-cluster-scaling.md of
# strimzi/proposals, which has an earlier name for the annotation. Other kinds were not.

# A node pool's readiness is reported by its Kafka.
- groups: [kafka.strimzi.io]
  kinds: [KafkaNodePool]
  steps: []
# The operator ignores a rebalance that is only a template.
- groups: [kafka.strimzi.io]
  kinds: [KafkaRebalance]
  readyIf: {field: /metadata/annotations/strimzi.io~1rebalance-template, values: ["true"]}
  steps:
    - ready: {condition: ProposalReady, is: true}
    - progressing: {condition: NotReady, is: true}
    - require: [Ready]
- groups: [kafka.strimzi.io]
  steps:
    - progressing: {condition: NotReady, is: true}
    - progressing: {condition: ReconciliationPaused, is: true}
    - require: [Ready]
