//! Platforms for the table tests.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use super::{
    claims::Claims,
    contents::{SetContents, SetOutline},
};
use crate::{
    inventory::{ListedSet, Owner, PlatformRecord},
    object::{Key, Live},
    plan::testing,
};

#[derive(Default)]
pub struct Sets(Vec<(String, Option<Key>, Option<SetContents>)>);

impl Sets {
    pub fn with(self, name: &str, keys: &[&str]) -> Self {
        self.with_manifests(name, keys.iter().map(|key| testing::manifest(key)))
    }

    pub fn with_manifests(
        mut self,
        name: &str,
        manifests: impl IntoIterator<Item = Value>,
    ) -> Self {
        let objects = manifests.into_iter();
        let objects = Vec::from_iter(objects.map(testing::loaded));
        self.0
            .push((name.into(), None, Some(SetContents::new(&objects, "sync"))));
        self
    }

    pub fn broken(mut self, name: &str) -> Self {
        self.0.push((name.into(), None, None));
        self
    }

    /// Gives the last set an account in this Namespace.
    pub fn tenant(mut self, namespace: &str) -> Self {
        let account = Key::new(&"ServiceAccount".into(), Some(namespace), "deployer");
        self.0.last_mut().unwrap().1 = Some(account);
        self
    }

    pub fn outlines(&self) -> Vec<SetOutline<'_>> {
        let outlines = self.0.iter().map(|(name, account, contents)| SetOutline {
            name,
            account: account.as_ref(),
            contents: contents.as_ref(),
        });
        outlines.collect()
    }

    pub fn claims(&self) -> Claims {
        Claims::new(&self.outlines(), "sync")
    }
}

pub fn member(name: &str) -> Owner {
    Owner::new("prod", "sync").member(name)
}

pub fn owned_by(owner: &Owner, key: &str) -> Arc<Live> {
    let (mut manifest, key) = (testing::manifest(key), Key::parse(key).unwrap());
    owner.mark_as_owner(&mut manifest, &key);
    Arc::new(Live::new(&key.kind(), &manifest))
}

/// As `a; -b: a`, where b follows a and has left. Each set has ten objects.
pub fn record(text: &str) -> PlatformRecord {
    let mut record = PlatformRecord::default();
    let sets = Vec::from_iter(text.split(';').map(str::trim).filter(|it| !it.is_empty()));
    for set in &sets {
        let (name, needs) = set.split_once(':').unwrap_or((set, ""));
        let listed = ListedSet {
            hash: Some("hash".into()),
            needs: needs.split_whitespace().map(Into::into).collect(),
            objects: 10,
            ..ListedSet::default()
        };
        record
            .sets
            .insert(name.trim_start_matches('-').into(), listed);
    }
    let size = record.size();
    for name in sets
        .iter()
        .filter_map(|it| it.strip_prefix('-')?.split(':').next())
    {
        record.sets.get_mut(name).unwrap().left = Some(size);
    }
    record
}

pub fn shown(record: &PlatformRecord) -> String {
    let mut sets = record.sets.iter().map(|(name, set)| {
        let mark = if set.left.is_some() { "-" } else { "" };
        let colon = if set.needs.is_empty() { "" } else { ": " };
        format!("{mark}{name}{colon}{}", set.needs.iter().join(" "))
    });
    sets.join("; ")
}
