//! Reads `fleet.yaml`, and sorts the clusters into its stages.

use std::time::Duration;

use glob::Pattern;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};

use super::clusters::Candidate;
use crate::{
    bundle::{Problems, TextOutline},
    inventory::Owner,
    object::{is_dns_label, path::PathStep, selector},
};

const LONGEST_SOAK: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with name and stages")]
struct WrittenFleet {
    name: String,
    namespace: Option<String>,
    #[serde(default)]
    hub: bool,
    stages: Vec<WrittenStage>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a map with name and clusters")]
struct WrittenStage {
    name: String,
    #[serde(default)]
    clusters: Vec<String>,
    selector: Option<Value>,
    /// An empty value, as of a template's unset variable, must not pass for no soak.
    #[serde(default = "no_soak")]
    soak: Option<String>,
    parallel: Option<usize>,
    #[serde(default)]
    max_failed: usize,
    #[serde(default)]
    max_unreachable: usize,
}

fn no_soak() -> Option<String> {
    Some("0s".into())
}

#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub name: String,
    pub soak: Duration,
    pub parallel: usize,
    pub max_failed: usize,
    pub max_unreachable: usize,
    /// Empty until [`FleetFile::choose`] has filled it.
    pub clusters: Vec<String>,
}

/// One way in which a stage names clusters.
enum Matcher {
    Name(Pattern),
    /// As `kubectl -l` takes it.
    Labels(String),
}

pub struct FleetFile {
    pub owner: Owner,
    pub is_on_hub: bool,
    stages: Vec<(Stage, Vec<Matcher>)>,
    places: Places,
}

struct Places {
    file: String,
    outline: TextOutline,
}

impl Places {
    fn of_key(&self, key: &str) -> String {
        self.of(&[PathStep::Field(key.into())])
    }

    fn in_stage(&self, stage: usize, key: &str) -> String {
        let field = |name: &str| PathStep::Field(name.into());
        self.of(&[field("stages"), PathStep::Index(stage), field(key)])
    }

    fn of(&self, location: &[PathStep]) -> String {
        format!("{}:{}", self.file, self.outline.line(location))
    }
}

impl FleetFile {
    /// Errors call the text `file`.
    pub fn parse(file: &str, text: &str) -> Result<Self, Problems> {
        let written: WrittenFleet = serde_yaml::from_str(text).map_err(|error| {
            let line = error.location().map_or(1, |it| it.line());
            let text = error.to_string();
            let message = text.rsplit_once(" at line ").map_or(&*text, |it| it.0);
            Problems::one(format!("{file}:{line}"), format!("{message}; correct it"))
        })?;
        let places = Places {
            file: file.into(),
            outline: TextOutline::of(text),
        };
        let mut problems = Problems::default();
        let namespace = written.namespace.as_deref().unwrap_or("default");
        for (key, value) in [("name", &*written.name), ("namespace", namespace)] {
            if !is_dns_label(value) {
                let message = format!("{key} is not a DNS label; give the pods' own --{key}");
                problems.push(places.of_key(key), message);
            }
        }
        if written.stages.is_empty() {
            problems.push(places.of_key("stages"), "there is no stage; add one");
        }
        let mut stages = Vec::new();
        for (index, stage) in written.stages.iter().enumerate() {
            match stage.check(written.hub, &written.stages[..index]) {
                Ok(stage) => stages.push(stage),
                Err((key, message)) => problems.push(places.in_stage(index, key), message),
            }
        }
        let fleet = Self {
            owner: Owner::new(&written.name, namespace),
            is_on_hub: written.hub,
            stages,
            places,
        };
        problems.is_empty().then_some(fleet).ok_or(problems)
    }

    /// A cluster is in the first stage that matches it, in the order of that stage's list.
    pub fn choose(self, candidates: &[Candidate]) -> Result<Vec<Stage>, Problems> {
        let (kind, listing) = match self.is_on_hub {
            true => ("SyncTarget", "get synctargets --show-labels"),
            false => ("context", "config get-contexts"),
        };
        let mut is_taken = vec![false; candidates.len()];
        let (mut stages, mut problems) = (Vec::new(), Problems::default());
        for (index, (mut stage, matchers)) in self.stages.into_iter().enumerate() {
            let mut all_match = true;
            for matcher in &matchers {
                let mut matches_any = false;
                for (candidate, is_taken) in candidates.iter().zip(&mut is_taken) {
                    if matcher.matches(candidate) {
                        matches_any = true;
                        if !std::mem::replace(is_taken, true) {
                            stage.clusters.push(candidate.name.clone());
                        }
                    }
                }
                if !matches_any {
                    let (key, text) = match matcher {
                        Matcher::Name(pattern) => ("clusters", pattern.as_str()),
                        Matcher::Labels(terms) => ("selector", terms.as_str()),
                    };
                    let message =
                        format!("{text:?} matches no {kind}; compare it with kubectl {listing}");
                    problems.push(self.places.in_stage(index, key), message);
                }
                all_match &= matches_any;
            }
            if all_match && stage.clusters.is_empty() {
                let message = "earlier stages have all clusters of this one; narrow them";
                problems.push(self.places.in_stage(index, "name"), message);
            }
            stages.push(stage);
        }
        problems.is_empty().then_some(stages).ok_or(problems)
    }
}

impl WrittenStage {
    /// An error has the key that it is about.
    fn check(
        &self,
        is_on_hub: bool,
        earlier: &[Self],
    ) -> Result<(Stage, Vec<Matcher>), (&'static str, &'static str)> {
        if !is_dns_label(&self.name) {
            let message = "a stage's name is not a DNS label; use a-z, 0-9 and -";
            return Err(("name", message));
        } else if earlier.iter().any(|it| it.name == self.name) {
            return Err(("name", "an earlier stage has this name; rename one"));
        } else if self.parallel == Some(0) {
            return Err(("parallel", "parallel is 0; give 1 or more"));
        }
        let soak = humantime::parse_duration(self.soak.as_deref().unwrap_or_default());
        let soak = soak.ok().filter(|it| *it <= LONGEST_SOAK);
        let stage = Stage {
            name: self.name.clone(),
            soak: soak.ok_or(("soak", "soak is not a time; write it as in 90s or 10m"))?,
            parallel: self.parallel.unwrap_or(1),
            max_failed: self.max_failed,
            max_unreachable: self.max_unreachable,
            clusters: Vec::new(),
        };
        let matchers = match (&self.clusters[..], &self.selector) {
            ([], None) => Err(("clusters", "the stage has no clusters; list some")),
            (names, None) => {
                let patterns = names.iter().map(|it| Pattern::new(it).map(Matcher::Name));
                let message = "a pattern is not valid; use * and ?, and close each [";
                let patterns: Result<_, _> = patterns.collect();
                patterns.or(Err(("clusters", message)))
            }
            (_, Some(_)) if !is_on_hub => {
                let message = "contexts have no labels; use clusters, or set hub: true";
                Err(("selector", message))
            }
            ([], Some(selector)) => {
                let message = "the selector is empty or not valid; write it as in tier=prod";
                let matchers = terms(selector).map(|it| vec![Matcher::Labels(it)]);
                matchers.ok_or(("selector", message))
            }
            (_, Some(_)) => Err(("selector", "the stage has clusters too; keep only one")),
        };
        Ok((stage, matchers?))
    }
}

impl Matcher {
    fn matches(&self, Candidate { name, labels }: &Candidate) -> bool {
        match self {
            Self::Name(pattern) => pattern.as_str() == name || pattern.matches(name),
            Self::Labels(terms) => selector::has_terms(terms, &json!(labels)) == Some(true),
        }
    }
}

/// `None` also for a selector that selects everything, which is more often a slip than meant.
fn terms(written: &Value) -> Option<String> {
    if let Some(text) = written.as_str() {
        let is_valid = !text.trim().is_empty() && selector::has_terms(text, &Value::Null).is_some();
        return is_valid.then(|| text.into());
    }
    let mut keys = written.as_object()?.keys();
    let structured = match keys.all(|it| it == "matchLabels" || it == "matchExpressions") {
        true => LabelSelector::deserialize(written).ok()?,
        false => LabelSelector {
            match_labels: Deserialize::deserialize(written).ok()?,
            match_expressions: None,
        },
    };
    selector::to_query(&json!(structured))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Each stage's clusters, or the error.
    fn chosen(text: &str) -> String {
        let candidates = ["dev-1", "prod-1", "prod-2"].map(|name| Candidate {
            name: name.into(),
            labels: [("tier".into(), name[..name.len() - 2].into())].into(),
        });
        let file = FleetFile::parse("f", &format!("name: web\n{text}"));
        match file.and_then(|it| it.choose(&candidates)) {
            Ok(stages) => stages.iter().map(|it| it.clusters.join(" ")).join(" | "),
            Err(problems) => problems.to_string(),
        }
    }

    #[test]
    fn a_cluster_is_in_the_first_stage_that_matches_it() {
        let not_dev = "{matchExpressions: [{key: tier, operator: NotIn, values: [dev]}]}";
        for (first, expected) in [
            ("clusters: [prod-2, 'dev-?']", "prod-2 dev-1 | prod-1"),
            ("selector: tier=dev", "dev-1 | prod-1 prod-2"),
            ("selector: 'tier in (a, prod),!b'", "prod-1 prod-2 | dev-1"),
            ("selector: {tier: dev}", "dev-1 | prod-1 prod-2"),
            (
                "selector: {matchLabels: {tier: dev}}",
                "dev-1 | prod-1 prod-2",
            ),
            (&format!("selector: {not_dev}"), "prod-1 prod-2 | dev-1"),
        ] {
            let stages = format!("[{{name: a, {first}}}, {{name: b, clusters: ['*']}}]");
            assert_eq!(chosen(&format!("hub: true\nstages: {stages}")), expected);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (hub, second, expected) in [
            (false, "sock: 1m", "f:6: stages[1]: unknown field `sock`"),
            (false, "soak: 10", "f:6: soak is not a time"),
            (false, "soak:", "f:6: soak is not a time"),
            (false, "parallel: 0", "f:6: parallel is 0"),
            (false, "maxFailed: -1", "f:6: stages[1].maxFailed: invalid"),
            (false, "clusters: []", "f:6: the stage has no clusters"),
            (false, "clusters: ['[']", "f:6: a pattern is not valid"),
            (false, "clusters: [qa]", "f:6: \"qa\" matches no context"),
            (false, "clusters: [dev-1]", "f:5: earlier stages have all"),
            (false, "selector: a=b", "f:6: contexts have no labels"),
            (true, "selector: a=b", "f:6: \"a=b\" matches no SyncTarget"),
            (true, "selector: {}", "f:6: the selector is empty"),
            (true, "selector: a b", "f:6: the selector is empty"),
            (true, "selector: {matchLabel: {a: b}}", "f:6: the selector"),
            (
                true,
                "selector: a\n  clusters: [a]",
                "f:6: the stage has cl",
            ),
        ] {
            let first = "- {name: a, clusters: [dev-1]}";
            let said = chosen(&format!(
                "hub: {hub}\nstages:\n{first}\n- name: b\n  {second}"
            ));
            assert!(said.starts_with(expected), "{second}: {said}");
        }
    }
}
