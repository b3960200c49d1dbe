//! An object as we saw it on a cluster, cut down to what decisions need.

use std::sync::Arc;

use serde_json::Value;

use super::{
    ContentMark, Digest, Health, Key, Kind, NamespaceDefault, Object, Order, TemplateChecksums,
    Tool, UndatedStatus,
    controller_fields::{self, Contribution},
    default_class,
    fields::{self, FieldSet, KubectlEdit, Manager},
    hook::RunMark,
    json,
    keep::{self, KeepMark},
    marks::{
        self,
        tool_marks::{self, ToolMarks},
    },
    pod::items,
    share::{self, Share},
};

#[derive(Clone, Debug)]
pub struct Live {
    pub key: Key,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub generation: Option<i64>,
    pub terminating: bool,
    pub finalizers: Box<[Box<str>]>,
    /// The wave and dependencies that it was applied with.
    pub order: Option<Box<Order>>,
    pub hook_run: Option<Box<RunMark>>,
    pub owners: Box<[OwnerReference]>,
    /// The owner annotation. It and the marks below may be another set's, or copied from another object.
    pub owner_mark: Option<Box<str>>,
    pub part_of: Option<Box<str>>,
    pub digest: Option<Digest>,
    pub content: Option<Arc<ContentMark>>,
    pub checksums: Option<Box<TemplateChecksums>>,
    pub adopted: bool,
    pub moved: bool,
    /// Another tool that says the object is its own.
    pub tool: Option<Tool>,
    /// Whether the cluster puts such an object into every Namespace.
    pub namespace_default: Option<NamespaceDefault>,
    pub protected: bool,
    pub protectable: bool,
    pub prunable: bool,
    /// Other tools' marks against deletion.
    pub keep_marks: Box<[KeepMark]>,
    /// Other tools' marks that did not come from our manifest. One that has since left the manifest
    /// would otherwise forbid the very write that removes it.
    pub tool_marks: ToolMarks,
    /// Whether a person has agreed to lose its data.
    pub allows_delete: bool,
    /// The sets that want it besides its owner.
    pub shares: Box<[Share]>,
    /// Our `fieldsV1`, as JSON text.
    pub fields: Option<Box<str>>,
    /// Whether people added fields with kubectl.
    pub hand_edited: bool,
    pub kubectl_edits: Box<[KubectlEdit]>,
    /// The fields that controllers fill or extend, and that other managers hold.
    pub contributions: Box<[Contribution]>,
    /// Whether someone applied `stringData`, which changes `data` without taking it from us.
    pub has_string_data: bool,
    /// Whether its StorageClass or IngressClass is the cluster's default, which nobody asked for.
    pub has_default_class: bool,
    /// Filled in by readers that fetch more than metadata.
    pub health: Option<Health>,
    pub undated_status: Option<Box<UndatedStatus>>,
    pub json: Option<Box<str>>,
}

#[derive(Clone, Debug)]
pub struct OwnerReference {
    pub kind: Kind,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub controller: bool,
}

impl Live {
    /// The kind is given because items of a list, and metadata-only objects, do not carry theirs.
    pub fn new(kind: &Kind, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let text = |value: &Value| Box::<str>::from(value.as_str().unwrap_or_default());
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        let setting = |setting: marks::Setting| setting.find(metadata).and_then(marks::boolean);
        let hand_edit = |manager: Manager| {
            let mut fields = FieldSet::read(manager.fields());
            fields.split_off_reserved();
            fields.split_off_at(object, &controller_fields::sizes(kind.as_str()));
            fields.split_off_keep_marks();
            !fields.is_empty()
        };
        let owner = |owner: &Value| OwnerReference {
            kind: Kind::of(&text(&owner["apiVersion"]), &text(&owner["kind"])),
            name: text(&owner["name"]),
            uid: text(&owner["uid"]),
            controller: owner["controller"] == true,
        };
        let tool_marks = ToolMarks::of_live(metadata);
        let is_from_us = |name: &str| {
            let mut ours = Manager::all(object).filter(|it| it.name() == fields::MANAGER);
            ours.any(|manager| tool_marks::is_in(name, manager.fields()))
        };
        let namespace = metadata["namespace"].as_str();
        let key = Key::new(kind, namespace, &text(&metadata["name"]));
        Self {
            namespace_default: NamespaceDefault::of(&key, object),
            has_default_class: default_class::is_set(kind, object),
            shares: share::read(&key, metadata),
            key,
            uid: text(&metadata["uid"]),
            resource_version: text(&metadata["resourceVersion"]),
            generation: metadata["generation"].as_i64(),
            terminating: json::is_terminating(object),
            finalizers: items(&metadata["finalizers"]).map(text).collect(),
            order: Order::read(metadata).unwrap_or_default().map(Box::new),
            hook_run: RunMark::read(metadata).map(Box::new),
            owners: items(&metadata["ownerReferences"]).map(owner).collect(),
            owner_mark: annotation(marks::OWNER).map(Into::into),
            part_of: metadata["labels"][marks::PART_OF].as_str().map(Into::into),
            digest: annotation(marks::DIGEST).and_then(Digest::parse),
            content: ContentMark::read(metadata).map(Arc::new),
            checksums: marks::read_json(metadata, marks::CHECKSUMS).map(Box::new),
            adopted: metadata["annotations"][marks::ADOPTED] == "true",
            moved: metadata["annotations"][marks::MOVED] == "true",
            tool: Tool::ALL.into_iter().find(|tool| tool.claims(object)),
            protected: marks::PROTECT.any_is(metadata, true),
            protectable: setting(marks::PROTECTABLE).unwrap_or(true),
            prunable: !marks::PRUNE.any_is(metadata, false) && !keep::is_kept_by_helm(metadata),
            keep_marks: KeepMark::all(&tool_marks),
            tool_marks: tool_marks.without(is_from_us),
            allows_delete: setting(marks::ALLOW_DELETE) == Some(true),
            fields: fields::ours(object).map(|fields| json::to_text(&fields).into()),
            hand_edited: Manager::others(object)
                .any(|manager| manager.is_kubectl() && hand_edit(manager)),
            kubectl_edits: KubectlEdit::all(object),
            contributions: Contribution::all(kind.as_str(), object),
            has_string_data: Manager::others(object)
                .any(|manager| manager.fields().get("f:stringData").is_some()),
            health: None,
            undated_status: None,
            json: None,
        }
    }

    /// Whether its owner, or a set that shares it, has applied the manifest with this digest.
    pub fn has_version(&self, digest: Digest) -> bool {
        let is_shared = |share: &Share| *share.digest == digest.to_string();
        self.digest == Some(digest) || self.shares.iter().any(is_shared)
    }

    /// Whether this manifest has been applied to it. A workload's checksums do not count: whether
    /// they are current depends on its configs.
    pub fn has_applied(&self, object: &Object) -> bool {
        let has_with = |checksums: &TemplateChecksums| {
            let mut manifest = object.value();
            checksums.write_to(&mut manifest);
            let is_used = |name: &String| object.checksums.iter().any(|it| it.annotation == *name);
            checksums.0.keys().all(is_used) && self.digest == Some(Digest::of(&manifest))
        };
        self.has_version(object.digest) || self.checksums.as_deref().is_some_and(has_with)
    }

    /// The same object under the key that it is stored with.
    pub fn as_stored(&self) -> Self {
        Self {
            key: self.key.as_stored(),
            ..self.clone()
        }
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owners.iter().find(|owner| owner.controller)
    }

    /// The finalizers that would keep the object after a delete. A Namespace also has `kubernetes` in its spec.
    pub fn blocking_finalizers(&self) -> Vec<Box<str>> {
        let of_spec = (self.key.kind_str() == "Namespace").then(|| "kubernetes".into());
        self.finalizers.iter().cloned().chain(of_spec).collect()
    }

    pub fn our_fields(&self) -> Value {
        parse(self.fields.as_deref())
    }

    /// The whole object; null unless its reader kept it.
    pub fn value(&self) -> Value {
        parse(self.json.as_deref())
    }
}

fn parse(json: Option<&str>) -> Value {
    json.and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}
