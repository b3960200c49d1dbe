//! Label selectors.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{ParseExpressionError, Selector};
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum SelectorError {
    #[error("{0:?} or one of its values cannot be a label")]
    NotALabel(String),
    #[error(transparent)]
    Expression(#[from] ParseExpressionError),
}

/// Refuses keys and values that no label can have, which as a query would mean something else.
pub fn parse(selector: &LabelSelector) -> Result<Selector, SelectorError> {
    let is_plain = |text: &str, extra: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
    };
    let check = |key: &str, values: &[String]| {
        let are_plain = is_plain(key, "-_./") && values.iter().all(|it| is_plain(it, "-_."));
        match are_plain && !key.is_empty() {
            true => Ok(()),
            false => Err(SelectorError::NotALabel(key.into())),
        }
    };
    for (key, value) in selector.match_labels.iter().flatten() {
        check(key, std::slice::from_ref(value))?;
    }
    for found in selector.match_expressions.iter().flatten() {
        check(&found.key, found.values.as_deref().unwrap_or_default())?;
    }
    Ok(Selector::try_from(selector.clone())?)
}

/// A workload's selector as a list request takes it; `None` if it is malformed or selects everything.
pub fn to_query(selector: &Value) -> Option<String> {
    let selector = parse(&LabelSelector::deserialize(selector).ok()?).ok()?;
    (!selector.selects_all()).then(|| selector.to_string())
}
