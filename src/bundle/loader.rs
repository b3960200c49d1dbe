//! Turns each document into objects as it is read, so that only one parsed tree is held at a time.

use std::{collections::BTreeSet, error::Error, sync::Arc};

use serde_json::Value;

use super::{
    File, Problems, check, checksum, ciphertext, dependencies, foreign, has_checksums,
    namespaces::FolderNamespaces,
    problem::{Fault, Findings},
    repeated_env,
    targets::Translations,
    tidy,
    translation::Draft,
    yaml::{self, Document},
};
use crate::object::{
    Hook, Key, Object, Order, Origin, keep, marks,
    secret::{DecryptedFields, is_secret},
};

pub struct ManifestLoader {
    translations: Translations,
    namespaces: FolderNamespaces,
    objects: Vec<Arc<Object>>,
    /// See [`super::Input::earlier`].
    earlier: Vec<Arc<Object>>,
    ignore_waves: bool,
    test_hooks: Vec<Key>,
    /// Whether some manifest was not loaded. Translations without an object are then not reported,
    /// since they may be for that manifest.
    incomplete: bool,
}

/// What the manifests of one file have in common.
struct FileContext<'a> {
    file: &'a File,
    namespace: Option<&'a str>,
    decrypted: &'a DecryptedFields,
}

impl ManifestLoader {
    pub fn new(
        translations: Translations,
        namespaces: FolderNamespaces,
        earlier: Vec<Arc<Object>>,
        ignore_waves: bool,
    ) -> Self {
        Self {
            translations,
            namespaces,
            objects: Vec::new(),
            earlier,
            ignore_waves,
            test_hooks: Vec::new(),
            incomplete: false,
        }
    }

    pub fn read(&mut self, file: Result<File, Problems>, findings: &mut Findings) {
        let file = match &file {
            Ok(file) => file,
            Err(problems) => {
                self.incomplete = true;
                return findings.problems.append(problems);
            }
        };
        if file.is_lfs_pointer() {
            self.incomplete = true;
            return findings.problem(&file.name, format!("this {}", foreign::LFS_POINTER));
        }
        let namespace = self.namespaces.of_folder(&file.folder);
        let context = FileContext {
            file,
            namespace: namespace.as_deref(),
            decrypted: &file.decrypted,
        };
        let read_all = yaml::read_manifests(file, findings, |document, findings| {
            self.document(document, &context, findings)
        });
        self.incomplete |= !read_all || file.hides_objects;
    }

    /// Takes objects that an earlier load has made from the same manifests and translations.
    pub fn keep(&mut self, objects: Vec<Arc<Object>>) {
        self.namespaces.of_folder("");
        self.translations.assume_matched();
        self.objects
            .extend(objects.into_iter().map(checksum::without_annotations));
    }

    /// The objects, sorted by key, and the top-level values that have gone into Secrets.
    pub fn finish(mut self, findings: &mut Findings) -> (Vec<Arc<Object>>, BTreeSet<String>) {
        self.namespaces.correct_scopes(&mut self.objects);
        // Local config may repeat a key, as kpt's package context does in every package.
        let rank = |object: &Object| object.directives.local.then_some(*object.digest.as_bytes());
        self.objects
            .sort_by(|a, b| a.key.cmp(&b.key).then_with(|| rank(a).cmp(&rank(b))));
        self.objects
            .dedup_by(|later, first| later.directives.local && later.key == first.key);
        for [first, second] in self.objects.array_windows() {
            if let (true, Some(one), Some(other)) =
                (first.key == second.key, &first.origin, &second.origin)
            {
                findings.in_object(
                    other,
                    &second.key,
                    format!("is also defined at {one}; remove or rename one"),
                );
            }
        }
        for (object, mistake) in check::bad_custom_names(&self.objects) {
            learn_refused(&object.value(), &object.directives.decrypted, findings);
            if let Some(origin) = &object.origin {
                findings.problem(format_args!("{origin}: {}", object.key.kind_str()), mistake);
            }
        }
        self.objects
            .iter()
            .for_each(|it| learn_object(it, findings));
        if !self.incomplete {
            self.namespaces.report_unused(findings);
            self.translations.report_unmatched(&self.objects, findings);
            dependencies::resolve(&mut self.objects, findings);
        }
        if !self.test_hooks.is_empty() {
            self.test_hooks.sort();
            let keys = Vec::from_iter(self.test_hooks.iter().map(Key::as_str)).join(", ");
            findings.warn(format_args!("Helm test hooks are left out: {keys}"));
        }
        findings.mask();
        (self.objects, self.translations.names_in_secrets)
    }

    /// As for kubectl, a document with `items` is a list.
    fn document(&mut self, document: Document, context: &FileContext, findings: &mut Findings) {
        let (line, mut value) = (document.line, document.value);
        let origin = Origin {
            file: context.file.name.clone(),
            line,
        };
        if ciphertext::is_ciphertext(&value["kind"]) {
            self.incomplete = true;
            return findings.problem(origin, encrypted_document());
        }
        let inline = match value.get_mut("items").map(Value::take) {
            None => return self.manifest(value, origin, context, findings),
            Some(Value::Null) => Vec::new(),
            Some(Value::Array(inline)) => inline,
            Some(_) => {
                return findings
                    .problem(origin, "`items` is not a list; start each item with `- `");
            }
        };
        let Some(item_kind) = value["kind"]
            .as_str()
            .and_then(|kind| kind.strip_suffix("List"))
        else {
            return findings.problem(
                origin,
                "only a list has `items`; write `kind: List`, or indent the field",
            );
        };
        let decrypted = &context.decrypted.under("items");
        let context = FileContext {
            decrypted,
            ..*context
        };
        let set_aside = document.items.into_values();
        for (line, mut item) in set_aside.chain(inline.into_iter().map(|item| (line, item))) {
            if findings.stopped() {
                return;
            }
            // The API server leaves these out of the items of a typed list.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                item["kind"] = item_kind.into();
                item["apiVersion"] = value["apiVersion"].clone();
            }
            let document = Document {
                line,
                value: item,
                items: Default::default(),
            };
            self.document(document, &context, findings);
        }
    }

    fn translate(
        &mut self,
        draft: &mut Draft,
        namespace: Option<&str>,
        findings: &mut Findings,
    ) -> Result<Key, Fault> {
        let written = identify(&draft.manifest)?;
        let placed = self.namespaces.place(&written, namespace);
        if placed.is_some() {
            draft.manifest["metadata"]["namespace"] = namespace.into();
        }
        let keys = [&written, placed.as_ref().unwrap_or(&written)];
        self.translations.apply(keys, draft, findings);
        identify(&draft.manifest)
    }

    fn manifest(
        &mut self,
        manifest: Value,
        origin: Origin,
        context: &FileContext,
        findings: &mut Findings,
    ) {
        let mut draft = Draft {
            decrypted: context.decrypted.within(&manifest),
            manifest,
        };
        if let Some(secrets) = &context.file.secrets {
            let mut found = secrets.fields_in(&draft.manifest);
            // A Secret's data is always masked. Marking it as decrypted too would change the Secret as soon as a
            // chart's `lookup` has read it.
            if is_secret(&draft.manifest) {
                found.remove_under(&["data", "stringData"]);
            }
            draft.decrypted.extend(found);
        }
        let identified = self.translate(&mut draft, context.namespace, findings);
        let (mut manifest, decrypted) = (draft.manifest, draft.decrypted);
        let is_local = keep::is_local_config(&manifest["metadata"]);
        let key = match identified {
            Ok(key) => key,
            Err(_) if is_local => return,
            Err(fault) => {
                self.incomplete = true;
                learn_refused(&manifest, &decrypted, findings);
                return findings.problem(origin, fault);
            }
        };
        if Hook::is_test(&manifest["metadata"]) {
            return self.test_hooks.push(key);
        }
        tidy::drop_exported(&mut manifest);
        if !ciphertext::is_for_operator(&key.kind())
            && let Some(location) = ciphertext::find_ciphertext(&manifest)
        {
            self.incomplete = true;
            let message = ciphertext::message(&location, ciphertext::DECRYPT_MANIFEST);
            return findings.in_object(&origin, &key, message);
        }
        let bad_names = check::bad_names(&key, &manifest);
        if !is_local && !bad_names.is_empty() {
            self.incomplete = true;
            learn_refused(&manifest, &decrypted, findings);
            for mistake in bad_names {
                findings.problem(format_args!("{origin}: {}", key.kind_str()), mistake);
            }
            return;
        }
        let odd_name = check::odd_name(&key).filter(|_| !is_local);
        for warning in Hook::warnings(&manifest["metadata"])
            .into_iter()
            .chain(odd_name)
        {
            findings.warn(format_args!("{origin}: {key}: {warning}"));
        }
        repeated_env::drop_overridden_env(&key, &origin, &mut manifest, findings);
        // No server sees local config, but checksums rely on the shape of every workload.
        if !is_local || has_checksums(&key) {
            for mistake in check::mistakes(&key, &manifest) {
                findings.in_object(&origin, &key, mistake);
            }
        }
        tidy::fold_data(&key, &mut manifest);
        match self.object(&manifest, &origin) {
            Ok(mut object) => {
                object.directives.decrypted = decrypted;
                let found = self.earlier.binary_search_by(|it| it.key.cmp(&object.key));
                self.objects
                    .push(match found.map(|index| &self.earlier[index]) {
                        Ok(earlier) if **earlier == object => earlier.clone(),
                        _ => object.into(),
                    });
            }
            Err(error) => {
                self.incomplete = true;
                findings.redactor.learn_with(&manifest, &decrypted);
                findings.in_object(&origin, &key, error.to_string());
            }
        }
    }

    fn object(&self, manifest: &Value, origin: &Origin) -> Result<Object, Box<dyn Error>> {
        let mut object = Object::new(manifest, Some(origin.clone()))?;
        object.directives.hook = Hook::read(&manifest["metadata"])?.map(Box::new);
        if !self.ignore_waves {
            object.directives.order = Order::read(&manifest["metadata"])?.map(Box::new);
        }
        // Local config is never applied, but stays in the database, because leaving it out would change the hash.
        if object.directives.apply && keep::is_local_config(&manifest["metadata"]) {
            object.directives.mark_local();
        }
        Ok(object)
    }
}

/// Adds the values of a refused manifest to the redactor. That includes a decrypted name: it never
/// reaches a cluster, so it may be a password in the wrong field.
fn learn_refused(manifest: &Value, decrypted: &DecryptedFields, findings: &mut Findings) {
    findings.redactor.learn_with(manifest, decrypted);
    for field in ["name", "generateName", "namespace"] {
        if let Some(text) = manifest["metadata"][field].as_str()
            && decrypted.overlaps(&["metadata", field])
        {
            findings.redactor.learn_text(text);
        }
    }
}

fn learn_object(object: &Object, findings: &mut Findings) {
    let decrypted = &object.directives.decrypted;
    // Searching large Secrets for every warning would slow down each load.
    if !decrypted.is_empty() || (object.is_confidential() && !object.is_large()) {
        object.teach(&mut findings.redactor);
    }
    // Messages print a dependency as a key, which may differ from the decrypted text, so the key is masked too.
    let is_decrypted = |name| decrypted.overlaps(&["metadata", "annotations", name]);
    if is_decrypted(marks::DEPENDS_ON.name()) || is_decrypted(marks::KPT_DEPENDS_ON.name()) {
        for key in object.directives.depends_on() {
            findings.redactor.learn_text(key.as_str());
        }
    }
}

fn identify(document: &Value) -> Result<Key, Fault> {
    if !document.is_object() {
        let found = check::type_name(document);
        return Err(format!(
            "this is {found}, not a manifest; write a map with apiVersion, kind and metadata.name"
        )
        .into());
    }
    if foreign::is_kustomization(document) {
        return Err(
            "this is a kustomization; name it kustomization.yaml, and give its folder with -f"
                .into(),
        );
    }
    if document["sops"]["mac"].is_string() {
        return Err(encrypted_document());
    }
    Object::key_of(document).map_err(|error| {
        if ciphertext::find_ciphertext(document).is_some() {
            encrypted_document()
        } else if document["metadata"]["name"].is_null()
            && document["metadata"]["generateName"].is_string()
        {
            "an object with generateName cannot be found again; give it metadata.name, unless it is a hook".into()
        } else if document["kind"].is_null()
            && ["values", "translations"]
                .iter()
                .any(|key| document.get(key).is_some())
        {
            "this is not a manifest; settings belong in sync.yaml at the root of the bundle".into()
        } else {
            error.to_string().into()
        }
    })
}

fn encrypted_document() -> Fault {
    format!(
        "this is encrypted with SOPS; {}",
        ciphertext::DECRYPT_MANIFEST
    )
    .into()
}
