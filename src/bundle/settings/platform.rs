//! A `sync.yaml` with `sets`.

use std::sync::Arc;

use super::{
    file::{Settings, field},
    spec::EntrySpec,
};
use crate::{
    bundle::{File, Problems, problem::Findings},
    object::Origin,
};

/// They are about one set's objects.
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
    /// Its Namespace and its values.
    pub own: Settings,
    pub entries: Vec<WrittenEntry>,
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
        for name in OF_ONE_SET.iter().filter(|it| !own.tree[it].is_null()) {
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
            own,
            entries,
        })
    }
}

impl Settings {
    /// Where one of its keys is written, or else where it begins.
    pub fn origin_of(&self, key: &str) -> Origin {
        self.origin(&[field(key)])
    }
}
