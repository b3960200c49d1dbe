//! Which translations an object gets: those under its key, and under each pattern that matches it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    problem::Findings,
    template::process::TemplateRunner,
    translation::{Draft, Translation},
};
use crate::object::{Key, Object, Origin};

const ANY: &str = "*";

pub struct Translations {
    templates: TemplateRunner,
    /// In the order of the file.
    targets: Vec<TranslationTarget>,
    /// These two hold indexes into `targets`.
    by_key: HashMap<Key, usize>,
    patterns: Vec<usize>,
    /// The top-level values that have gone into a Secret.
    pub names_in_secrets: BTreeSet<String>,
}

pub struct TranslationTarget {
    key: Key,
    origin: Origin,
    /// Each with whether its path has matched in any object.
    translations: Vec<(Translation, bool)>,
    found: bool,
}

impl TranslationTarget {
    pub fn new(key: Key, origin: Origin, translations: Vec<Translation>) -> Self {
        Self {
            key,
            origin,
            translations: translations.into_iter().map(|it| (it, false)).collect(),
            found: false,
        }
    }
}

fn is_pattern(key: &Key) -> bool {
    key.as_str().split('/').any(|part| part == ANY)
}

/// A `*` for the Namespace also matches an object that names none.
fn matches(pattern: &Key, key: &Key) -> bool {
    let fits = |wanted: &str, part: &str| wanted == ANY || wanted == part;
    fits(pattern.kind_str(), key.kind_str())
        && fits(pattern.name(), key.name())
        && (pattern.namespace() == Some(ANY) || pattern.namespace() == key.namespace())
}

impl Translations {
    pub fn new(templates: TemplateRunner, targets: Vec<TranslationTarget>) -> Self {
        let (patterns, exact): (Vec<_>, Vec<_>) =
            (0..targets.len()).partition(|index| is_pattern(&targets[*index].key));
        let with_key = |index: usize| (targets[index].key.clone(), index);
        Self {
            by_key: exact.into_iter().map(with_key).collect(),
            templates,
            targets,
            patterns,
            names_in_secrets: BTreeSet::new(),
        }
    }

    /// `keys` are the object's key as written, and with its folder's Namespace.
    pub fn apply(&mut self, keys: [&Key; 2], draft: &mut Draft, findings: &mut Findings) {
        let is_match = |index: &usize| {
            keys.iter()
                .any(|key| matches(&self.targets[*index].key, key))
        };
        let mut indexes = BTreeSet::from_iter(self.patterns.iter().copied().filter(is_match));
        indexes.extend(keys.iter().filter_map(|key| self.by_key.get(*key)));
        let [_, key] = keys;
        for index in indexes {
            let target = &mut self.targets[index];
            target.found = true;
            for (translation, has_matched) in &mut target.translations {
                if findings.stopped() {
                    return;
                }
                let fault = match translation.apply(draft, &mut self.templates, findings) {
                    Ok(false) if is_pattern(&target.key) => continue,
                    Ok(false) => Some(translation.matches_nothing()),
                    Ok(true) => None,
                    Err(fault) => Some(fault),
                };
                *has_matched = true;
                if let Some(fault) = fault {
                    findings.in_object(&translation.origin, key, fault);
                }
                if key.kind_str() == "Secret" {
                    self.names_in_secrets
                        .extend(translation.names().iter().cloned());
                }
            }
        }
    }

    /// Marks every translation as matched, for a load that reuses objects which an earlier load has translated.
    pub fn assume_matched(&mut self) {
        for target in &mut self.targets {
            target.found = true;
            target
                .translations
                .iter_mut()
                .for_each(|(_, it)| *it = true);
        }
    }

    /// Reports each key that matched no object, and each path of a pattern that matched in none.
    pub fn report_unmatched(&self, objects: &[Arc<Object>], findings: &mut Findings) {
        for target in &self.targets {
            if findings.stopped() {
                return;
            }
            let key = &target.key;
            if target.found {
                for (unused, _) in target.translations.iter().filter(|(_, matched)| !matched) {
                    findings.in_object(&unused.origin, key, unused.matches_nothing());
                }
                continue;
            }
            let is_near = |other: &&Key| {
                [ANY, other.name()].contains(&key.name())
                    && other.kind().name() == key.kind().name()
            };
            let remedy = match objects.iter().map(|object| &object.key).find(is_near) {
                Some(near) => format!("did you mean {near}?"),
                None => "write Kind.group/namespace/name as its manifest has them".into(),
            };
            findings.in_object(
                &target.origin,
                key,
                format!("the bundle has no such object to translate; {remedy}"),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_one_whole_part() {
        for (pattern, key, expected) in [
            ("Deployment.apps/*/*", "Deployment.apps/web/a", true),
            ("Deployment.apps/*/*", "Deployment.apps/a", true),
            ("Deployment.apps/*/*", "DaemonSet.apps/web/a", false),
            ("Deployment.apps/*", "Deployment.apps/web/a", false),
            ("*/web/*", "Service/web/a", true),
            ("*/web/*", "Service/a", false),
            ("Service/*/a*", "Service/web/ab", false),
        ] {
            let [pattern, key] = [pattern, key].map(|text| Key::parse(text).unwrap());
            assert_eq!(matches(&pattern, &key), expected, "{pattern} {key}");
        }
    }
}
