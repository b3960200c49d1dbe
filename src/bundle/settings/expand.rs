//! The tools whose objects can become sets.

use serde::Deserialize;

use crate::object::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum Expand {
    #[display("Flux")]
    Flux,
    #[display("Argo CD")]
    Argocd,
}

impl Expand {
    pub const ALL: [Self; 2] = [Self::Flux, Self::Argocd];

    /// As `--expand` names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Flux => "flux",
            Self::Argocd => "argocd",
        }
    }

    pub fn has_kind_of(self, key: &Key) -> bool {
        key.kind_str().ends_with(self.domain())
    }

    /// What the names of its API groups end in.
    pub fn domain(self) -> &'static str {
        match self {
            Self::Flux => "fluxcd.io",
            Self::Argocd => "argoproj.io",
        }
    }
}
