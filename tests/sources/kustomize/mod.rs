//! Kustomizations, beside kustomize itself.
