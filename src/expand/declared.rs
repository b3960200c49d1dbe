//! The input of a reader of Flux's or Argo CD's objects, and the set that it returns.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    bundle::Form,
    object::{Key, Kind},
    release::AutoRollback,
    render::recipe::Recipe,
};

/// What becomes of an object in a set's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Applied,
    /// It becomes a set.
    Set,
    /// Other objects refer to it, and it is not applied.
    Reference,
    /// It is the tool's own install or settings, or serves its alerts or image updates. It can be referred to.
    LeftOut,
}

/// An object that becomes a set.
pub struct Declaration<'a> {
    /// The key always has a Namespace.
    pub key: &'a Key,
    pub manifest: &'a Value,
    /// The folder of `-f`, from the top of its source, if this object is in the output of that folder.
    pub root_path: Option<&'a str>,
    /// Whether the set only has to show which sets it declares. A value that is unknown is no error then.
    pub only_lists: bool,
}

/// The objects that a declaration refers to: from the platform's own output, or else from the cluster.
/// Without a cluster, the others are absent.
pub trait References {
    /// A Secret has all its values in `data`, in base64.
    fn get(&self, key: &Key) -> Option<Value>;

    /// Only from the platform's output, so the cluster is not asked.
    fn get_declared(&self, key: &Key) -> Option<Value>;

    /// The objects that configure the tool, from the output of the sets that are no tenant's.
    fn settings(&self) -> &[Value] {
        &[]
    }

    /// The objects of a kind from the platform's output and from the cluster, sorted by name. With `label`, only
    /// those that have it.
    fn list(&self, kind: &Kind, namespace: &str, label: Option<&str>) -> Vec<Value>;

    /// The manifest of the set that has taken the place of the root, once that is known.
    fn root_declaration(&self) -> Option<Value> {
        None
    }

    /// False in a mode that needs no cluster. An object that is absent may then be there after all.
    fn has_cluster(&self) -> bool;
}

/// How far a set must have come before the sets that depend on it start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Awaited {
    Applied,
    /// It is ready.
    #[default]
    Ready,
    /// The set is ready, and each set that it declares has reached its own `Awaited` state.
    WithChildren,
}

/// A reader fills in all that it can read, also of an object that it refuses.
#[derive(Clone)]
pub struct DeclaredSet {
    /// An error names the field and the remedy, and quotes no value. The caller puts the object's name before it.
    pub recipe: Result<Arc<dyn Recipe>, String>,
    /// The folder of `-f` is this set's own, so it takes the place of the set of that folder.
    pub is_root: bool,
    /// The set would install Flux or Argo CD itself, so it is listed but has no objects.
    pub is_left_out: bool,

    /// For `--print-sets`: the Namespace, a path or address without a login, and the form as far as it is known.
    pub namespace: String,
    pub source: String,
    pub form: Option<Form>,
    /// Whether objects that name no Namespace get `namespace`.
    pub places_objects: bool,
    pub creates_namespace: bool,

    /// The sets that this one waits for, by the keys of the objects that declare them.
    pub depends_on: Vec<Key>,
    /// The set waits for the sets in earlier waves that have the same parent.
    pub wave: i32,
    pub awaited: Awaited,
    /// Objects that must be ready for the set to be. They may declare sets, be in any set, or be made by a
    /// controller.
    pub health_checks: Vec<Key>,
    /// As `wait: all`, and as the entries of `health` in a `sync.yaml`.
    pub waits_for_all: bool,
    pub health_rules: Vec<Value>,

    pub account: Option<Key>,
    pub is_suspended: bool,
    pub keeps_orphans: bool,
    /// Whether its objects stay when the set goes.
    pub keeps_objects: bool,
    /// Whether an object is deleted and created again when an immutable field changes.
    pub recreates: bool,
    pub timeout: Option<Duration>,
    /// The timeout if neither the object nor `--timeout` gives one.
    pub default_timeout: Option<Duration>,
    /// `None` leaves it to the flag.
    pub rollback_on_failure: Option<AutoRollback>,
}

impl DeclaredSet {
    /// `read` fills in the fields and returns the recipe. What it has filled in before a refusal stays.
    pub(super) fn filled_by(
        namespace: &str,
        read: impl FnOnce(&mut Self) -> Result<Arc<dyn Recipe>, String>,
    ) -> Self {
        let mut set = Self::new(namespace, Err("it has not been read yet".into()));
        set.recipe = read(&mut set);
        set
    }

    /// A set with safe defaults: it deletes nothing, and waits for nothing.
    pub fn new(namespace: &str, recipe: Result<Arc<dyn Recipe>, String>) -> Self {
        Self {
            recipe,
            is_root: false,
            is_left_out: false,
            namespace: namespace.into(),
            source: String::new(),
            form: None,
            places_objects: false,
            creates_namespace: false,
            depends_on: Vec::new(),
            wave: 0,
            awaited: Awaited::default(),
            health_checks: Vec::new(),
            waits_for_all: false,
            health_rules: Vec::new(),
            account: None,
            is_suspended: false,
            keeps_orphans: true,
            keeps_objects: true,
            recreates: false,
            timeout: None,
            default_timeout: None,
            rollback_on_failure: None,
        }
    }
}
