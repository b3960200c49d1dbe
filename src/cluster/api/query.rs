//! Which objects to list or watch, and how much of each to keep.

use std::sync::Arc;

use serde_json::Value;

use crate::object::{Api, HealthCheck, Key, Live, json};

/// How much of each object to fetch and keep, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Fetch only the metadata.
    Metadata,
    /// Fetch the whole object, but keep only its metadata and the verdict of the query's health check.
    Summary,
    /// Keep the object too, without its `managedFields`.
    Whole,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub api: Arc<Api>,
    /// `None` for all Namespaces.
    pub namespace: Option<String>,
    /// A label selector, or empty.
    pub labels: String,
    /// A field selector, or empty.
    pub fields: String,
    pub detail: Detail,
    /// Fills in [`Live::health`], unless only metadata is fetched.
    pub health: Option<HealthCheck>,
}

impl Query {
    pub fn all(api: &Arc<Api>, namespace: Option<&str>, detail: Detail) -> Self {
        Self {
            api: api.clone(),
            namespace: namespace.map(Into::into),
            labels: String::new(),
            fields: String::new(),
            detail,
            health: None,
        }
    }

    pub fn one(api: &Arc<Api>, key: &Key) -> Self {
        Self::all(api, key.namespace(), Detail::Whole).named(key.name())
    }

    /// Selects one name. A role's name may hold the characters of a field selector.
    pub fn named(self, name: &str) -> Self {
        let escaped = name
            .replace('\\', r"\\")
            .replace(',', r"\,")
            .replace('=', r"\=");
        Self {
            fields: format!("metadata.name={escaped}"),
            ..self
        }
    }

    pub fn labelled(self, labels: impl Into<String>) -> Self {
        Self {
            labels: labels.into(),
            ..self
        }
    }

    pub fn with_health(self, check: HealthCheck) -> Self {
        Self {
            health: Some(check),
            ..self
        }
    }

    /// Cuts an object down to what this query keeps.
    pub fn summarize(&self, object: Value) -> Live {
        self.summarize_at(&self.api, object)
    }

    /// For an object that was read at `api`, which may be another version of the query's kind.
    pub(in crate::cluster) fn summarize_at(&self, api: &Api, object: Value) -> Live {
        let check = self
            .health
            .as_ref()
            .filter(|_| self.detail != Detail::Metadata);
        let health = check.map(|check| check.judge(&api.kind, &object));
        let undated = check.and_then(|check| check.undated_status(&api.kind, &object));
        Live {
            health,
            undated_status: undated.map(Box::new),
            ..self.detail.summarize(api, object)
        }
    }
}

impl Detail {
    /// Cuts an object down without judging its health.
    pub fn summarize(self, api: &Api, mut object: Value) -> Live {
        let mut live = Live::new(&api.kind, &object);
        if self == Self::Whole && object.is_object() {
            // The items of a list carry neither field.
            object["apiVersion"] = api.api_version().into();
            object["kind"] = api.kind.name().into();
            json::remove(&mut object, "/metadata", &["managedFields"]);
            live.json = Some(object.to_string().into());
        }
        live
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::{Health, HealthRules, Kind, identity::apis};

    struct AlwaysReady(Value);

    impl HealthRules for AlwaysReady {
        fn judge(&self, _: &Kind, _: &Value) -> Health {
            Health::Ready
        }

        fn has_rule(&self, _: &Kind) -> bool {
            false
        }

        fn specs(&self) -> &Value {
            &self.0
        }
    }

    #[test]
    fn a_query_keeps_what_its_detail_and_health_check_ask_for() {
        let check = HealthCheck::new(AlwaysReady(Value::Null));
        for (detail, checked, has_health, has_body) in [
            (Detail::Metadata, true, false, false),
            (Detail::Summary, true, true, false),
            (Detail::Whole, true, true, true),
            (Detail::Whole, false, false, true),
        ] {
            let mut query = Query::all(&apis::pods(), None, detail);
            query.health = checked.then(|| check.clone());
            let live = query.summarize(json!({"metadata": {"name": "a"}}));
            assert_eq!(live.health.is_some(), has_health, "{detail:?}");
            assert_eq!(live.json.is_some(), has_body, "{detail:?}");
        }
    }

    #[test]
    fn queries_are_equal_only_if_their_health_rules_are() {
        let check = |rules: &str| HealthCheck::new(AlwaysReady(rules.into()));
        let query = Query::all(&apis::pods(), None, Detail::Summary).with_health(check("a"));
        assert_eq!(query, query.clone().with_health(check("a")));
        assert_ne!(query, query.clone().with_health(check("b")));
    }
}
