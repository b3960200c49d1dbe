//! A `sync.yaml` with `sets`.

use std::sync::Arc;

use super::{
    file::{Settings, field},
    spec::EntrySpec,
};
use crate::{
    bundle::{File, Problems, problem::Findings},
    object::{Origin, json::escape_for_yaml},
};

/// The settings that describe one set's objects, and so cannot stand beside `sets`.
const OF_ONE_SET: [&str; 6] = [
    "chart",
    "checksumSalt",
    "health",
    "namespaces",
    "translations",
    "wait",
];

pub struct PlatformSettings {
    pub name: Option<String>,
    /// The platform's own settings: its Namespace and its values.
    pub own: Settings,
    pub entries: Vec<WrittenEntry>,
    /// Without `sets`, the folder itself is the first set, and the others come from `expand`.
    pub has_sets: bool,
    /// Whether it has a chart, translations or the like.
    pub describes_one_set: bool,
}

pub struct WrittenEntry {
    pub spec: EntrySpec,
    pub settings: Arc<Settings>,
}

impl PlatformSettings {
    pub fn read(file: &File) -> Result<Self, Problems> {
        let mut findings = Findings::default();
        let read = Self::checked(file, &mut findings);
        findings.mask();
        read.filter(|_| findings.problems.is_empty())
            .ok_or(findings.problems)
    }

    fn checked(file: &File, findings: &mut Findings) -> Option<Self> {
        let mut own = Settings::checked(file, findings)?;
        let has_sets = own.written.sets.is_some();
        let of_one_set = Vec::from_iter(OF_ONE_SET.iter().filter(|it| !own.tree[it].is_null()));
        for name in of_one_set.iter().filter(|_| has_sets) {
            let message = format!("`{name}` cannot stand beside `sets`; put it into a set's entry");
            findings.problem(own.origin(&[field(name)]), message);
        }
        let mut entries = Vec::new();
        for (index, mut spec) in own.written.sets.take().into_iter().flatten().enumerate() {
            match own.of_entry(index, spec.take_settings()) {
                Ok(settings) => entries.push(WrittenEntry {
                    spec,
                    settings: settings.into(),
                }),
                Err(fault) => findings.in_file(&file.name, fault),
            }
        }
        Some(Self {
            name: own.written.name.take(),
            has_sets,
            describes_one_set: !of_one_set.is_empty(),
            own,
            entries,
        })
    }
}

impl Settings {
    /// Settings from a JSON value, for a set that has no entry in a `sync.yaml`. Messages give `name` as their file.
    pub fn of_value(name: &str, settings: &serde_json::Value) -> Result<Self, Problems> {
        let text = escape_for_yaml(settings.to_string());
        let mut findings = Findings::default();
        let read = Self::checked(&File::new(name, text.into()), &mut findings);
        read.ok_or(findings.problems)
    }

    /// Where one of its keys is written, or else where it begins.
    pub fn origin_of(&self, key: &str) -> Origin {
        self.origin(&[field(key)])
    }
}
