//! Walks from a platform's entries through the output of each set, and finds the sets that it declares.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    entry::Surroundings,
    references::{Answers, Defined, Lookups, Reference},
};
use crate::{
    bundle::{Expand, Problems},
    expand::{Declaration, Role, object_name, set_name, unique_set_name},
    object::{Key, Object, Origin},
    platform::{
        entry::{Declared, Entry},
        outline::{Outline, ROOT},
    },
    render::StandIns,
};

/// Bounds on declared sets, which only objects that keep declaring new ones reach.
const DEPTH: usize = 20;
const SETS: usize = 5000;

/// What a loaded set has for other sets.
pub struct Output<'a> {
    pub tools: BTreeSet<Expand>,
    pub account: Option<&'a Key>,
    /// Whether this set renders the same folder as [`ROOT`], and so takes its place.
    pub replaces_root: bool,
    pub applied: &'a [Arc<Object>],
    pub taken_out: &'a [Arc<Object>],
}

#[derive(Default)]
pub struct Declarations {
    /// Includes the platform's own entries. A set that still needs a read of the cluster is left out.
    pub entries: BTreeMap<String, Arc<Entry>>,
    pub unanswered: BTreeSet<Reference>,
    /// The sets that fail for what other sets have or lack, once all are known.
    pub failures: BTreeMap<String, String>,
    /// Whether a declared set has the folder of [`ROOT`], which is then loaded only to find that.
    pub replaces_root: bool,
}

struct Walk<'a, 's> {
    outline: &'a Outline,
    outputs: &'a BTreeMap<&'a str, Output<'a>>,
    defined: Defined<'a>,
    answers: &'a Answers,
    surroundings: &'a Surroundings<'s>,
    /// The names that more than one object would have.
    ambiguous: BTreeSet<String>,
    /// For each object that has become a set, that set.
    declared: BTreeMap<Key, Arc<Entry>>,
    /// The manifest of the object whose set has taken the place of [`ROOT`].
    root: Option<serde_json::Value>,
    found: Declarations,
}

/// `outputs` are of the sets that have been loaded so far, by name.
pub fn declare(
    outline: &Outline,
    outputs: &BTreeMap<&str, Output>,
    answers: &Answers,
    surroundings: &Surroundings,
) -> Result<Declarations, Problems> {
    let mut walk = Walk {
        defined: defined(outputs),
        ambiguous: ambiguous(outline, outputs),
        declared: BTreeMap::new(),
        root: None,
        found: Declarations::default(),
        outline,
        outputs,
        answers,
        surroundings,
    };
    walk.found.entries.clone_from(&outline.entries);
    // Tenants' sets come last, so that an object which a tenant repeats is the tenant's mistake.
    let mut queues = [
        VecDeque::from_iter(outline.entries.values().map(|it| (it.clone(), 0))),
        VecDeque::new(),
    ];
    while let Some((parent, depth)) = queues[0].pop_front() {
        match parent.account {
            Some(_) => queues[1].push_back((parent, depth)),
            None => queues[0].extend(walk.children(&parent, depth)?),
        }
    }
    while let Some((parent, depth)) = queues[1].pop_front() {
        match walk.children(&parent, depth) {
            Ok(children) => queues[1].extend(children),
            Err(problems) => {
                _ = walk
                    .found
                    .failures
                    .insert(parent.name.clone(), problems.to_string())
            }
        }
    }
    walk.check_dependencies();
    Ok(walk.found)
}

fn placed(key: &Key) -> Key {
    key.in_namespace(key.namespace().or(Some("default")))
}

fn declaring<'a>(output: &'a Output) -> impl Iterator<Item = (Expand, &'a Object)> {
    output.taken_out.iter().filter_map(|object| {
        let tool = output
            .tools
            .iter()
            .find(|it| it.role(object) == Role::Set)?;
        Some((*tool, &**object))
    })
}

fn defined<'a>(outputs: &'a BTreeMap<&str, Output>) -> Defined<'a> {
    let mut defined = Defined::default();
    // A set with the folder of the root may have patched or substituted what the root has.
    let is_root_replaced = outputs.values().any(|it| it.replaces_root);
    for (_, output) in outputs
        .iter()
        .filter(|(name, _)| **name != ROOT || !is_root_replaced)
    {
        let is_settings = |it: &&Arc<Object>| {
            output.account.is_none() && output.tools.iter().any(|tool| tool.is_settings(it))
        };
        defined.settings.extend(
            output
                .taken_out
                .iter()
                .filter(is_settings)
                .map(|it| it.value()),
        );
        let is_config = |it: &&Arc<Object>| {
            it.directives.apply && matches!(it.key.kind_str(), "ConfigMap" | "Secret")
        };
        for object in output
            .applied
            .iter()
            .filter(is_config)
            .chain(output.taken_out)
        {
            defined.add(placed(&object.key), object, output.account);
        }
    }
    defined
}

fn ambiguous(outline: &Outline, outputs: &BTreeMap<&str, Output>) -> BTreeSet<String> {
    let objects = outputs.values().flat_map(declaring);
    let objects = BTreeSet::from_iter(objects.map(|(_, it)| object_name(&placed(&it.key))));
    let names = objects.iter().map(|it| set_name(it));
    names
        .chain(outline.entries.keys().cloned())
        .duplicates()
        .collect()
}

impl Walk<'_, '_> {
    fn children(
        &mut self,
        parent: &Arc<Entry>,
        depth: usize,
    ) -> Result<Vec<(Arc<Entry>, usize)>, Problems> {
        let Some(output) = self.outputs.get(&*parent.name) else {
            return Ok(Vec::new());
        };
        let own = parent.declared.as_ref().map(|it| &it.key);
        // The object that bootstraps a repository is in the folder that it names.
        let objects = declaring(output).filter(|(_, it)| own != Some(&placed(&it.key)));
        let mut children = Vec::new();
        let mut is_root_open = false;
        for (tool, object) in objects {
            self.check_new(object, parent, depth)?;
            let (entry, is_whole) = self.read(tool, object, parent, &output.tools);
            let is_root =
                entry.declared.as_ref().is_some_and(|it| it.set.is_root) && self.is_root(parent);
            // A refused set's source is unknown. It replaces the root too, so that the two never apply the same objects.
            if is_root && (entry.reads_only_own_source() || entry.addresses().is_empty()) {
                (self.found.replaces_root, is_root_open) = (true, !is_whole);
                self.root = Some(object.value());
                children = vec![entry];
                break;
            }
            children.extend(is_whole.then_some(entry));
        }
        let children = children.into_iter().filter(|_| !is_root_open).map(|entry| {
            let entry = Arc::new(entry);
            self.declared.extend(
                entry
                    .declared
                    .as_ref()
                    .map(|it| (it.key.clone(), entry.clone())),
            );
            self.found.entries.insert(entry.name.clone(), entry.clone());
            (entry, depth + 1)
        });
        Ok(children.collect())
    }

    fn is_root(&self, entry: &Entry) -> bool {
        entry.name == ROOT && !self.outline.source.settings.has_sets
    }

    fn check_new(
        &self,
        object: &Object,
        parent: &Arc<Entry>,
        depth: usize,
    ) -> Result<(), Problems> {
        let key = placed(&object.key);
        let refuse = |why: String| {
            Err(Problems::one(
                format_args!("{}: {}", origin(object), object_name(&key)),
                why,
            ))
        };
        let parent_of = |entry: &&Arc<Entry>| self.found.entries.get(entry.parent.as_ref()?);
        let ancestors = std::iter::successors(Some(parent), parent_of);
        let ancestors = Vec::from_iter(ancestors.filter_map(|it| Some(&it.declared.as_ref()?.key)));
        if let Some(start) = ancestors.iter().position(|it| **it == key) {
            let steps = ancestors[..=start]
                .iter()
                .rev()
                .chain([&&key])
                .map(|it| object_name(it))
                .join(" declares ");
            refuse(format!(
                "these objects name each other in a loop: {steps}; take one out of the other's path"
            ))
        } else if let Some(first) = self.declared.get(&key).and_then(|it| it.declared.as_ref()) {
            refuse(format!("it is at {} too; keep it in one", first.origin))
        } else if depth >= DEPTH || self.declared.len() >= SETS {
            refuse(format!(
                "objects declare new ones in a loop, more than {DEPTH} deep or {SETS} in all; check their paths"
            ))
        } else {
            Ok(())
        }
    }

    /// Also returns whether every object that the declaration refers to has been looked up.
    fn read(
        &mut self,
        tool: Expand,
        object: &Object,
        parent: &Entry,
        tools: &BTreeSet<Expand>,
    ) -> (Entry, bool) {
        let (key, manifest) = (placed(&object.key), object.value());
        let name = Some(set_name(&object_name(&key))).filter(|it| !self.ambiguous.contains(it));
        let name = name.unwrap_or_else(|| unique_set_name(&object_name(&key)));
        let has_root_folder = self.is_root(parent)
            || (self.found.replaces_root && parent.parent.as_deref() == Some(ROOT));
        let declaration = Declaration {
            key: &key,
            manifest: &manifest,
            root_path: self
                .outline
                .root_path
                .as_deref()
                .filter(|_| has_root_folder),
            only_lists: (self.surroundings.only_lists)(&name),
        };
        let read = |account: Option<&Key>| {
            let lookups = Lookups {
                defined: &self.defined,
                answers: self.answers,
                has_cluster: self.surroundings.has_cluster,
                declared_as: parent.account.as_ref(),
                root: self.root.as_ref(),
                found: RefCell::default(),
                account,
            };
            (
                tool.read(&declaration, &lookups),
                lookups.found.into_inner(),
            )
        };
        let (mut set, mut found) = read(parent.account.as_ref());
        if parent.account.is_none() && set.account.is_some() {
            // Read again as that account, whose objects may now be used. They must not change the account itself.
            let account = set.account.take();
            (set, found) = read(account.as_ref());
            set.account = account;
        }
        found.secrets.learn(&manifest, &object.directives.decrypted);
        let is_guessed =
            !declaration.only_lists && !self.surroundings.has_cluster && StandIns::are_in(object);
        let unknown = "it has a value from an encrypted file or from the cluster, which is not known here; give the key, or use --diff";
        let refusal = found.error.or(is_guessed.then(|| unknown.into()));
        let is_whole = found.unanswered.is_empty();
        self.found.unanswered.extend(found.unanswered);
        let declared = Declared {
            origin: origin(object),
            secrets: found.secrets,
            key,
            set,
        };
        let entry = Entry::declared(
            &name,
            (object, declared),
            parent,
            refusal,
            self.surroundings,
        );
        let expand = tools.clone();
        (Entry { expand, ..entry }, is_whole)
    }

    fn check_dependencies(&mut self) {
        for entry in self.declared.values() {
            let Some(Declared {
                key, origin, set, ..
            }) = &entry.declared
            else {
                continue;
            };
            let mut checks = set
                .health_checks
                .iter()
                .filter(|it| !entry.health_checks().contains(it));
            let unknown = set
                .depends_on
                .iter()
                .find(|it| !self.declared.contains_key(*it));
            if let Some(unknown) = unknown.or_else(|| checks.find(|it| !self.defined.has(it))) {
                let (own, unknown) = (object_name(key), object_name(unknown));
                let why = format!(
                    "{origin}: {own}: it waits for {unknown}, which no set that could be loaded has; correct the name, or mend that set"
                );
                self.found.failures.insert(entry.name.clone(), why);
            }
        }
    }
}

fn origin(object: &Object) -> Origin {
    let of_chart = || Origin {
        file: "a chart".into(),
        line: 1,
    };
    object.origin.clone().unwrap_or_else(of_chart)
}
