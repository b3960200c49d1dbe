//! `sync rollout` and `sync status --fleet`, through kubeconfig contexts.
