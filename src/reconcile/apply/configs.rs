//! Gathers what ties workloads to their ConfigMaps and Secrets. It makes no request.

use crate::{
    bundle,
    cluster::Seen,
    object::{Checksum, Key, Live, Object, pod},
    plan::{
        DesiredSet, Outcome, Reason,
        apply::checksums::{Configs, UsedConfig},
    },
    reconcile::Context,
};

pub fn of(context: &Context, key: &Key, object: &Object) -> Configs {
    if bundle::has_checksums(key) {
        let mut used = used_by(context, key, object);
        used.extend(missing_from_input(context, key, object));
        Configs {
            used,
            ..Configs::default()
        }
    } else if matches!(key.kind_str(), "ConfigMap" | "Secret") {
        of_config(context, key, object)
    } else {
        Configs::default()
    }
}

fn of_config(context: &Context, key: &Key, object: &Object) -> Configs {
    let users = context.applying.configs.users(&context.desired(), key);
    let is_hook = object.directives.hook.is_some();
    let is_bundle_applied = !users.is_empty() && context.is_bundle_applied();
    // A hook may be created after its users have had their turn.
    let is_behind = |user: &&Key| {
        let has_had_turn = || context.outcomes.is_applied(user);
        !(is_bundle_applied || (is_hook && has_had_turn()))
    };
    let last_mark = context.applying.configs.last_mark(key);
    Configs {
        used: Vec::new(),
        users_if_absent: users.iter().filter(is_behind).cloned().collect(),
        new_key: object.is_confidential().then(random_key),
        users,
        last_mark,
    }
}

fn used_by(context: &Context, key: &Key, object: &Object) -> Vec<UsedConfig> {
    let desired = context.desired();
    // The loader does not know the default Namespace, so one name may match in several.
    let used = |matches: &[Checksum]| {
        let configs = Vec::from_iter(matches.iter().map(|it| desired.key_on_cluster(&it.config)));
        let is_public = |config: &Key| desired.get(config).is_some_and(|it| !it.is_confidential());
        let config = configs
            .iter()
            .find(|config| config.namespace() == key.namespace());
        let live = config.and_then(|config| context.cached(config));
        let live = live.as_deref();
        let written = || context.applying.configs.last_mark(config?);
        UsedConfig {
            annotation: matches[0].annotation.clone(),
            is_withheld: config.is_some_and(|it| !is_applied(context, &desired, it, live)),
            is_confidential: !configs.iter().all(is_public),
            mark: match live {
                Some(live) if context.is_preview() => written().or(live.content.clone()),
                Some(live) => live.content.clone(),
                None => written(),
            },
        }
    };
    let by_name = object
        .checksums
        .chunk_by(|a, b| a.annotation == b.annotation);
    by_name.map(used).collect()
}

/// Whether the cluster has had the bundle's version of a config.
fn is_applied(context: &Context, desired: &DesiredSet, config: &Key, live: Option<&Live>) -> bool {
    let has_version = |live: &Live| {
        let is_desired = |digest| desired.has_version(config, digest);
        context.config.owner.owns(live) && live.digest.is_some_and(is_desired)
    };
    // A workload keeps the checksum of a config that a preview may not read.
    let is_unread = |it: Outcome| it.reason.as_deref() == Some(&Reason::NotReadable);
    if context.is_known_read_only() && context.outcomes.of_desired(config).is_some_and(is_unread) {
        return true;
    }
    // A hook is applied only in its events, so the cluster says which version there is.
    match desired.hook(config) {
        Some(_) => live.is_none_or(has_version),
        None => context.outcomes.is_applied(config) || live.is_some_and(has_version),
    }
}

/// The set's live configs that the bundle may lack only because an input was empty. Dropping their checksums would
/// restart the workload, and so would their return.
fn missing_from_input(context: &Context, key: &Key, object: &Object) -> Vec<UsedConfig> {
    let (desired, policy) = (context.desired(), &context.config.policy);
    if !desired.has_empty_input(policy) {
        return Vec::new();
    }
    let is_missing = |(kind, name): &(&str, &str)| {
        let config = Key::new(&(*kind).into(), key.namespace(), name);
        let seen = context.cache.get(&config);
        let is_ours = matches!(seen, Seen::Present(live) if context.config.owner.owns(&live));
        is_ours && desired.get(&config).is_none()
    };
    let withheld = |(kind, name)| UsedConfig {
        annotation: bundle::checksum_annotation(kind, name),
        is_withheld: true,
        is_confidential: true,
        mark: None,
    };
    let manifest = object.value();
    let configs = pod::configs(pod::spec(&manifest)).into_iter();
    configs.filter(is_missing).map(withheld).collect()
}

fn random_key() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}
