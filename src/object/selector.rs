//! Label selectors.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{ParseExpressionError, Selector};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

/// One term of a label selector: `!`, the key, the operator, and one value or several.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^\s*(!?)\s*([\w./-]+)\s*(?:(==|!=|=)\s*([\w.-]*)|\s(in|notin)\s*\(([^)]*)\))?\s*(?:,|$)",
    )
    .expect("it is valid")
});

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

/// Whether a map of labels meets a selector as `kubectl -l` takes it; `None` if that is malformed.
pub fn has_terms(mut selector: &str, map: &Value) -> Option<bool> {
    let mut has_all = true;
    while !selector.trim().is_empty() {
        let term = TERM.captures(selector)?;
        let either = |one, other| term.get(one).or(term.get(other)).map(|it| it.as_str());
        let holds = map[&term[2]].as_str().is_some_and(|value| {
            either(4, 6).is_none_or(|values| values.split(',').any(|it| it.trim() == value))
        });
        has_all &= holds != (&term[1] == "!" || matches!(either(3, 5), Some("!=" | "notin")));
        selector = &selector[term[0].len()..];
    }
    Some(has_all)
}

/// A workload's selector as a list request takes it; `None` if it is malformed or selects everything.
pub fn to_query(selector: &Value) -> Option<String> {
    let selector = parse(&LabelSelector::deserialize(selector).ok()?).ok()?;
    (!selector.selects_all()).then(|| selector.to_string())
}
