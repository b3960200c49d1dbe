//! A user's rule, with the fields and the order of Flux's `healthCheckExprs`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    condition::is_outdated,
    expression::{CompileError, Expression},
};
use crate::object::{Health, Kind, NotReady};

/// One entry of `health:`, as it is written.
#[derive(Clone, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a rule with apiVersion and current"
)]
pub struct RuleSpec {
    api_version: String,
    kind: Option<String>,
    in_progress: Option<String>,
    failed: Option<String>,
    current: String,
}

/// The objects that a rule judges.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleScope {
    Kind(Kind),
    Group(String),
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("expected a group and a version; write them as in example.test/v1")]
    ApiVersion,
    #[error("expected the name of one kind; write it as in Database, or leave it out")]
    Kind,
    #[error("an earlier rule has the same group and kind; join the two")]
    Duplicate,
    #[error("{1}")]
    Expression(&'static str, CompileError),
}

impl RuleError {
    /// The field of the rule that is wrong.
    pub fn field(&self) -> &'static str {
        match self {
            Self::ApiVersion | Self::Duplicate => "apiVersion",
            Self::Kind => "kind",
            Self::Expression(field, _) => field,
        }
    }
}

impl RuleSpec {
    /// The same rule in its one spelling: only the group counts, and an empty field is none.
    pub(super) fn canonical(&self) -> Self {
        let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        let group = self.api_version.split_once('/');
        Self {
            api_version: group.map_or("v1".into(), |(group, _)| format!("{group}/v1")),
            kind: given(&self.kind),
            in_progress: given(&self.in_progress),
            failed: given(&self.failed),
            current: self.current.clone(),
        }
    }

    pub fn has_scope_of(&self, other: &Self) -> bool {
        matches!((self.scope(), other.scope()), (Ok(one), Ok(other)) if one == other)
    }

    pub(super) fn scope(&self) -> Result<RuleScope, RuleError> {
        let is_name = |text: &str, signs: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || signs.contains(c);
            !text.is_empty() && text.chars().all(is_allowed)
        };
        let group = match self.api_version.split_once('/') {
            Some((group, version)) if is_name(group, ".-") && is_name(version, "-") => group,
            None if self.api_version == "v1" => "",
            _ => return Err(RuleError::ApiVersion),
        };
        match self.kind.as_deref() {
            None | Some("") => Ok(RuleScope::Group(group.into())),
            Some(kind) if is_name(kind, "-") => Ok(RuleScope::Kind(Kind::new(group, kind))),
            Some(_) => Err(RuleError::Kind),
        }
    }
}

pub struct UserRule {
    in_progress: Option<Expression>,
    failed: Option<Expression>,
    current: Expression,
}

impl UserRule {
    pub fn compile(spec: &RuleSpec) -> Result<Self, RuleError> {
        let compile = |field, source: &str| {
            Expression::compile(source).map_err(|error| RuleError::Expression(field, error))
        };
        let optional = |field, source: &Option<String>| {
            let source = source.as_deref().filter(|source| !source.is_empty());
            source.map(|source| compile(field, source)).transpose()
        };
        Ok(Self {
            in_progress: optional("inProgress", &spec.in_progress)?,
            failed: optional("failed", &spec.failed)?,
            current: compile("current", &spec.current)?,
        })
    }

    /// `current: "true"` is how a user opts out of a controller that leaves its conditions outdated.
    pub fn is_always_true(&self) -> bool {
        self.current.summary() == "true"
    }

    pub fn judge(&self, object: &Value) -> Health {
        if is_outdated(object, &object["status"]) {
            return Health::Progressing(NotReady::OutdatedStatus);
        }
        self.evaluate(object).unwrap_or_else(Health::Progressing)
    }

    fn evaluate(&self, object: &Value) -> Result<Health, NotReady> {
        let because = |field, is_true, expression: &Expression| NotReady::Rule {
            field,
            is_true,
            source_text: expression.summary().into(),
        };
        if let Some(test) = &self.in_progress
            && test.evaluate(object)?
        {
            return Ok(Health::Progressing(because("inProgress", true, test)));
        }
        if let Some(test) = &self.failed
            && test.evaluate(object)?
        {
            return Ok(Health::Failed(because("failed", true, test)));
        }
        Ok(match self.current.evaluate(object)? {
            true => Health::Ready,
            false => Health::Progressing(because("current", false, &self.current)),
        })
    }
}
