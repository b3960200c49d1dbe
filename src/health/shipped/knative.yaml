# Revision was checked against pkg/apis/serving/v1/revision_lifecycle.go of knative/serving, and EventType
# against pkg/apis/eventing/v1beta3/eventtype_lifecycle.go of knative/eventing. Other kinds were not.

# Ready sums up every condition that matters. Even when false it may recover.
- groups:
    - eventing.knative.dev
    - flows.knative.dev
    - messaging.knative.dev
    - operator.knative.dev
    - serving.knative.dev
    - sinks.knative.dev
    - sources.knative.dev
  steps:
    - require: [Ready]
