# A node pool's readiness is reported by its Kafka.
- groups: [kafka.strimzi.io]
  kinds: [KafkaNodePool]
  steps: []
- groups: [kafka.strimzi.io]
  kinds: [KafkaRebalance]
  steps:
    - ready: {condition: ProposalReady, is: true}
    - progressing: {condition: NotReady, is: true}
    - require: [Ready]
- groups: [kafka.strimzi.io]
  steps:
    - progressing: {condition: NotReady, is: true}
    - progressing: {condition: ReconciliationPaused, is: true}
    - require: [Ready]
