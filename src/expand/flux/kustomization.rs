//! A Kustomization.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    artifact::from_top,
    context::Context,
    drift::IgnoreRule,
    fields::{
        CommonMetadata, DataKind, Dependency, HealthRule, LocalReference, ObjectReference, Spec,
        duration,
    },
    kinds::{FLUX_SYSTEM, role_of_kind},
    origin::Origin,
    overlay::{self, Image, JsonPatch, Overlay, Patch, Patches},
    post_build::{PostBuild, Substitution},
    source::{Source, is_bootstrap},
};
use crate::{
    bundle::{Form, Problems},
    expand::declared::{Awaited, DeclaredSet, Role},
    object::{Digest, Key, Kind, Object, known_scope},
    render::{
        RenderError,
        recipe::{Edit, Recipe, ScopeOf, SetBuilder, SourceRef},
    },
};

/// No timeout is shorter, and the default is the interval less this.
const LEAST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Kustomization {
    source_ref: Option<ObjectReference>,
    path: String,
    target_namespace: Option<String>,
    name_prefix: Option<String>,
    name_suffix: Option<String>,
    patches: Vec<Patch>,
    patches_strategic_merge: Vec<Value>,
    patches_json6902: Vec<JsonPatch>,
    images: Vec<Image>,
    components: Vec<String>,
    ignore_missing_components: bool,
    build_metadata: Vec<String>,
    common_metadata: CommonMetadata,
    post_build: PostBuild,
    decryption: Option<Decryption>,
    ignore: Vec<IgnoreRule>,

    depends_on: Vec<Dependency>,
    prune: bool,
    deletion_policy: DeletionPolicy,
    force: bool,
    wait: bool,
    health_checks: Vec<ObjectReference>,
    health_check_exprs: Vec<HealthRule>,
    interval: Option<String>,
    timeout: Option<String>,
    suspend: bool,
    service_account_name: Option<String>,
}

impl Spec for Kustomization {
    const VERSIONS: &[&str] = &["v1", "v1beta2"];
    const WITHOUT_EFFECT: &str = "retryInterval validation decryption.serviceAccountName";
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Decryption {
    #[serde(rename = "provider")]
    _provider: Provider,
    secret_ref: Option<LocalReference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    Sops,
}

#[derive(Default, Deserialize)]
enum DeletionPolicy {
    #[default]
    MirrorPrune,
    Delete,
    WaitForTermination,
    Orphan,
}

#[derive(Debug)]
struct Build {
    origin: Origin,
    path: PathBuf,
    overlay: Overlay,
    ignores_missing_components: bool,
    age_keys: Vec<String>,
    substitution: Option<Substitution>,
    common_metadata: CommonMetadata,
    ignore: Vec<IgnoreRule>,
    warnings: Vec<String>,
}

/// For the folder of `-f`, at this path from the top of its source. It is built as a Kustomization with only that path is.
pub fn root_recipe(path: &str) -> Arc<dyn Recipe> {
    Arc::new(Build::plain(
        Origin::Source(Source::own().into()),
        from_top(path),
    ))
}

pub fn read(context: &Context) -> DeclaredSet {
    let (spec, verdict) = Kustomization::read_partly(context.declaration.manifest);
    let (source, timeout, path) = (spec.source(context), spec.timeouts(), from_top(&spec.path));
    let origin = source
        .clone()
        .and_then(|it| Origin::read(context, "spec.sourceRef", &it));
    let is_at_root = context
        .declaration
        .root_path
        .is_some_and(|it| from_top(it) == path);
    let checks_health = spec.wait || !spec.health_checks.is_empty();
    let namespace = spec
        .target_namespace
        .as_deref()
        .unwrap_or(context.namespace());
    let mut set = DeclaredSet {
        is_root: is_at_root && source.is_ok_and(|it| is_bootstrap(context, &it)),
        source: origin
            .as_ref()
            .map_or(path.display().to_string(), |it| it.show(&path)),
        form: Some(Form::Kustomization),
        awaited: match (spec.wait, checks_health) {
            (true, _) => Awaited::WithChildren,
            (_, true) => Awaited::Ready,
            _ => Awaited::Applied,
        },
        health_checks: spec.health_checks(context),
        waits_for_all: spec.wait,
        health_rules: HealthRule::as_settings(if checks_health {
            &spec.health_check_exprs
        } else {
            &[]
        }),
        is_suspended: spec.suspend || origin.as_ref().is_ok_and(Origin::is_suspended),
        keeps_orphans: !spec.prune,
        keeps_objects: match spec.deletion_policy {
            DeletionPolicy::MirrorPrune => !spec.prune,
            DeletionPolicy::Delete | DeletionPolicy::WaitForTermination => false,
            DeletionPolicy::Orphan => true,
        },
        recreates: spec.force,
        timeout: timeout.clone().unwrap_or_default()[0],
        default_timeout: timeout.clone().unwrap_or_default()[1],
        ..DeclaredSet::new(namespace, Err(String::new()))
    };
    let warnings = context.fill(
        &mut set,
        &spec.depends_on,
        spec.service_account_name.as_deref(),
    );
    let origin = verdict.and(timeout).and(origin);
    set.recipe = origin.and_then(|it| {
        spec.recipe(
            context,
            Build {
                warnings,
                ..Build::plain(it, path)
            },
        )
    });
    set
}

impl Kustomization {
    fn source(&self, context: &Context) -> Result<Key, String> {
        let reference = self
            .source_ref
            .as_ref()
            .ok_or("spec.sourceRef is missing; add it")?;
        context.source_key("spec.sourceRef", reference, context.namespace())
    }

    /// The one that is given, and the default.
    fn timeouts(&self) -> Result<[Option<Duration>; 2], String> {
        let interval = duration("interval", self.interval.as_deref())?;
        let default = interval.map(|it| it.saturating_sub(LEAST_TIMEOUT));
        let given = duration("timeout", self.timeout.as_deref())?;
        Ok([given, default].map(|it| Some(it?.max(LEAST_TIMEOUT))))
    }

    /// Flux's sources are never on the cluster, so nothing can wait for one.
    fn health_checks(&self, context: &Context) -> Vec<Key> {
        let key_of = |check: &ObjectReference| {
            let kind = Kind::of(
                check.api_version.as_deref().unwrap_or("apps/v1"),
                &check.kind,
            );
            let role = role_of_kind(&kind);
            let namespace = match known_scope(&kind).or((role == Role::Set).then_some(true)) {
                Some(true) => check.namespace.as_deref().or(Some(context.namespace())),
                Some(false) => None,
                None => check.namespace.as_deref(),
            };
            matches!(role, Role::Applied | Role::Set)
                .then(|| Key::new(&kind, namespace, &check.name))
        };
        self.health_checks
            .iter()
            .filter(|_| !self.wait)
            .filter_map(key_of)
            .collect()
    }

    fn age_keys(&self, context: &Context) -> Vec<String> {
        let data = self
            .decryption
            .as_ref()
            .and_then(|it| match &it.secret_ref {
                Some(secret) => context.data(DataKind::Secret, context.namespace(), &secret.name),
                None => context.data(
                    DataKind::Secret,
                    FLUX_SYSTEM,
                    context.flags.age_secret.as_ref()?,
                ),
            });
        // A Secret that could not be decrypted itself holds stand-ins.
        let is_key = |(name, text): &(String, String)| {
            name.ends_with(".agekey") && text.contains("AGE-SECRET-KEY-")
        };
        data.into_iter()
            .flatten()
            .filter(is_key)
            .map(|(_, text)| text)
            .collect()
    }

    fn recipe(self, context: &Context, mut build: Build) -> Result<Arc<dyn Recipe>, String> {
        if self
            .components
            .iter()
            .any(|it| it.starts_with('/') || it.contains(':'))
        {
            return Err(
                "spec.components has a path that is not relative; write it from spec.path".into(),
            );
        }
        self.ignore.iter().try_for_each(IgnoreRule::check)?;
        Ok(Arc::new(Build {
            age_keys: self.age_keys(context),
            substitution: self.post_build.substitution(context, &mut build.warnings)?,
            overlay: Overlay {
                namespace: self.target_namespace,
                name_prefix: self.name_prefix,
                name_suffix: self.name_suffix,
                patches: Patches {
                    patches: self.patches,
                    patches_strategic_merge: self.patches_strategic_merge,
                    patches_json6902: self.patches_json6902,
                    images: self.images,
                },
                components: self.components,
                build_metadata: self.build_metadata,
            },
            ignores_missing_components: self.ignore_missing_components,
            common_metadata: self.common_metadata,
            ignore: self.ignore,
            ..build
        }))
    }
}

impl Build {
    fn plain(origin: Origin, path: PathBuf) -> Self {
        Self {
            origin,
            path,
            overlay: Overlay::default(),
            ignores_missing_components: false,
            age_keys: Vec::new(),
            substitution: None,
            common_metadata: CommonMetadata::default(),
            ignore: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn add_folder(&self, builder: &mut SetBuilder) -> Result<(), Problems> {
        let artifact = self.origin.open(builder)?;
        let root = artifact.root_at(&self.path)?;
        if !root.start.is_dir() {
            return Err(Problems::one(
                root.name(),
                "it is a file; name its folder in spec.path",
            ));
        }
        let folder = artifact.folder(&self.path)?;
        let mut components = Vec::new();
        for component in &self.overlay.components {
            if !self.ignores_missing_components
                || artifact.locate(&self.path.join(component))?.is_some()
            {
                components.push(component);
            }
        }
        let resources = match overlay::has_kustomization(&folder)? {
            true => None,
            false => Some(overlay::resources(&artifact, &folder, &self.path)?),
        };
        if resources.as_ref().is_some_and(Vec::is_empty) {
            if folder.is_ignored() {
                let why = "its source leaves it out; check .sourceignore, and the source's ignore, sparseCheckout and recurseSubmodules";
                return Err(Problems::one(root.name(), why));
            } else if components.is_empty() {
                return Ok(());
            }
        }
        builder.add_kustomization(&root, &|own| {
            let mut kustomization = match (&resources, own.unwrap_or_default()) {
                (Some(resources), _) => json!({"resources": resources}),
                (None, own @ Value::Object(_)) if !own["resources"][0].is_null() => own,
                (None, mut own @ Value::Object(_)) => {
                    // Flux does this so that kustomize does not call the file empty.
                    own["buildMetadata"] = json!(["originAnnotations"]);
                    own
                }
                (None, _) => {
                    return Err(Problems::one(
                        root.name(),
                        "its kustomization is blank, or is not a map; correct it",
                    ));
                }
            };
            self.overlay.add_to(&mut kustomization, &components);
            Ok(kustomization)
        })
    }
}

impl Recipe for Build {
    fn digest(&self) -> Digest {
        Digest::of_bytes(format!("{self:?}"))
    }

    fn sources(&self) -> Vec<SourceRef> {
        self.origin.places()
    }

    fn build(&self, builder: &mut SetBuilder) -> Result<(), RenderError> {
        // Flux decrypts what kustomize has changed, so it checks no MAC, and files that it accepts may have a wrong one.
        builder.options.sops.ignore_mac = true;
        builder
            .options
            .sops
            .own_keys
            .extend(self.age_keys.iter().cloned());
        self.warnings.iter().for_each(|it| builder.warn(it.clone()));
        if let Some(substitution) = &self.substitution {
            substitution.teach(&mut builder.secrets);
            builder.edit(substitution.edit());
        }
        if !self.common_metadata.is_empty() {
            let metadata = self.common_metadata.clone();
            builder.edit(Edit::of_manifests(json!(metadata), move |manifest, _| {
                metadata.put_on(manifest);
                Ok(true)
            }));
        }
        if !self.ignore.is_empty() {
            builder.edit(IgnoreRule::edit(&self.ignore));
        }
        Ok(self.add_folder(builder)?)
    }

    fn check(&self, objects: &[&Object], scope_of: ScopeOf) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for Object { key, .. } in objects.iter().filter(|it| it.key.namespace().is_none()) {
            if known_scope(&key.kind()).or_else(|| scope_of(&key.kind())) == Some(true) {
                problems.push(
                    key,
                    "it has no Namespace; give it one, or set spec.targetNamespace",
                );
            }
        }
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::flux::testing::{Repository, kustomization, source};

    fn read(spec: &str) -> DeclaredSet {
        Repository::of("").read(&kustomization(spec))
    }

    #[test]
    fn only_prune_and_the_policy_let_a_set_delete() {
        for (spec, expected) in [
            ("path: a", (true, true)),
            ("prune: true", (false, false)),
            ("prune: true, deletionPolicy: Orphan", (false, true)),
            (
                "prune: false, deletionPolicy: WaitForTermination",
                (true, false),
            ),
            ("prune: true, suspend: true", (false, true)),
        ] {
            let set = read(spec);
            assert_eq!((set.keeps_orphans, set.keeps_objects), expected, "{spec}");
        }
        let mut marked = kustomization("prune: true");
        marked["metadata"]["labels"] = json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"});
        assert!(Repository::of("").read(&marked).keeps_objects);
    }

    #[test]
    fn dependants_wait_for_what_is_asked_and_as_long() {
        let checks = "healthChecks: [{kind: Deployment, name: web}, {apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, name: a}]";
        for (spec, awaited, checked, seconds) in [
            ("interval: 1h", Awaited::Applied, "", 3570),
            (
                &format!("interval: 10s, {checks}"),
                Awaited::Ready,
                "Deployment.apps/apps/web",
                30,
            ),
            (
                &format!("timeout: 1m30s, wait: true, {checks}"),
                Awaited::WithChildren,
                "",
                90,
            ),
        ] {
            let set = read(spec);
            let keys = String::from_iter(set.health_checks.iter().map(Key::as_str));
            assert_eq!(
                (set.awaited, &*keys, set.timeout.or(set.default_timeout)),
                (awaited, checked, Some(Duration::from_secs(seconds)))
            );
        }
    }

    #[test]
    fn a_refusal_names_its_field_and_no_value() {
        for (spec, expected) in [
            (
                "kubeConfig: {secretRef: {name: hush}}",
                "spec.kubeConfig is not supported; run a platform",
            ),
            (
                "patches: [{patch: hush, target: {new: hush}}]",
                "spec.patches[0].target.new is not supported",
            ),
            (
                "decryption: {provider: hush}",
                "spec.decryption.provider has a value that is not supported",
            ),
            (
                "decryption: {secretRef: {name: hush}}",
                "spec.decryption.provider is missing",
            ),
            ("wait: hush", "spec.wait has the wrong type"),
            ("timeout: hush", "spec.timeout is not a duration"),
            ("components: ['https://hush']", "spec.components has a path"),
            ("ignore: [{paths: ['']}]", "spec.ignore has a path"),
        ] {
            let set = read(&format!(
                "{spec}, dependsOn: [{{name: a}}, {{name: b, namespace: c}}]"
            ));
            let refusal = set.recipe.err().unwrap();
            assert!(
                refusal.starts_with(expected) && !refusal.contains("hush"),
                "{refusal}"
            );
            assert_eq!(
                Vec::from_iter(set.depends_on.iter().map(Key::path)),
                ["apps/a", "c/b"]
            );
        }
        assert!(
            read("retryInterval: 1m, patches: null, decryption: {provider: sops}")
                .recipe
                .is_ok()
        );
    }

    #[test]
    fn a_source_gives_its_address_or_is_refused_under_its_name() {
        let git = "url: 'https://me:hush@git.test/a'";
        let oci = "url: 'oci://registry.test/a'";
        for (kind, spec, expected) in [
            (
                "GitRepository",
                git.into(),
                "git+https://git.test/a//b?ref=master",
            ),
            (
                "GitRepository",
                format!("{git}, ref: {{branch: main, tag: v1}}"),
                "git+https://git.test/a//b?ref=v1",
            ),
            (
                "GitRepository",
                format!("{git}, ref: {{name: refs/heads/x/y, semver: '*'}}"),
                "git+https://git.test/a//b?ref=x/y",
            ),
            (
                "GitRepository",
                format!("{git}, ref: {{semver: '*'}}"),
                "GitRepository/apps/other: spec.ref.semver is not",
            ),
            (
                "GitRepository",
                format!("{git}, verify: {{mode: HEAD}}"),
                "GitRepository/apps/other: spec.verify is not",
            ),
            (
                "GitRepository",
                format!("{git}, include: [{{}}]"),
                "GitRepository/apps/other: spec.include is not",
            ),
            (
                "GitRepository",
                "url: 'file:///a'".into(),
                "GitRepository/apps/other: spec.url or",
            ),
            (
                "OCIRepository",
                oci.into(),
                "oci://registry.test/a:latest//b",
            ),
            (
                "OCIRepository",
                format!("{oci}, layerSelector: {{mediaType: a}}"),
                "OCIRepository/apps/other: spec.layerSelector",
            ),
            (
                "Bucket",
                "bucketName: a".into(),
                "spec.sourceRef: Bucket/apps/other is of a kind",
            ),
            (
                "ExternalArtifact",
                "a: b".into(),
                "spec.sourceRef: ExternalArtifact/apps/other is made by no",
            ),
        ] {
            let mut manifest = kustomization("path: ./x/../b/");
            manifest["spec"]["sourceRef"] = json!({"kind": kind, "name": "other"});
            let set = Repository::of(&source(kind, &spec)).read(&manifest);
            let outcome = set.recipe.err().unwrap_or(set.source);
            assert!(outcome.starts_with(expected), "{outcome}");
        }
    }

    #[test]
    fn the_root_is_the_kustomization_of_its_own_folder_in_the_bootstrap_source() {
        let other = source("GitRepository", "url: 'https://git.test/a'");
        let usual = other.replace(
            "name: other, namespace: apps",
            "name: flux-system, namespace: flux-system",
        );
        for (objects, name, path, root, expected) in [
            (&*usual, "flux-system", "./clusters/a/", "clusters/a", true),
            ("", "flux-system", "./", "", true),
            ("", "flux-system", "clusters/b", "clusters/a", false),
            (&other, "other", "clusters/a", "clusters/a", true),
            (&other, "other", "./", "", false),
            (
                &format!("{other}\n---\n{usual}"),
                "other",
                "clusters/a",
                "clusters/a",
                false,
            ),
        ] {
            let mut manifest = kustomization(&format!("path: '{path}'"));
            if name == "other" {
                manifest["spec"]["sourceRef"] = json!({"kind": "GitRepository", "name": name});
            }
            let repository = Repository {
                root_path: Some(root),
                ..Repository::of(objects)
            };
            assert_eq!(
                repository.read(&manifest).is_root,
                expected,
                "{name} {path}"
            );
        }
    }

    #[test]
    fn the_lockdown_of_flux_gives_an_account_and_forbids_other_namespaces() {
        let controller = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: kustomize-controller, namespace: flux-system},
            spec: {template: {spec: {containers: [{args: [--default-service-account=least, --no-cross-namespace-refs=true]}]}}}}";
        for (namespace, spec, account, is_refused) in [
            ("apps", "path: a", Some("apps/least"), true),
            (
                "apps",
                "serviceAccountName: kustomize-controller",
                Some("apps/kustomize-controller"),
                true,
            ),
            (
                "flux-system",
                "serviceAccountName: kustomize-controller",
                None,
                false,
            ),
        ] {
            let mut manifest = kustomization(spec);
            manifest["metadata"]["namespace"] = namespace.into();
            let set = Repository::of(controller).read(&manifest);
            assert_eq!(
                (set.account.as_ref().map(Key::path), set.recipe.is_err()),
                (account, is_refused)
            );
        }
    }
}
