//! The name, the Namespace and the values with which a chart is rendered.

use serde_json::Value;

use super::options::ChartOptions;
use crate::{bundle::Problems, object::is_dns_label};

pub struct ReleaseSettings {
    pub name: String,
    pub namespace: String,
    pub values: Value,
    pub options: ChartOptions,
    /// The part of `values` that was given as with `--set`. Its integers reach the chart as integers, and all other
    /// numbers as floats.
    pub(super) typed: Value,
}

impl ReleaseSettings {
    pub fn new(name: &str, namespace: &str, values: Value, typed: Value) -> Result<Self, Problems> {
        for (what, text) in [("the set's name", name), ("the Namespace", namespace)] {
            if !is_dns_label(text) {
                let advice =
                    "it is not valid; use up to 63 lower-case letters, digits and inner hyphens";
                return Err(Problems::one(what, advice));
            }
        }
        Ok(Self {
            typed,
            name: name.into(),
            namespace: namespace.into(),
            values,
            options: ChartOptions::default(),
        })
    }

    /// The Namespace of the Secrets in which Helm keeps this release.
    pub fn storage_namespace(&self) -> &str {
        self.options
            .storage_namespace
            .as_deref()
            .unwrap_or(&self.namespace)
    }

    pub fn with_options(self, options: ChartOptions) -> Self {
        Self { options, ..self }
    }
}
