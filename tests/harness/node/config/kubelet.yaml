apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock

# Only the tests can reach the kubelet's port.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}

# The kubelet neither changes the machine nor reacts to its state.
protectKernelDefaults: true
oomScoreAdj: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
failSwapOn: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
volumePluginDir: /run/kubelet/volume-plugins

# Nothing answers at this address unless a test gives it to a Service. Without it each pod gets a warning Event.
clusterDNS: [198.19.0.10]
clusterDomain: cluster.local
resolvConf: ""

# How soon a changed ConfigMap or Secret shows in its volume.
syncFrequency: 2s
