//! The report of `-o json` and `/status`.

use std::fmt;

use serde_json::Value;

use super::{Manifest, Run};

/// Keys may leave out the set's Namespace, and are returned without it.
pub struct Report(pub Value);

impl Run {
    #[track_caller]
    pub fn report(&self) -> Report {
        let Ok(json) = serde_json::from_str(&self.stdout) else {
            panic!("stdout is not JSON\n{self}")
        };
        Report(json)
    }
}

impl Report {
    pub fn objects(&self) -> &[Value] {
        self.0["objects"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn find(&self, key: &str) -> Option<&Value> {
        self.objects()
            .iter()
            .find(|object| self.short(object.text("/key")) == self.short(key))
    }

    /// "" for an object that the report does not list.
    pub fn state(&self, key: &str) -> &str {
        self.find(key).map_or("", |object| object.text("/state"))
    }

    /// The keys in a state, sorted.
    pub fn keys(&self, state: &str) -> Vec<String> {
        let in_state = self
            .objects()
            .iter()
            .filter(|object| object["state"] == state);
        let mut keys: Vec<_> = in_state
            .map(|object| self.short(object.text("/key")))
            .collect();
        keys.sort();
        keys
    }

    #[track_caller]
    pub fn shows(&self, state: &str, key: &str) -> &Self {
        assert!(
            self.state(key) == state,
            "expected {key} to be {state}\n{self}"
        );
        self
    }

    /// Also asserts that the object's reason, or the flag that releases it, holds the text.
    #[track_caller]
    pub fn explains(&self, state: &str, key: &str, text: &str) -> &Self {
        let object = self.shows(state, key).find(key).unwrap();
        let explained =
            object.text("/reason").contains(text) || object.text("/release").contains(text);
        assert!(
            explained,
            "expected {text:?} in the reason for {key}\n{self}"
        );
        self
    }

    fn short(&self, key: &str) -> String {
        key.replacen(&format!("/{}/", self.0.text("/namespace")), "/", 1)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for object in self.objects() {
            let [state, key, reason, release] =
                ["/state", "/key", "/reason", "/release"].map(|at| object.text(at));
            writeln!(f, "{state} {key} {reason} {release}")?;
        }
        write!(
            f,
            "problems: {}\nnotes: {}",
            self.0["problems"], self.0["notes"]
        )
    }
}
