//! The body that we send for an object: its manifest, less what we leave to others.

use serde::Serialize;
use serde_json::Value;

use super::shared_field::{DeclaredDigests, Resolution, SharedField};
use crate::{
    inventory::Owner,
    object::{
        Digest, Key, Live, Object, TemplateChecksums,
        controller_fields::{self, Field, FieldRule, Holder},
        fields::{Manager, env},
        marks,
        path::{self, Location, PathStep},
    },
};

pub struct Body {
    pub value: Value,
    /// The digest of the manifest with the checksums that are sent, so it does not reveal the database's checksums.
    pub digest: Digest,
    /// The checksums in the pod template. `None` if they are the database's own.
    checksums: Option<TemplateChecksums>,
    /// Places that hold the live value rather than the manifest's.
    pub left_alone: Vec<Location>,
    /// The fields that are left out because they are a controller's.
    pub ceded: Vec<Ceded>,
}

#[derive(Clone)]
pub struct Ceded {
    pub in_live: Location,
    in_body: Location,
    /// The value for an object that replaces the live one.
    initial: Value,
}

impl Ceded {
    pub fn restore(&self, body: &mut Value) {
        path::create(body, &self.in_body, self.initial.clone());
    }
}

impl Body {
    pub fn of(key: &Key, object: &Object) -> Self {
        Self::with_checksums(key, object, |_| TemplateChecksums::default())
    }

    /// `checksums` is given the manifest, and says what its pod template gets.
    pub fn with_checksums(
        key: &Key,
        object: &Object,
        checksums: impl FnOnce(&Value) -> TemplateChecksums,
    ) -> Self {
        let mut value = object.value();
        let checksums = Some(checksums(&value)).filter(|checksums| checksums.write_to(&mut value));
        let mut digest = object.digest;
        if checksums.is_some() {
            digest = Digest::of(&value);
            if let Some(Value::Object(metadata)) = value.pointer_mut("/spec/template/metadata") {
                metadata.retain(|name, map| name != "annotations" || *map != serde_json::json!({}));
            }
        }

        if let Some(metadata) = value["metadata"].as_object_mut() {
            match key.namespace() {
                Some(namespace) => metadata.insert("namespace".into(), namespace.into()),
                None => metadata.remove("namespace"),
            };
        }
        if let Some(mark) = object.directives.decrypted.to_mark() {
            annotate(&mut value, marks::DECRYPTED, mark.into());
        }
        let slots = controller_fields::slots(key.kind_str(), &value);
        path::remove_all(&mut value, slots);
        name_service_account_twice(key, &mut value);
        drop_repeats(key, &mut value);
        clear_omitted_rights(key, &mut value);
        Self {
            value,
            digest,
            checksums,
            left_alone: Vec::new(),
            ceded: Vec::new(),
        }
    }

    /// The places whose live value stays, by what the cache knows of an object with this digest.
    pub fn left_to_controllers(&self, live: &Live, exclusive: bool) -> Vec<Location> {
        if live.contributions.is_empty() {
            return Vec::new();
        }
        let declared = DeclaredDigests::of(&live.key, &self.value);
        let staying = live.contributions.iter().filter(|contribution| {
            let shared = SharedField {
                field: &contribution.field,
                manifest: &self.value,
                actual: &contribution.value,
                holder: contribution.holder,
                last: Some(&declared),
                exclusive,
            };
            contribution.field.applies_to(&self.value) && shared.resolve() == Resolution::Live
        });
        staying
            .filter_map(|contribution| contribution.field.locate(&self.value))
            .collect()
    }

    /// Keeps what controllers have filled in or added. `is_applied` says that `live` has this digest. Returns the
    /// digests to store in an annotation, if a later apply will need to know what this manifest had.
    pub fn share(
        &mut self,
        key: &Key,
        live: &Value,
        is_applied: bool,
        exclusive: bool,
    ) -> Option<DeclaredDigests> {
        let declared = DeclaredDigests::of(key, &self.value);
        let mut has_entries_of_others = false;
        let last = match is_applied {
            true => Some(declared.clone()),
            false => DeclaredDigests::read(live),
        };
        for field in Field::all(key.kind_str(), &self.value) {
            let (Some(in_body), Some(in_live)) = (field.locate(&self.value), field.locate(live))
            else {
                continue;
            };
            let (wanted, actual) = (field.value(&self.value), field.value(live));
            let is_extended = matches!(field.rule(), FieldRule::Extends(_));
            if actual.is_null() || (actual == wanted && !is_extended) {
                continue;
            }
            let shared = SharedField {
                field: &field,
                manifest: &self.value,
                actual,
                holder: field.holder(live),
                last: last.as_ref(),
                exclusive,
            };
            let is_ours = shared.holder == Holder::Us
                || Manager::ours(live).is_some_and(|ours| field.is_held_by(ours));
            match shared.resolve() {
                Resolution::Manifest => continue,
                Resolution::Merged(merged) => _ = path::create(&mut self.value, &in_body, merged),
                // Leaving out a field that we hold would remove it.
                Resolution::Live if is_ours => {
                    path::create(&mut self.value, &in_body, actual.clone());
                    self.left_alone.push(in_body);
                }
                Resolution::Live => {
                    let initial = if is_extended { actual } else { wanted }.clone();
                    remove_with_empty_parents(&mut self.value, &in_body);
                    self.ceded.push(Ceded {
                        in_live,
                        in_body,
                        initial,
                    });
                }
            }
            has_entries_of_others |= is_extended;
        }
        (has_entries_of_others || !declared.is_empty()).then_some(declared)
    }

    /// Adds the mark that says which checksums the pod template was given.
    pub fn note_checksums(&mut self) {
        let checksums = self.checksums.take();
        self.note(marks::CHECKSUMS, checksums);
    }

    /// Adds an annotation with the mark as JSON, if there is one.
    pub fn note(&mut self, name: &str, mark: Option<impl Serialize>) {
        if let Some(text) = mark.and_then(|mark| serde_json::to_string(&mark).ok()) {
            annotate(&mut self.value, name, text.into());
        }
    }

    /// Leaves the `syncpod.dev/ignore` paths, and an autoscaled replica count, as they are in `live`.
    ///
    /// Leaving out a field that only we own would reset it, so the live value is sent back. The
    /// write carries the version that was read, which makes that safe.
    pub fn leave_alone(&mut self, object: &Object, autoscaled: bool, live: &Value) {
        let locate = |root: &Value| {
            let mut found = object.directives.ignored_in(root);
            found.extend(autoscaled.then(replicas));
            found.retain(|location| !is_identity(location));
            found
        };
        for theirs in locate(live) {
            if let Some(value) = path::get(live, &theirs)
                && let Some(ours) = counterpart(&theirs, live, &self.value)
                && path::create(&mut self.value, &ours, value.clone())
            {
                self.left_alone.push(ours);
            }
        }
        // An ignored field that someone removed stays removed, unless its list item is new and so is being created.
        let mut removed = locate(&self.value);
        let is_absent = |theirs: Location| path::get(live, &theirs).is_none();
        removed.retain(|ours| counterpart(ours, &self.value, live).is_some_and(is_absent));
        // Once the autoscaler owns the count, we give it up. If we shared it, its value would still look applied
        // after the autoscaler is deleted.
        let has_scaled = |manager: Manager| {
            manager.subresource() == Some("scale") && manager.holds(live, &replicas())
        };
        removed.extend((autoscaled && Manager::all(live).any(has_scaled)).then(replicas));
        self.left_alone.extend(removed.iter().cloned());
        path::remove_all(&mut self.value, removed);
    }

    pub fn mark(&mut self, owner: &Owner, key: &Key, adopted: bool) {
        owner.mark(&mut self.value, key, self.digest, adopted);
    }
}

pub fn replicas() -> Location {
    in_spec("replicas")
}

pub fn in_spec(field: &str) -> Location {
    path::of_keys(&["spec", field])
}

/// Whether this is, or holds, a field that says which object and which version of it this is.
fn is_identity(location: &[PathStep]) -> bool {
    match location {
        [] => true,
        [PathStep::Field(top)] => {
            matches!(top.as_str(), "apiVersion" | "kind" | "metadata" | "status")
        }
        [PathStep::Field(top), PathStep::Field(field), ..] if top == "metadata" => {
            !matches!(field.as_str(), "labels" | "annotations")
        }
        _ => false,
    }
}

/// Where `location` of `from` is in `to`. List items correspond by name where they have one,
/// since others may have added items.
pub fn counterpart(location: &[PathStep], mut from: &Value, mut to: &Value) -> Option<Location> {
    let mut found = Vec::new();
    for step in location {
        let step = match step {
            PathStep::Field(name) => {
                (from, to) = (&from[name], &to[name]);
                step.clone()
            }
            PathStep::Index(index) => {
                let (item, list) = (&from[index], to.as_array()?);
                let index = match item.get("name") {
                    Some(name) => list.iter().position(|other| other["name"] == *name)?,
                    None => *index,
                };
                (from, to) = (item, list.get(index)?);
                PathStep::Index(index)
            }
        };
        found.push(step);
    }
    Some(found)
}

fn annotate(root: &mut Value, name: &str, text: Value) {
    let place = path::of_keys(&["metadata", "annotations", name]);
    path::create(root, &place, text);
}

/// Server-side apply refuses a list that has a name twice. The loader drops only the `env` repeats of the common
/// workloads, because dropping more there would change stored digests.
fn drop_repeats(key: &Key, value: &mut Value) {
    let pointer = match key.kind_str() {
        "Pod" => "/spec",
        "PodTemplate" => "/template/spec",
        "CronJob.batch" => "/spec/jobTemplate/spec/template/spec",
        "DaemonSet.apps"
        | "Deployment.apps"
        | "StatefulSet.apps"
        | "ReplicaSet.apps"
        | "Job.batch"
        | "ReplicationController"
        | "DeploymentConfig.apps.openshift.io" => "/spec/template/spec",
        _ => return,
    };
    if matches!(key.kind().name(), "PodTemplate" | "DeploymentConfig") {
        env::drop_overridden(value, pointer);
    }
    let spec = value.pointer_mut(pointer);
    if let Some(Value::Array(secrets)) = spec.and_then(|spec| spec.get_mut("imagePullSecrets")) {
        let mut seen = std::collections::HashSet::new();
        secrets.retain(|secret| seen.insert(secret.to_string()));
    }
}

/// OpenShift keeps no field ownership for its roles and bindings, so rights that leave the manifest
/// go only if they are cleared. It also fills `userNames` and `groupNames` from `subjects`, and
/// ignores `subjects` while either is set.
fn clear_omitted_rights(key: &Key, value: &mut Value) {
    let fields: &[&str] = match key.kind_str().strip_suffix(".authorization.openshift.io") {
        Some("RoleBinding" | "ClusterRoleBinding") => &["subjects", "userNames", "groupNames"],
        Some("Role" | "ClusterRole") if value["aggregationRule"].is_null() => &["rules"],
        _ => return,
    };
    if let Some(object) = value.as_object_mut() {
        for name in fields {
            object.entry(*name).or_insert(Value::Null);
        }
    }
}

/// The server copies `serviceAccountName` to the deprecated `serviceAccount`, and back if the first is dropped. So
/// we send both, and removing the name from the manifest removes both.
fn name_service_account_twice(key: &Key, value: &mut Value) {
    let pointer = match key.kind_str() {
        "CronJob.batch" => "/spec/jobTemplate/spec/template/spec",
        _ if key.kind().group() == "apps" => "/spec/template/spec",
        _ => return,
    };
    if let Some(spec) = value.pointer_mut(pointer).and_then(Value::as_object_mut)
        && let Some(name) = spec.get("serviceAccountName").cloned()
    {
        spec.entry("serviceAccount").or_insert(name);
    }
}

/// Also removes the maps that this leaves empty, because applying an empty map would claim it as a value.
fn remove_with_empty_parents(root: &mut Value, mut location: &[PathStep]) {
    while let [parent @ .., PathStep::Field(_)] = location {
        path::remove_all(root, vec![location.to_vec()]);
        let map = path::get(root, parent).and_then(Value::as_object);
        if !map.is_some_and(|map| map.is_empty()) {
            return;
        }
        location = parent;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sent(ignore: &str, spec: Value, live: Value) -> Value {
        let metadata = json!({"name": "a", "annotations": {"syncpod.dev/ignore": ignore}});
        let object = Object::new(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            None,
        )
        .unwrap();
        let mut body = Body::of(&object.key, &object);
        body.leave_alone(&object, false, &json!({"spec": live}));
        body.value["spec"].take()
    }

    #[test]
    fn an_ignored_field_follows_its_item_past_an_injected_one() {
        let wanted =
            json!({"containers": [{"name": "app", "image": "v1"}, {"name": "new", "image": "v1"}]});
        let live = json!({"containers": [{"name": "proxy", "image": "p"}, {"name": "app", "image": "v2"}]});
        let expected =
            json!({"containers": [{"name": "app", "image": "v2"}, {"name": "new", "image": "v1"}]});
        assert_eq!(sent("$.spec.containers[*].image", wanted, live), expected);
    }

    #[test]
    fn an_ignored_field_stays_removed_and_stays_set() {
        assert_eq!(
            sent("$.spec.a\n$.spec.b", json!({"a": 1}), json!({"b": 2})),
            json!({"b": 2})
        );
    }
}
