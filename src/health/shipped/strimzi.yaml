# Checked against strimzi/strimzi-kafka-operator (KafkaRebalanceState, ReplicasChangeState, its annotations, and
# proc-converting-managed-topics.adoc), and 078-auto-rebalancing-cluster-scaling.md of strimzi/proposals, which has
# an earlier name for the annotation of a template.

# A node pool's readiness is reported by its Kafka.
- groups: [kafka.strimzi.io]
  kinds: [KafkaNodePool]
  steps: []
# The operator ignores a rebalance that is only a template.
- groups: [kafka.strimzi.io]
  kinds: [KafkaRebalance]
  readyIf: {field: /metadata/annotations/strimzi.io~1rebalance-template, values: ["true"]}
  steps:
    # A proposal waits for someone's approval, unless it approves itself.
    - ready:
        all:
          - {condition: ProposalReady, is: true}
          - not: {field: /metadata/annotations/strimzi.io~1rebalance-auto-approval, values: ["true"]}
    - progressing: {condition: NotReady, is: true}
    - require: [Ready]
- groups: [kafka.strimzi.io]
  steps:
    - progressing: {condition: NotReady, is: true}
    - progressing: {condition: ReconciliationPaused, is: true}
    - ready: {condition: Unmanaged, is: true}
    - require: [Ready]
    # Ready stays true while a topic's replicas are moved, and in older releases beside a failed connector.
    - progressing: {field: /status/replicasChange/state}
    - progressing: {field: /status/connectorStatus/connector/state, values: [FAILED]}
    - ready: {not: {field: /status/connectorStatus/tasks/0}}
    - each:
        list: /status/connectorStatus/tasks
        steps:
          - progressing: {field: ./state, values: [FAILED]}
