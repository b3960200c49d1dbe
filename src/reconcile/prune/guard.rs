//! Asks in turn the guards that look beyond the object itself. A read that fails holds the delete.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use serde_json::Value;

use super::{
    DeletionWindow, data_guard,
    memo::Memo,
    own_pod_guard,
    usage_guard::{self, User},
    webhook_guard::{self, Configuration},
};
use crate::{
    cluster::{ApiError, Cause, Cluster},
    object::{Key, Live, apis},
    plan::{Cascade, Hold, prune, update},
    reconcile::Context,
};

/// What one guard finds: the hold, if there is one, or the read that failed.
pub(super) type GuardResult = Result<Option<Hold>, ApiError>;

pub struct Guard<'a> {
    pub(super) context: &'a Context,
    /// The graph of owners around the deletes of this pass.
    pub(super) cascade: RefCell<Cascade>,
    pub(super) reads: Reads,
    /// The webhook configurations that were ours when the pass began.
    pub webhooks: Vec<Key>,
    pub window: DeletionWindow,
    disowned: RefCell<BTreeSet<Key>>,
}

#[derive(Default)]
pub(super) struct Reads {
    pub our_roles: Memo<BTreeSet<Key>>,
    pub configurations: Memo<Vec<Configuration>>,
    /// For each UID that owns a volume, Namespace or CRD, directly or not, that object.
    pub data_owners: Memo<HashMap<Box<str>, Key>>,
    pub pods: Memo<Vec<User>>,
    pub workloads: Memo<Vec<User>>,
}

impl<'a> Guard<'a> {
    /// A guard remembers its reads and our deletes, so one serves one pass.
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            cascade: RefCell::default(),
            reads: Reads::default(),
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

    pub async fn before_deletion(&self, live: &Live, object: &Value) -> Option<Hold> {
        if !self.context.config.policy.kind.checks_dependents() {
            return None;
        }
        let live = &live.as_stored();
        let allow_data = self.allows_data_loss(live);
        if let Some(hold) = hold_if_unchecked(own_pod_guard::check(self, live, object).await) {
            return Some(hold);
        }
        if let Some(hold) = hold_if_unchecked(webhook_guard::check(self, live, object).await) {
            return Some(hold);
        }
        if !allow_data
            && let Some(hold) = hold_if_unreadable(data_guard::check(self, live, object).await)
        {
            return Some(hold);
        }
        match usage_guard::check_pods(self, &live.key).await {
            Ok(None) => {}
            // `--allow-prune data` makes up for a missing right, but not for a read that may succeed next time.
            Err(error) if error.cause != Cause::Forbidden => {
                return Some(Hold::Unchecked(error.into()));
            }
            Err(_) if allow_data => {}
            verdict => return hold_if_unreadable(verdict),
        }
        hold_if_unchecked(usage_guard::check_workloads(self, &live.key).await)
    }

    pub fn allows_data_loss(&self, live: &Live) -> bool {
        self.context.config.policy.allow.data || live.allows_delete
    }

    /// With `keeps_dependents`, what the object owns is orphaned rather than deleted.
    pub async fn before_recreation(
        &self,
        live: &Live,
        object: &Value,
        keeps_dependents: bool,
    ) -> Option<Hold> {
        if let Some(verifier) = &self.context.config.verifier
            && let Some(hold) = verifier.before_recreation().await
        {
            return Some(hold);
        }
        let stored = live.as_stored();
        if let Some(hold) = hold_if_unreadable(own_pod_guard::check(self, &stored, object).await)
            .filter(|_| !keeps_dependents)
        {
            return Some(hold);
        }
        if self.allows_data_loss(live) {
            return None;
        }
        let live = Live {
            adopted: live.adopted || !self.context.config.owner.owns(live),
            ..live.clone()
        };
        match keeps_dependents {
            true => prune::foreign_content(&live, object),
            false => hold_if_unreadable(data_guard::check(self, &live, object).await),
        }
    }
}

/// No flag lifts this hold.
fn hold_if_unchecked(verdict: GuardResult) -> Option<Hold> {
    verdict.unwrap_or_else(|error| Some(Hold::Unchecked(error.into())))
}

/// `--allow-prune data` lifts this hold.
fn hold_if_unreadable(verdict: GuardResult) -> Option<Hold> {
    verdict.unwrap_or_else(|error| Some(Hold::Unreadable(error.into())))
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
