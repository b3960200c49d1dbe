//! Reads an ApplicationSet as a set.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use itertools::Itertools;

use super::{
    generators::{Choice, from_list},
    parameters::Parameters,
    recipe::ApplicationSetRecipe,
    spec::{ApplicationSetSpec, ApplicationsSync, Generator},
    template::Templates,
};
use crate::{
    expand::{
        Declaration, DeclaredSet, References,
        argo::{fields, marks, repository::ArgoSettings},
    },
    object::json::non_empty,
    render::recipe::Recipe,
    source::address::without_login,
};

pub fn read_into(
    set: &mut DeclaredSet,
    declaration: &Declaration,
    references: &dyn References,
) -> Result<Arc<dyn Recipe>, String> {
    (set.source, set.places_objects) = ("its generators".into(), true);
    let manifest = declaration.manifest;
    let spec: ApplicationSetSpec = fields::read_spec(manifest)?;
    marks::wave(manifest)?;
    let project = spec
        .template
        .spec
        .get("project")
        .and_then(non_empty)
        .unwrap_or_default();
    let namespace = non_empty(&manifest["metadata"]["namespace"]);
    let home = namespace.unwrap_or(marks::USUAL_NAMESPACE);
    let (mut repositories, mut settings) = (BTreeMap::new(), None);
    for (index, generator) in spec.generators.iter().enumerate() {
        let field = format!("spec.generators[{index}]");
        let found = repositories_of(
            generator,
            &[Parameters::new()],
            spec.templates(Duration::ZERO),
        );
        for (url, revision) in found.map_err(|it| format!("{field}: {it}"))? {
            let settings =
                settings.get_or_insert_with(|| ArgoSettings::read(references, home, project));
            let source = settings.source(&format!("{field}.git"), &url, &revision)?;
            repositories.insert((url, revision), source);
        }
    }
    if !repositories.is_empty() {
        set.source = repositories
            .keys()
            .map(|(url, _)| without_login(url))
            .unique()
            .join(", ");
    }
    // Each Application's own finalizer then decides about its objects.
    set.keeps_orphans = spec.sync_policy.applications_sync == ApplicationsSync::CreateUpdate;
    set.keeps_objects = marks::is_kept(manifest);
    let namespace = namespace.map(Into::into);
    Ok(Arc::new(ApplicationSetRecipe {
        namespace,
        spec,
        repositories,
    }))
}

/// The URLs and revisions that a generator reads. They are fetched before it runs, so they may depend only on a list.
fn repositories_of(
    generator: &Generator,
    outer: &[Parameters],
    templates: Templates,
) -> Result<Vec<(String, String)>, String> {
    let unknown = [Parameters::new()];
    match generator.choice()? {
        Choice::List(_) => Ok(Vec::new()),
        Choice::Git(git) => {
            let plain = |text: &str, parameters| {
                templates
                    .substitute(text, parameters)
                    .filter(|it| !it.contains("{{"))
            };
            let found = outer
                .iter()
                .map(|it| plain(&git.repo_url, it).zip(plain(&git.revision, it)));
            let refusal = "repoURL and revision may have only plain parameters of a list in the same matrix; write them out";
            found.collect::<Option<_>>().ok_or(refusal.into())
        }
        Choice::Matrix(first, second) => {
            let mut listed = first
                .list
                .as_ref()
                .and_then(|it| from_list(it, templates.are_go).ok());
            listed
                .iter_mut()
                .for_each(|it| it.retain(|it| first.selector.matches(it)));
            let of_second =
                repositories_of(second, listed.as_deref().unwrap_or(&unknown), templates)?;
            Ok([repositories_of(first, outer, templates)?, of_second].concat())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::argo::{
        read,
        testing::{Known, declared, manifest},
    };

    fn set(fields: &str) -> DeclaredSet {
        let manifest = manifest(
            "ApplicationSet/argocd/a",
            &format!("{{template: {{}}, {fields}}}"),
        );
        declared(&manifest, |it| read(it, &Known(Vec::new())))
    }

    #[test]
    fn its_repositories_are_known_before_it_runs() {
        let git = "{git: {repoURL: 'https://h/{{r}}', directories: [{path: '*'}]}}";
        let set = set(&format!(
            "generators: [{{matrix: {{generators: [{{list: {{elements: [{{r: a}}, {{r: b}}]}}}}, {git}]}}}}]"
        ));
        assert_eq!(set.source, "https://h/a, https://h/b");
        assert_eq!(set.recipe.ok().map(|it| it.sources().len()), Some(2));
        assert!(!set.keeps_orphans && !set.keeps_objects);
    }

    #[test]
    fn create_update_deletes_no_application() {
        let set = set("generators: [], syncPolicy: {applicationsSync: create-update}");
        assert!(set.recipe.is_ok() && set.keeps_orphans);
    }

    #[test]
    fn what_is_not_supported_is_refused_by_name() {
        for (fields, expected) in [
            (
                "generators: [{pullRequest: {}}]",
                "spec.generators[0].pullRequest is not supported",
            ),
            (
                "generators: [{git: {repoURL: '{{r}}', files: [{path: a}]}}]",
                "spec.generators[0]: repoURL and revision",
            ),
            (
                "generators: [], strategy: {type: RollingSync}",
                "spec.strategy.type is not supported",
            ),
            (
                "generators: [], syncPolicy: {applicationsSync: create-only}",
                "spec.syncPolicy.applicationsSync is not supported",
            ),
            (
                "generators: [], goTemplateOptions: [new]",
                "spec.goTemplateOptions[0] is not supported",
            ),
            ("goTemplate: true", "spec.generators is missing"),
        ] {
            let error = set(fields).recipe.err().unwrap_or_default();
            assert!(error.contains(expected), "{fields}: {error}");
        }
    }
}
