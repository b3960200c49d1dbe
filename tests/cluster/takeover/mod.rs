//! Taking objects over from Flux and Argo CD, and what a set keeps of a Kustomization's settings.

mod fixtures;
mod from_flux;
mod refusal;
mod set_settings;
