//! What the guards on deletion share in one pass: their reads, and our deletes so far.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use super::{DeletionWindow, memo::Memo};
use crate::{
    cluster::{ApiError, Cluster},
    object::{Key, Live, apis},
    plan::{Cascade, Hold, update},
    reconcile::Context,
};

/// What one guard finds: the hold, if there is one, or the read that failed.
pub(super) type GuardResult = Result<Option<Hold>, ApiError>;

pub struct Guard<'a> {
    pub(super) context: &'a Context,
    /// The graph of owners around the deletes of this pass.
    pub(super) cascade: RefCell<Cascade>,
    pub(super) reads: GuardReads,
    /// The webhook configurations that were ours when the pass began.
    pub webhooks: Vec<Key>,
    pub window: DeletionWindow,
    disowned: RefCell<BTreeSet<Key>>,
}

/// A pod that has not ended or a workload that will start one, and the keys of what it needs.
pub(super) type Consumer = (Live, BTreeSet<Key>);

/// One of the set's webhook configurations, as the server has it now.
pub(super) struct WebhookConfiguration {
    pub live: Live,
    pub services: Vec<Key>,
}

#[derive(Default)]
pub(super) struct GuardReads {
    pub our_roles: Memo<BTreeSet<Key>>,
    pub configurations: Memo<Vec<WebhookConfiguration>>,
    /// For each UID that owns a volume, Namespace or CRD, directly or not, that object.
    pub data_owners: Memo<HashMap<Box<str>, Key>>,
    pub pods: Memo<Vec<Consumer>>,
    pub workloads: Memo<Vec<Consumer>>,
}

impl<'a> Guard<'a> {
    /// A guard remembers its reads and our deletes, so one serves one pass.
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            cascade: RefCell::default(),
            reads: GuardReads::default(),
            webhooks: Vec::new(),
            window: DeletionWindow::default(),
            disowned: RefCell::default(),
        }
    }

    pub fn with_webhooks(self, webhooks: Vec<Key>) -> Self {
        Self { webhooks, ..self }
    }

    pub fn mark_deleted(&self, uid: &str) {
        self.cascade.borrow_mut().mark_deleted(uid);
    }

    pub fn mark_disowned(&self, key: &Key) {
        self.disowned.borrow_mut().insert(key.clone());
    }

    pub fn is_disowned(&self, key: &Key) -> bool {
        self.disowned.borrow().contains(key)
    }

    pub fn allows_data_loss(&self, live: &Live) -> bool {
        self.context.config.policy.allow.data || live.allows_delete
    }
}

/// Whether the object's Namespace is protected, for the kinds that this covers.
pub async fn is_protected_by_namespace(cluster: &Cluster, key: &Key) -> Result<bool, ApiError> {
    let Some(name) = key
        .namespace()
        .filter(|_| update::shares_namespace_protection(key))
    else {
        return Ok(false);
    };
    let api = apis::namespaces();
    let namespace = cluster.get(&api, &Key::new(&api.kind, None, name)).await?;
    Ok(namespace.is_some_and(|namespace| Live::new(&api.kind, &namespace).protected))
}
