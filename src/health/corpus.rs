//! Scores the rules on live objects that Argo CD's contributors have labelled.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use super::{Verdict, general, judge, shipped};
use crate::object::{Health, Kind, pod::items};

struct Case {
    path: PathBuf,
    label: String,
    object: Value,
}

fn read(path: &Path) -> Value {
    let text = fs::read_to_string(path).unwrap();
    let first = serde_yaml::Deserializer::from_str(&text).next().unwrap();
    Value::deserialize(first).unwrap()
}

fn cases(folder: &Path) -> Vec<Case> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(cases(&path));
        } else if path.ends_with("health_test.yaml") {
            for test in items(&read(&path)["tests"]) {
                let path = folder.join(test["inputPath"].as_str().unwrap());
                let label = test["healthStatus"]["status"].as_str().unwrap_or_default();
                if ["Healthy", "Progressing", "Degraded"].contains(&label) {
                    found.push(Case {
                        object: read(&path),
                        label: label.into(),
                        path,
                    });
                }
            }
        }
    }
    found
}

/// In percent.
#[derive(Debug)]
struct Score {
    /// About ready or not.
    agreement: f64,
    /// Of the objects that are not healthy.
    wrongly_ready: f64,
    /// Of the healthy ones.
    wrongly_unready: f64,
}

fn score(is_counted: impl Fn(&Kind) -> bool, rule: impl Fn(&str, &Value) -> Health) -> Score {
    let kind = |object: &Value| {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        Kind::of(text("apiVersion"), text("kind"))
    };
    let mut cases = cases(&Path::new(&env::var_os("SYNC_CORPUS").unwrap()).join("health"));
    assert_eq!(cases.len(), 520);
    cases.retain(|case| is_counted(&kind(&case.object)));
    let healthy = cases.iter().filter(|case| case.label == "Healthy").count();
    let mut wrongly_ready = 0;
    let mut wrongly_unready = 0;
    for Case {
        path,
        label,
        object,
    } in &cases
    {
        let verdict = Verdict::offline(rule(kind(object).as_str(), object));
        match (&verdict, &**label) {
            (Verdict::Ready, "Healthy") => continue,
            (Verdict::Ready, _) => wrongly_ready += 1,
            (Verdict::Failed(_), "Healthy" | "Progressing") => panic!("{path:?}: {verdict:?}"),
            (_, "Healthy") => wrongly_unready += 1,
            _ => continue,
        }
        println!("{label} is {verdict:?}: {}", path.display());
    }
    let (all, unhealthy) = (cases.len(), cases.len() - healthy);
    let agreed = all - wrongly_ready - wrongly_unready;
    println!(
        "{agreed} of {all} agree; {wrongly_ready} of {unhealthy} wrongly ready; {wrongly_unready} of {healthy} wrongly not"
    );
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    Score {
        agreement: percent(agreed, all),
        wrongly_ready: percent(wrongly_ready, unhealthy),
        wrongly_unready: percent(wrongly_unready, healthy),
    }
}

/// Every kind of those groups counts, with a rule of its own or without.
#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn the_groups_with_shipped_rules_are_seldom_wrongly_ready() {
    let score = score(|kind| shipped::file_for(kind).is_some(), judge);
    assert!(score.wrongly_ready < 5.0, "{score:?}");
    assert!(score.wrongly_unready <= 10.0, "{score:?}");
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn all_rules_together_agree_with_most_labels() {
    let score = score(|_| true, judge);
    assert!(score.agreement >= 85.0, "{score:?}");
    assert!(score.wrongly_ready <= 10.0, "{score:?}");
    assert!(score.wrongly_unready <= 10.0, "{score:?}");
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn the_general_rule_alone_agrees_with_most_labels() {
    let score = score(|_| true, |_, object| general::judge(object));
    assert!(score.agreement >= 70.0, "{score:?}");
    assert!(score.wrongly_ready <= 15.0, "{score:?}");
    assert!(score.wrongly_unready <= 10.0, "{score:?}");
}
