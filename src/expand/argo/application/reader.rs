//! Reads an Application as a set.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use super::{
    environment::Environment,
    ignore::IgnoreDifferencesRule,
    output::OutputRules,
    recipe::ApplicationRecipe,
    source::Source,
    spec::{ApplicationSpec, SourceSpec},
    sync_options::SyncOptions,
};
use crate::{
    expand::{
        Declaration, DeclaredSet, References,
        argo::{
            fields::{self, unsupported},
            marks,
            project::{Destination, Project},
            repository::{ArgoSettings, OWN_SERVER},
        },
    },
    object::{Hook, Key, is_dns_label, json::non_empty},
    render::recipe::Recipe,
    source::address::{inner_path, without_login},
};

/// Fills in the fields that also describe a refused set, so it accepts any manifest.
fn describe(set: &mut DeclaredSet, declaration: &Declaration) {
    let (manifest, spec) = (declaration.manifest, &declaration.manifest["spec"]);
    let namespace = non_empty(&spec["destination"]["namespace"]);
    let (automated, source) = (
        &spec["syncPolicy"]["automated"],
        spec["sources"].get(0).unwrap_or(&spec["source"]),
    );
    let is_skipped =
        marks::annotation(manifest, "argocd.argoproj.io/skip-reconcile") == Some("true");
    set.source = without_login(source["repoURL"].as_str().unwrap_or_default());
    set.is_suspended = is_skipped || automated.is_null() || automated["enabled"] == false;
    if let Some(namespace) = namespace {
        (set.namespace, set.places_objects) = (namespace.into(), true);
    }
}

pub fn read_into(
    set: &mut DeclaredSet,
    declaration: &Declaration,
    references: &dyn References,
) -> Result<Arc<dyn Recipe>, String> {
    describe(set, declaration);
    let (key, manifest) = (declaration.key, declaration.manifest);
    let spec: ApplicationSpec = fields::read_spec(manifest)?;
    let mut written = written_sources(&spec)?;
    let shown = Vec::from_iter(
        written
            .iter()
            .map(|(_, it)| it)
            .filter(|it| it.gives_objects()),
    );
    set.source = shown.iter().map(|it| it.shown()).join(", ");
    set.form = shown.iter().filter_map(|it| it.known_form()).max();
    set.is_left_out = shown.iter().all(|it| it.installs_argo_cd());
    set.is_root = matches!(shown[..], [only] if !only.path.is_empty() && inner_path(&only.path).as_deref().is_some_and(|it| Some(it) == declaration.root_path));
    written.retain(|(_, it)| !it.installs_argo_cd());

    marks::wave(manifest)?;
    if Hook::is_marked(&manifest["metadata"]) {
        return Err(unsupported("a hook's annotation on an Application"));
    }
    let (policy, namespace) = (&spec.sync_policy, &spec.destination.namespace);
    let options = SyncOptions::read(&policy.sync_options)?;
    let name = if spec.project.is_empty() {
        "default"
    } else {
        &spec.project
    };
    let mut project = Project::find(name, declaration, references)?;
    let home = project.namespace.clone();
    let settings = ArgoSettings::read(references, &home, name);
    project.cluster_name = settings.own_cluster_name();
    check_destination(&spec.destination, &project.cluster_name)?;
    project.check_namespace(namespace)?;
    let scoped = settings.project_repositories();
    let sources = written.into_iter().map(|(field, it)| {
        project.check_source(&field, &it.repo_url, &scoped)?;
        Source::new(field, it, &settings)
    });
    let sources = sources.try_collect()?;
    let ignored = spec
        .ignore_differences
        .iter()
        .enumerate()
        .map(|(index, it)| IgnoreDifferencesRule::new(index, it));
    let ignored = ignored.try_collect()?;

    let wants_namespace = options.creates_namespace && !namespace.is_empty();
    set.creates_namespace = wants_namespace
        && project
            .check_object(&Key::new(&"Namespace".into(), None, namespace), None)
            .is_ok();
    set.keeps_orphans =
        options.keeps_orphans || !policy.automated.as_ref().is_some_and(|it| it.prune);
    set.keeps_objects =
        options.keeps_objects || !marks::has_finalizer(manifest) || marks::is_kept(manifest);
    set.recreates = options.recreates;
    let instance = match key
        .namespace()
        .filter(|it| *it != home && manifest["metadata"]["namespace"].is_string())
    {
        Some(own) => format!("{own}_{}", key.name()),
        None => key.name().into(),
    };
    Ok(Arc::new(ApplicationRecipe {
        name: key.name().into(),
        sources,
        environment: Environment {
            instance,
            namespace: namespace.clone(),
            project: name.into(),
        },
        namespace_metadata: policy
            .managed_namespace_metadata
            .clone()
            .filter(|_| wants_namespace),
        output_identity: json!([namespace, project, spec.ignore_differences]),
        output: Arc::new(OutputRules {
            namespace: namespace.clone(),
            project,
            ignored,
        }),
        has_cluster: references.has_cluster(),
    }))
}

/// Each with its field. `sources` takes the place of `source`.
fn written_sources(spec: &ApplicationSpec) -> Result<Vec<(String, SourceSpec)>, String> {
    let listed = spec
        .sources
        .iter()
        .enumerate()
        .map(|(index, it)| (format!("spec.sources[{index}]"), it.clone()));
    let single = spec.source.clone().filter(|_| spec.sources.is_empty());
    let sources = Vec::from_iter(listed.chain(single.map(|it| ("spec.source".into(), it))));
    let refs = sources.iter().map(|(_, it)| &it.r#ref);
    if !sources.iter().any(|(_, it)| it.gives_objects()) {
        Err("spec.source or spec.sources has no path and no chart; add one".into())
    } else if !refs.filter(|it| !it.is_empty()).all_unique() {
        Err("spec.sources has one ref twice; rename one".into())
    } else {
        Ok(sources)
    }
}

fn check_destination(destination: &Destination, own_name: &str) -> Result<(), String> {
    let elsewhere = |field| {
        Err(format!(
            "spec.destination.{field} is another cluster, which is not supported; run sync there, with {OWN_SERVER} as the server"
        ))
    };
    if !destination.namespace.is_empty() && !is_dns_label(&destination.namespace) {
        return Err("spec.destination.namespace is not a valid name; correct it".into());
    }
    match (destination.server.trim_end_matches('/'), &*destination.name) {
        ("", "") => Err("spec.destination has no server and no name; add one".into()),
        ("", name) if name != own_name => elsewhere("name"),
        ("", _) | (OWN_SERVER, "") => Ok(()),
        (_, "") => elsewhere("server"),
        _ => Err("spec.destination has both a server and a name; keep one".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{
        bundle::Form,
        expand::argo::{
            read,
            testing::{Known, declared, manifest, secret, yaml},
        },
        object::Object,
    };

    fn known() -> Known {
        let team = "{sourceRepos: ['https://h/*'], destinations: [{server: '*', namespace: shop}]}";
        Known(vec![manifest("AppProject/argocd/team", team)])
    }

    fn application(patch: &str) -> Value {
        let spec = "{source: {repoURL: 'https://h/r', path: a}, destination: {name: in-cluster, namespace: shop}}";
        let mut application = manifest("Application/argocd/shop", spec);
        json_patch::merge(&mut application, &yaml(patch));
        application
    }

    fn set(patch: &str) -> DeclaredSet {
        declared(&application(patch), |it| read(it, &known()))
    }

    #[test]
    fn only_what_is_asked_for_is_applied_or_deleted() {
        let finalizer = "finalizers: [resources-finalizer.argocd.argoproj.io/background]";
        let kept = "annotations: {argocd.argoproj.io/sync-options: 'Validate=false, Prune=false'}";
        for (metadata, policy, expected) in [
            ("", "", "suspended keeps_orphans keeps_objects"),
            ("", "automated: {}", "keeps_orphans keeps_objects"),
            (
                "",
                "automated: {enabled: false, prune: true}",
                "suspended keeps_objects",
            ),
            (
                "annotations: {argocd.argoproj.io/skip-reconcile: 'true'}",
                "automated: {prune: true}",
                "suspended keeps_objects",
            ),
            (
                finalizer,
                "automated: {prune: true, selfHeal: true}, retry: {limit: 2}",
                "",
            ),
            (
                &format!("{finalizer}, {kept}"),
                "automated: {prune: true}",
                "keeps_objects",
            ),
            (
                finalizer,
                "automated: {prune: true}, syncOptions: [Prune=confirm, Delete=false]",
                "keeps_orphans keeps_objects",
            ),
            (
                finalizer,
                "automated: {prune: true}, syncOptions: [CreateNamespace=true, Replace=true]",
                "creates_namespace",
            ),
            (
                finalizer,
                "automated: {prune: true}, syncOptions: [Force=true, Replace=true, ServerSideApply=true]",
                "recreates",
            ),
        ] {
            let set = set(&format!(
                "{{metadata: {{{metadata}}}, spec: {{syncPolicy: {{{policy}}}}}}}"
            ));
            let facts = [
                (set.is_suspended, "suspended"),
                (set.keeps_orphans, "keeps_orphans"),
                (set.keeps_objects, "keeps_objects"),
                (set.creates_namespace, "creates_namespace"),
                (set.recreates, "recreates"),
            ];
            assert_eq!(set.recipe.err(), None);
            assert_eq!(
                facts.iter().filter(|it| it.0).map(|it| it.1).join(" "),
                expected,
                "{metadata} {policy}"
            );
        }
    }

    #[test]
    fn what_is_not_supported_is_refused_by_name_and_without_its_value() {
        for (patch, expected) in [
            ("{operation: {sync: {}}}", "operation is not supported"),
            (
                "{spec: {sourceHydrator: {}}}",
                "spec.sourceHydrator is not supported",
            ),
            (
                "{spec: {source: {plugin: {}}}}",
                "spec.source.plugin is not supported",
            ),
            (
                "{spec: {source: {kustomize: {version: hush}}}}",
                "spec.source.kustomize.version is not supported",
            ),
            (
                "{spec: {source: {helm: {version: hush}}}}",
                "this value of spec.source.helm.version is not",
            ),
            (
                "{spec: {source: {helm: {parameters: [{name: a, new: hush}]}}}}",
                "spec.source.helm.parameters[0].new is not",
            ),
            (
                "{spec: {source: {helm: {skipCrds: hush}}}}",
                "spec.source.helm.skipCrds is missing, or has the wrong type",
            ),
            (
                "{spec: {source: {helm: {skipCrds: true}, directory: {recurse: true}}}}",
                "more than one of",
            ),
            ("{spec: {source: {path: ../hush}}}", "spec.source.path"),
            ("{spec: {source: {path: null}}}", "has no path and no chart"),
            ("{spec: {source: {targetRevision: '>=1'}}}", "has a range"),
            (
                "{spec: {syncPolicy: {retry: {backoff: {new: 1}}}}}",
                "spec.syncPolicy.retry.backoff.new is not",
            ),
            (
                "{spec: {syncPolicy: {syncOptions: [New=hush]}}}",
                "syncOptions[0] (New) is not",
            ),
            (
                "{spec: {syncPolicy: {syncOptions: [PrunePropagationPolicy=orphan]}}}",
                "(PrunePropagationPolicy) is not",
            ),
            (
                "{spec: {destination: {name: hush}}}",
                "spec.destination.name is another cluster",
            ),
            (
                "{spec: {destination: {name: null, server: 'https://hush'}}}",
                "spec.destination.server is another cluster",
            ),
            (
                "{spec: {ignoreDifferences: [{kind: A, managedFieldsManagers: [hush]}]}}",
                "managedFieldsManagers",
            ),
            (
                "{spec: {project: team, destination: {namespace: other}}}",
                "see its destinations",
            ),
            (
                "{spec: {project: team, source: {repoURL: 'https://u:hush@g/r'}}}",
                "see its sourceRepos",
            ),
            (
                "{metadata: {annotations: {argocd.argoproj.io/sync-wave: hush}}}",
                "sync-wave is not a whole number",
            ),
            (
                "{metadata: {annotations: {argocd.argoproj.io/hook: PreSync}}}",
                "a hook's annotation",
            ),
        ] {
            let set = set(patch);
            let error = set.recipe.err().unwrap_or_default();
            assert!(
                error.contains(expected) && !error.contains("hush"),
                "{patch}: {error}"
            );
            assert!(
                set.keeps_objects && set.keeps_orphans && !set.source.contains("u:hush"),
                "{patch}"
            );
        }
    }

    #[test]
    fn a_set_is_described_by_its_sources() {
        let chart = "{repoURL: 'r.test/charts', chart: web, targetRevision: 1.*}, {repoURL: 'https://h/r', ref: values}";
        let own = "{repoURL: 'https://h', chart: argo-cd}";
        for (sources, source, form, is_root, is_left_out) in [
            ("", "https://h/r//a", None, false, false),
            (
                "{repoURL: 'https://h/r', path: ./root/}",
                "https://h/r//./root/",
                None,
                true,
                false,
            ),
            (chart, "r.test/charts/web", Some(Form::Chart), false, false),
            (own, "https://h/argo-cd", Some(Form::Chart), false, true),
        ] {
            let set = set(&format!("{{spec: {{sources: [{sources}]}}}}"));
            assert_eq!(
                (&*set.source, set.form, set.is_root, set.is_left_out),
                (source, form, is_root, is_left_out)
            );
            assert_eq!(set.recipe.err(), None);
        }
    }

    #[test]
    fn this_cluster_may_have_a_name_of_its_own() {
        let known = Known(vec![secret(
            "cluster",
            "{name: prod, server: 'https://kubernetes.default.svc'}",
        )]);
        let set = declared(&application("{spec: {destination: {name: prod}}}"), |it| {
            read(it, &known)
        });
        assert_eq!(set.recipe.err(), None);
    }

    #[test]
    fn a_kind_of_unknown_scope_has_to_be_allowed_with_either() {
        let recipe = set("{spec: {project: team}}").recipe.ok().unwrap();
        let object = Object::new(
            &yaml("{apiVersion: x.test/v1, kind: Thing, metadata: {name: a}}"),
            None,
        )
        .unwrap();
        for (scope, expected) in [(Some(true), true), (Some(false), false), (None, false)] {
            assert_eq!(
                recipe.check(&[&object], &|_| scope).is_ok(),
                expected,
                "{scope:?}"
            );
        }
    }
}
