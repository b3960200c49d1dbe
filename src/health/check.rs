//! Chooses the rule that judges an object.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    kinds::judge,
    rule::{Rule, RuleError, RuleSpec, Scope},
};
use crate::object::{Health, HealthCheck, HealthRules, Kind};

/// The check of a bundle that has no rules of its own.
pub fn built_in() -> HealthCheck {
    UserRules::default().into_check()
}

/// The rules under `health:` in `sync.yaml`.
#[derive(Default)]
pub struct UserRules(BTreeMap<Scope, Rule>);

impl UserRules {
    pub fn add(&mut self, spec: &RuleSpec) -> Result<(), RuleError> {
        let scope = spec.scope()?;
        if self.0.contains_key(&scope) {
            return Err(RuleError::Duplicate);
        }
        self.0.insert(scope, Rule::compile(spec)?);
        Ok(())
    }

    pub fn into_check(self) -> HealthCheck {
        let sources = self.0.iter().map(|(scope, rule)| (scope, rule.sources()));
        HealthCheck::new(AllRules {
            identity: format!("{:?}", Vec::from_iter(sources)),
            user: self,
        })
    }

    /// A rule that names the kind wins over one for its whole group.
    fn find(&self, kind: &Kind) -> Option<&Rule> {
        if self.0.is_empty() {
            return None;
        }
        let of_kind = self.0.get(&Scope::Kind(kind.clone()));
        of_kind.or_else(|| self.0.get(&Scope::Group(kind.group().into())))
    }
}

struct AllRules {
    user: UserRules,
    identity: String,
}

impl HealthRules for AllRules {
    fn judge(&self, kind: &Kind, object: &Value) -> Health {
        match self.user.find(kind) {
            Some(rule) => rule.judge(kind, object),
            None => judge(kind.as_str(), object),
        }
    }

    fn has_rule(&self, kind: &Kind) -> bool {
        self.user.find(kind).is_some()
    }

    fn identity(&self) -> &str {
        &self.identity
    }
}
