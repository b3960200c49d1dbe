//! Kustomizations, beside the real `kustomize` and `sops`.

mod charts;
mod child;
mod corpus;
mod encrypted;
mod features;
mod paths;
mod project;
mod remote;
