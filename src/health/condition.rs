//! Reads what most statuses share: conditions and observed generations.

use serde_json::Value;

use crate::object::{NotReady, json::non_empty, pod::items};

#[derive(Clone, Copy)]
pub struct Condition<'a>(&'a Value);

impl<'a> Condition<'a> {
    /// The conditions of a status, or of a part of one. Some controllers keep a history there, so
    /// only the newest of each type counts.
    pub fn all(status: &'a Value) -> Vec<Self> {
        let mut all = Vec::from_iter(items(&status["conditions"]).map(Self));
        all.reverse();
        all.sort_by(|a, b| (a.name(), b.time()).cmp(&(b.name(), a.time())));
        all.dedup_by_key(|condition| condition.name());
        all
    }

    pub fn find(status: &'a Value, name: &str) -> Option<Self> {
        let all = items(&status["conditions"]).map(Self);
        all.filter(|condition| condition.name() == name)
            .max_by_key(|condition| condition.time())
    }

    pub fn find_true(status: &'a Value, name: &str) -> Option<Self> {
        Self::find(status, name).filter(|condition| condition.is_true())
    }

    pub fn name(self) -> &'a str {
        self.0["type"].as_str().unwrap_or_default()
    }

    pub fn reason(self) -> &'a str {
        self.0["reason"].as_str().unwrap_or_default()
    }

    /// A condition without a `status` field counts as true.
    pub fn status(self) -> &'a str {
        match &self.0["status"] {
            Value::Null | Value::Bool(true) => "True",
            Value::Bool(false) => "False",
            other => non_empty(other).unwrap_or("Unknown"),
        }
    }

    pub fn is_true(self) -> bool {
        self.status().eq_ignore_ascii_case("True")
    }

    pub fn is_false(self) -> bool {
        self.status().eq_ignore_ascii_case("False")
    }

    /// Controllers that do not track a condition's generation leave it out, or write 0.
    pub fn generation(self) -> Option<i64> {
        generation(&self.0["observedGeneration"]).filter(|observed| *observed != 0)
    }

    pub fn is_outdated(self, object: &Value) -> bool {
        self.generation().is_some() && is_outdated(object, self.0)
    }

    /// Why this condition does not show that the object is ready, if it does not.
    pub fn unmet(self, object: &Value) -> Option<NotReady> {
        if self.is_outdated(object) {
            return Some(NotReady::OutdatedCondition(self.name().into()));
        }
        (!self.is_true() || self.0["status"].is_null()).then(|| self.quote())
    }

    pub fn describe(self) -> String {
        reason_and_message(self.0).unwrap_or_else(|| match self.0["status"] {
            Value::Null => format!("{} is listed", self.name()),
            _ => format!("{} is {}", self.name(), self.status()),
        })
    }

    pub fn quote(self) -> NotReady {
        NotReady::Reported(self.describe().into())
    }

    fn time(self) -> Option<&'a str> {
        self.0["lastTransitionTime"].as_str()
    }
}

/// Why the named condition is not true of the object's current generation, if it is not.
pub fn require(object: &Value, status: &Value, name: &str) -> Option<NotReady> {
    match Condition::find(status, name) {
        Some(found) => found.unmet(object),
        None => Some(NotReady::NoCondition(name.into())),
    }
}

pub fn reason_and_message(part: &Value) -> Option<String> {
    let texts = [&part["reason"], &part["message"]].map(non_empty);
    let text = Vec::from_iter(texts.into_iter().flatten()).join(": ");
    (!text.is_empty()).then_some(text)
}

/// A field of a status and its value, with the message beside it.
pub fn quote_field(status: &Value, name: &str, value: &Value) -> NotReady {
    let value = value.as_str().map_or(value.to_string(), String::from);
    let message = ["message", "phaseReason", "reason"]
        .into_iter()
        .find_map(|field| non_empty(&status[field]));
    NotReady::Reported(match message {
        Some(message) => format!("{name} is {value}: {message}").into(),
        None => format!("{name} is {value}").into(),
    })
}

/// Why the status of a custom resource says nothing about its present spec, if that is so.
pub fn unobserved(object: &Value) -> Option<NotReady> {
    let status = &object["status"];
    let is_empty = match status {
        Value::Object(fields) => fields.is_empty(),
        other => non_empty(other).is_none(),
    };
    if is_empty {
        return Some(NotReady::NoStatus);
    }
    is_outdated(object, status).then_some(NotReady::OutdatedStatus)
}

/// Whether a status, or a part of one, names an older generation than the object's.
pub fn is_outdated(object: &Value, part: &Value) -> bool {
    let observed = generation(&part["observedGeneration"]);
    observed.is_some() && observed < generation(&object["metadata"]["generation"])
}

/// Some controllers write a generation as a string.
pub fn generation(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

pub fn is_observed(object: &Value) -> bool {
    generation(&object["status"]["observedGeneration"])
        >= generation(&object["metadata"]["generation"])
}
