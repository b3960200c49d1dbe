//! Label selectors.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

/// A workload's selector as a list request takes it; `None` if it is malformed or selects everything.
pub fn to_query(selector: &Value) -> Option<String> {
    let selector = Selector::try_from(LabelSelector::deserialize(selector).ok()?).ok()?;
    (!selector.selects_all()).then(|| selector.to_string())
}
