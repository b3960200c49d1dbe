//! The words and the help for flags whose value is one of the engine's enums.

use clap::{ValueEnum, builder::PossibleValue};

use crate::{bundle::Expand, plan::PruneGuard, release::AutoRollback};

impl ValueEnum for PruneGuard {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Empty => {
                "The bundle has no objects, or a pipe or file among the inputs brought nothing"
            }
            Self::Many => "Over 200 objects would go, or over five and over half of the set",
            Self::Data => "Volumes, or objects and fields of others, would go too",
            Self::Failed => "Other objects failed to apply",
        }))
    }
}

impl ValueEnum for AutoRollback {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::UnlessMigrated, Self::Force]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::UnlessMigrated => {
                PossibleValue::new("true").help("Unless an upgrade hook or a new Job has succeeded")
            }
            Self::Force => PossibleValue::new("force").help("Even then"),
        })
    }
}

impl ValueEnum for Expand {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Flux => "Kustomizations and HelmReleases",
            Self::Argocd => "Applications and ApplicationSets",
        }))
    }
}
