//! Finds the AppProject that an Application names.

use super::{rules::Project, spec::allowing_all};
use crate::{
    expand::{
        Declaration, References,
        argo::{
            fields::{self, unsupported},
            marks::{PROJECT, USUAL_NAMESPACE},
        },
    },
    object::Key,
};

impl Project {
    /// Looks in the Namespace `argocd` first, so that a project in the Application's own Namespace cannot replace the
    /// real one.
    pub fn find(
        name: &str,
        declaration: &Declaration,
        references: &dyn References,
    ) -> Result<Self, String> {
        let home = declaration.key.namespace().unwrap_or(USUAL_NAMESPACE);
        let get = |namespace| {
            let manifest = references.get(&Key::new(&PROJECT.into(), Some(namespace), name))?;
            let project =
                fields::read_spec(&manifest).and_then(|it| Self::new(name, namespace, it));
            Some(project.map_err(|error| format!("its AppProject {name}: {error}")))
        };
        if name.contains('/') {
            return Err("spec.project is not a valid name; correct it".into());
        }
        let names_home = declaration.manifest["metadata"]["namespace"].is_string();
        let project = match get(USUAL_NAMESPACE).transpose()? {
            Some(usual) if usual.admits(home) => usual,
            usual => match (get(home), usual) {
                (Some(own), _) => own?,
                (None, Some(usual)) if !names_home => usual,
                (None, Some(_)) => {
                    return Err(format!(
                        "the AppProject {name} does not allow Applications in {home}; add that to its sourceNamespaces"
                    ));
                }
                (None, None) if name == "default" || declaration.only_lists => Self::new(
                    name,
                    if names_home { home } else { USUAL_NAMESPACE },
                    allowing_all(),
                )?,
                (None, None) => {
                    return Err(format!(
                        "spec.project names the AppProject {name}, which is not found; add its manifest to the repository"
                    ));
                }
            },
        };
        let settings = references.get_declared(&Key::new(
            &"ConfigMap".into(),
            Some(&project.namespace),
            "argocd-cm",
        ));
        match settings.is_some_and(|it| it["data"]["globalProjects"].is_string()) {
            true => Err(unsupported("globalProjects in argocd-cm")),
            false => Ok(project),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::argo::testing::{Known, declared, manifest};

    #[test]
    fn a_project_is_found_where_argo_cd_looks() {
        let known = Known(vec![
            manifest(
                "AppProject/argocd/team",
                "{sourceNamespaces: ['a*', '/^x[0-9]$/']}",
            ),
            manifest("AppProject/a/team", "{}"),
            manifest("AppProject/argo/team", "{}"),
            manifest("AppProject/cd/team", "{}"),
            manifest("AppProject/argocd/timed", "{syncWindows: [{kind: deny}]}"),
        ]);
        for (namespace, name, expected) in [
            ("argocd", "team", "argocd"),
            ("a", "team", "argocd"),
            ("x1", "team", "argocd"),
            ("cd", "team", "cd"),
            ("b", "team", "add that to its sourceNamespaces"),
            ("cd", "default", "cd"),
            ("argocd", "other", "which is not found"),
            ("argocd", "timed", "spec.syncWindows is not supported"),
        ] {
            let application = manifest(&format!("Application/{namespace}/x"), "{}");
            let found = declared(&application, |it| Project::find(name, it, &known));
            match found {
                Ok(project) => assert_eq!(project.namespace, expected),
                Err(error) => assert!(
                    expected.contains(' ') && error.contains(expected),
                    "{error}"
                ),
            }
        }
    }
}
