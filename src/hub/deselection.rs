//! Removes a target's finalizer from objects in Namespaces that it no longer receives. Its link
//! does not watch those, and an agent may have no rights there.

use std::collections::{BTreeSet, HashMap};

use tokio::{sync::mpsc::unbounded_channel, time::sleep};

use super::{
    api,
    finalizers::{self, FinalizerError, GRACE},
    options::RETRY,
    requests::namespace_key,
    state::Hub,
};
use crate::{cluster::Reflector, object::apis};

/// A finalizer, and a Namespace in which it belongs.
type FinalizerPlaces = BTreeSet<(String, String)>;

pub async fn run(hub: &Hub) -> ! {
    let (sender, mut changes) = unbounded_channel();
    let targets = hub.watches.of(&api::targets(), &sender);
    let namespaces = hub.watches.of(&apis::namespaces(), &sender);
    // The selection at the last check. It starts as `None`, which forces a sweep for finalizers that an
    // earlier process left.
    let mut swept: Option<FinalizerPlaces> = None;
    let mut specs = Vec::new();
    loop {
        let mut burst = Vec::new();
        changes.recv_many(&mut burst, usize::MAX).await;
        if targets.check().is_err() || namespaces.check().is_err() {
            continue;
        }
        hub.refresh_targets(&targets);
        let now = Vec::from_iter(
            hub.targets()
                .iter()
                .map(|it| (it.uid.clone(), it.generation, it.status.finalized.len())),
        );
        let is_only_status = burst.iter().all(|it| {
            it.key()
                .is_some_and(|key| key.kind() == api::targets().kind)
        });
        if std::mem::replace(&mut specs, now) == specs && is_only_status {
            continue;
        }
        let selection = selection(hub, &namespaces);
        let exists = |(_, name): &(String, String)| namespaces.get(&namespace_key(name)).is_some();
        if swept
            .as_ref()
            .is_none_or(|swept| swept.difference(&selection).any(exists))
        {
            sleep(GRACE).await;
            while let Err(error) = sweep(hub, &namespaces).await {
                tracing::warn!(
                    "cannot remove finalizers from Namespaces that are not selected: {error}"
                );
                sleep(RETRY.cap).await;
            }
        }
        swept = Some(selection);
    }
}

fn selection(hub: &Hub, namespaces: &Reflector) -> FinalizerPlaces {
    let mut targets = hub.targets();
    targets.retain(|target| !target.status.finalized.is_empty());
    let mut selection = FinalizerPlaces::new();
    for live in namespaces.all() {
        let namespace = live.value();
        let receivers = targets
            .iter()
            .filter(|target| hub.selects(target, &namespace));
        selection.extend(receivers.map(|target| (target.finalizer(), live.key.name().into())));
    }
    selection
}

async fn sweep(hub: &Hub, namespaces: &Reflector) -> Result<(), FinalizerError> {
    let targets = hub.targets();
    let names = HashMap::<_, _>::from_iter(
        targets
            .iter()
            .map(|target| (target.finalizer(), target.name())),
    );
    // Reads the caches at each call, because a Namespace may be selected again during the sweep.
    let is_stale = |namespace: &str, finalizer: &str| {
        let target = names.get(finalizer).and_then(|name| hub.target(name));
        let both = target.zip(namespaces.get(&namespace_key(namespace)));
        both.is_some_and(|(target, live)| {
            target.spec_error.is_none() && !hub.selects(&target, &live.value())
        })
    };
    for resource in BTreeSet::from_iter(targets.iter().flat_map(|target| &target.status.finalized))
    {
        while finalizers::sweep(hub, resource, &is_stale).await? {}
    }
    Ok(())
}
