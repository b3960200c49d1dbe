//! Chooses the rule that judges an object.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    RuleSpec, general, kinds,
    observed::unless_outdated,
    rule::{RuleError, RuleScope, UserRule},
    shipped,
    undated::undated_status,
};
use crate::object::{
    Health, HealthCheck, HealthRules, Kind, NotReady, UndatedStatus, json::is_terminating,
};

/// The check of a bundle that has no rules of its own.
pub fn built_in() -> HealthCheck {
    UserRules::default().into_check()
}

/// Judges an object as [`built_in`] does.
pub fn judge(kind: &str, object: &Value) -> Health {
    judge_with(None, &kind.into(), object)
}

fn judge_with(user_rule: Option<&UserRule>, kind: &Kind, object: &Value) -> Health {
    // A Job's outcome still counts while its TTL removes it.
    if is_terminating(object) && kind.as_str() != "Job.batch" {
        Health::Progressing(NotReady::Terminating)
    } else if let Some(rule) = user_rule {
        match rule.is_always_true() {
            true => rule.judge(object),
            false => unless_outdated(kind, object, rule.judge(object)),
        }
    } else if let Some(rule) = kinds::rule_for(kind) {
        rule(object)
    } else if !kinds::has_status(kind) {
        Health::Ready
    } else if let Some(rule) = shipped::rule_for(kind) {
        unless_outdated(kind, object, rule.judge(object))
    } else {
        unless_outdated(kind, object, general::judge(object))
    }
}

/// The rules under `health:` in `sync.yaml`.
#[derive(Default)]
pub struct UserRules {
    rules: BTreeMap<RuleScope, (RuleSpec, UserRule)>,
    /// Filled in by [`Self::into_check`].
    specs: Value,
}

impl UserRules {
    pub fn add(&mut self, spec: &RuleSpec) -> Result<(), RuleError> {
        let scope = spec.scope()?;
        if self.rules.contains_key(&scope) {
            return Err(RuleError::Duplicate);
        }
        let rule = UserRule::compile(spec)?;
        self.rules.insert(scope, (spec.canonical(), rule));
        Ok(())
    }

    pub fn into_check(mut self) -> HealthCheck {
        self.specs = serde_json::json!(Vec::from_iter(self.rules.values().map(|(spec, _)| spec)));
        HealthCheck::new(self)
    }

    /// A rule that names the kind wins over one for its whole group.
    fn find(&self, kind: &Kind) -> Option<&UserRule> {
        if self.rules.is_empty() {
            return None;
        }
        let of_kind = self.rules.get(&RuleScope::Kind(kind.clone()));
        let of_group = || self.rules.get(&RuleScope::Group(kind.group().into()));
        of_kind.or_else(of_group).map(|(_, rule)| rule)
    }
}

impl HealthRules for UserRules {
    fn judge(&self, kind: &Kind, object: &Value) -> Health {
        judge_with(self.find(kind), kind, object)
    }

    fn undated_status(&self, kind: &Kind, object: &Value) -> Option<UndatedStatus> {
        undated_status(kind, object)
    }

    fn has_rule(&self, kind: &Kind) -> bool {
        self.find(kind).is_some()
    }

    fn specs(&self) -> &Value {
        &self.specs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::testing::{object, rows, words};

    const OF_KIND: &str = "{apiVersion: a.test/v1, kind: Thing, current: 'true'}";
    const OF_GROUP: &str = "{apiVersion: a.test/v1, current: 'false'}";

    fn check(rules: &[&str]) -> Result<HealthCheck, RuleError> {
        let mut user = UserRules::default();
        for rule in rules {
            user.add(&serde_yaml::from_str(rule).unwrap())?;
        }
        Ok(user.into_check())
    }

    #[test]
    fn checks_are_equal_exactly_when_their_rules_are() {
        let both = check(&[OF_KIND, OF_GROUP]).unwrap();
        assert_eq!(check(&[]).unwrap(), built_in());
        assert_eq!(
            both,
            check(&[OF_GROUP, &OF_KIND.replace("v1", "v2")]).unwrap()
        );
        for changed in [
            OF_KIND.replace("true", "false"),
            OF_KIND.replace("Thing", "Other"),
            OF_KIND.replace("current", "failed: 'true', current"),
        ] {
            assert_ne!(both, check(&[&changed, OF_GROUP]).unwrap());
        }
    }

    #[test]
    fn a_rule_for_a_kind_wins_over_one_for_its_group() {
        let check = check(&[OF_GROUP, OF_KIND]).unwrap();
        for (kind, has_rule, expected) in [
            ("Thing.a.test", true, "ready"),
            ("Other.a.test", true, "its rule's current is false: false"),
            ("Thing.b.a.test", false, "it has no status yet"),
        ] {
            assert_eq!(check.has_rule(&kind.into()), has_rule, "{kind}");
            assert_eq!(words(check.judge(&kind.into(), &object(""))), expected);
        }
    }

    #[test]
    fn a_second_rule_for_the_same_objects_is_refused() {
        assert!(matches!(
            check(&[OF_KIND, OF_KIND]),
            Err(RuleError::Duplicate)
        ));
    }

    #[test]
    fn a_rule_is_evaluated_in_the_order_that_flux_uses() {
        let rule =
            "{apiVersion: a.test/v1, inProgress: status.a, failed: status.b, current: status.c}";
        let check = check(&[rule]).unwrap();
        for [fields, expected] in rows("
            status: {a: true, b: true, c: true} | its rule's inProgress is true: status.a
            status: {a: false, b: true, c: true} | failed: its rule's failed is true: status.b
            status: {a: false, b: false, c: true} | ready
            status: {a: false, b: false, c: false} | its rule's current is false: status.c
            status: {a: false, c: true} | it has no status.b yet
            status: {a: false, b: true, observedGeneration: 1} | its status is from an older generation
            status: {a: false, b: false, c: true, conditions: [Ready=True@1]} | its status is from an older generation
            metadata: {deletionTimestamp: now}, status: {a: false, b: false, c: true} | it is being deleted
        ") {
            assert_eq!(words(check.judge(&"Thing.a.test".into(), &object(fields))), expected);
        }
    }
}
