# Checked against the lifecycles of Revision in knative/serving, EventType in knative/eventing and KnativeServing in
# knative/operator. All kinds take their conditions from one library.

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
