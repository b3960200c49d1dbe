//! Reads a Kustomization as a set.

use std::{sync::Arc, time::Duration};

use super::{
    recipe::Build,
    spec::{DeletionPolicy, Kustomization},
};
use crate::{
    bundle::Form,
    expand::{
        declared::{Awaited, DeclaredSet, Role},
        flux::{
            artifact::from_top,
            context::Context,
            drift::IgnoreRule,
            fields::{DataKind, HealthRule, ObjectReference, Spec, duration},
            kinds::{FLUX_SYSTEM, role_of_kind},
            origin::Origin,
            overlay::{Overlay, Patches},
            source::is_bootstrap,
        },
    },
    object::{Key, Kind, known_scope},
    render::recipe::Recipe,
};

/// Flux's shortest timeout. Its default timeout is the interval minus this.
const LEAST_TIMEOUT: Duration = Duration::from_secs(30);

pub fn read(context: &Context) -> DeclaredSet {
    DeclaredSet::filled_by(context.namespace(), |set| read_into(set, context))
}

fn read_into(set: &mut DeclaredSet, context: &Context) -> Result<Arc<dyn Recipe>, String> {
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
    if let Some(namespace) = &spec.target_namespace {
        set.namespace.clone_from(namespace);
    }
    set.is_root = is_at_root && source.is_ok_and(|it| is_bootstrap(context, &it));
    set.source = origin
        .as_ref()
        .map_or(path.display().to_string(), |it| it.show(&path));
    set.form = Some(Form::Kustomization);
    set.awaited = match (spec.wait, checks_health) {
        (true, _) => Awaited::WithChildren,
        (_, true) => Awaited::Ready,
        _ => Awaited::Applied,
    };
    set.health_checks = spec.health_checks(context);
    set.waits_for_all = spec.wait;
    if checks_health {
        set.health_rules = HealthRule::as_settings(&spec.health_check_exprs);
    }
    set.is_suspended = spec.suspend || origin.as_ref().is_ok_and(Origin::is_suspended);
    set.keeps_orphans = !spec.prune;
    set.keeps_objects = match spec.deletion_policy {
        DeletionPolicy::MirrorPrune => !spec.prune,
        DeletionPolicy::Delete | DeletionPolicy::WaitForTermination => false,
        DeletionPolicy::Orphan => true,
    };
    set.recreates = spec.force;
    [set.timeout, set.default_timeout] = timeout.clone().unwrap_or_default();
    let warnings = context.fill(set, &spec.depends_on, spec.service_account_name.as_deref());
    let origin = verdict.and(timeout).and(origin)?;
    let build = Build {
        warnings,
        ..Build::plain(origin, path)
    };
    spec.recipe(context, build)
}

impl Kustomization {
    fn source(&self, context: &Context) -> Result<Key, String> {
        let reference = self
            .source_ref
            .as_ref()
            .ok_or("spec.sourceRef is missing; add it")?;
        context.source_key("spec.sourceRef", reference, context.namespace())
    }

    /// `spec.timeout`, and the default that follows from `spec.interval`.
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

#[cfg(test)]
mod tests {
    use serde_json::json;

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
