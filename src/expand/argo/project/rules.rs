//! The sources, destinations and kinds that a project's Applications may have.

use std::collections::BTreeMap;

use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use super::spec::{Destination, KindRule, ProjectSpec};
use crate::{
    expand::argo::{
        fields::{self, unsupported},
        marks::{APPLICATION, APPLICATION_SET, PROJECT, USUAL_NAMESPACE},
        pattern::{Pattern, Syntax},
        repository::{OWN_SERVER, normalize_url},
    },
    object::Key,
};

#[derive(Clone, Serialize)]
pub struct Project {
    pub name: String,
    /// The Namespace of Argo CD and its settings.
    pub namespace: String,
    spec: ProjectSpec,
    /// Destinations may name the cluster by this.
    pub cluster_name: String,
    #[serde(skip)]
    patterns: BTreeMap<String, Pattern>,
}

impl Project {
    pub(super) fn new(name: &str, namespace: &str, spec: ProjectSpec) -> Result<Self, String> {
        let refused = [
            ("spec.syncWindows", !spec.sync_windows.is_empty()),
            ("spec.signatureKeys", !spec.signature_keys.is_empty()),
            (
                "spec.destinationServiceAccounts",
                !spec.destination_service_accounts.is_empty(),
            ),
            (
                "spec.permitOnlyProjectScopedClusters",
                spec.permit_only_project_scoped_clusters,
            ),
        ];
        if let Some((field, _)) = refused.into_iter().find(|(_, is_set)| *is_set) {
            return Err(unsupported(field));
        }
        let lists = [
            &spec.cluster_resource_whitelist,
            &spec.cluster_resource_blacklist,
            &spec.namespace_resource_blacklist,
        ];
        let kinds = lists
            .into_iter()
            .chain(&spec.namespace_resource_whitelist)
            .flatten();
        let texts = kinds.flat_map(|it| [&it.group, &it.kind, &it.name]);
        let texts = texts.chain(
            spec.destinations
                .iter()
                .flat_map(|it| [&it.server, &it.name, &it.namespace]),
        );
        let mut patterns = BTreeMap::new();
        for text in texts.chain(&spec.source_namespaces) {
            let pattern = text.strip_prefix('!').unwrap_or(text);
            patterns.insert(
                text.clone(),
                Pattern::new("one of its rules", pattern, Syntax::Text)?,
            );
        }
        Ok(Self {
            name: name.into(),
            namespace: namespace.into(),
            cluster_name: String::new(),
            spec,
            patterns,
        })
    }

    /// A pattern that starts with `!` matches all else.
    fn matches(&self, pattern: &str, text: &str) -> bool {
        self.patterns
            .get(pattern)
            .is_some_and(|it| it.matches(text) != pattern.starts_with('!'))
    }

    /// Whether an Application in that Namespace may use it.
    pub(super) fn admits(&self, namespace: &str) -> bool {
        let allows = |pattern: &String| match pattern
            .strip_prefix('/')
            .and_then(|it| it.strip_suffix('/'))
        {
            Some(regex) => Regex::new(regex).is_ok_and(|it| it.is_match(namespace)),
            None => !pattern.starts_with('!') && self.matches(pattern, namespace),
        };
        namespace == self.namespace || self.spec.source_namespaces.iter().any(allows)
    }

    pub fn is_restricted(&self) -> bool {
        let spec = &self.spec;
        let is_all =
            |it: &KindRule| it.group == "*" && it.kind == "*" && matches!(&*it.name, "" | "*");
        let is_anywhere = |it: &Destination| it.namespace == "*" && self.names_cluster(it);
        let has_denial = spec
            .destinations
            .iter()
            .flat_map(|it| [&it.server, &it.name, &it.namespace]);
        let has_denial = has_denial
            .chain(&spec.source_repos)
            .any(|it| it.starts_with('!'));
        has_denial
            || !spec.source_repos.iter().any(|it| it == "*")
            || !spec.destinations.iter().any(is_anywhere)
            || !spec.cluster_resource_whitelist.iter().any(is_all)
            || spec
                .namespace_resource_whitelist
                .as_ref()
                .is_some_and(|it| !it.iter().any(is_all))
            || !spec.cluster_resource_blacklist.is_empty()
            || !spec.namespace_resource_blacklist.is_empty()
    }

    /// `scoped` are the repositories whose Secrets name this project.
    pub fn check_source(&self, field: &str, url: &str, scoped: &[String]) -> Result<(), String> {
        let url = normalize_url(url);
        let (mut is_allowed, mut is_denied) = (false, false);
        for rule in self.spec.source_repos.iter().chain(scoped) {
            let denied = rule.strip_prefix('!');
            let pattern = normalize_url(denied.unwrap_or(rule));
            let matches = rule == "*"
                || Pattern::new("its project's sourceRepos", &pattern, Syntax::Url)?.matches(&url);
            is_allowed |= matches != denied.is_some();
            is_denied |= matches && denied.is_some();
        }
        match is_allowed && !is_denied {
            true => Ok(()),
            false => Err(self.refusal(&format!("{field}.repoURL"), "sourceRepos")),
        }
    }

    fn names_cluster(&self, rule: &Destination) -> bool {
        self.matches(&rule.server, OWN_SERVER)
            || (!rule.name.is_empty() && self.matches(&rule.name, &self.cluster_name))
    }

    pub fn check_namespace(&self, namespace: &str) -> Result<(), String> {
        let denies = |pattern: &str, text| pattern.starts_with('!') && !self.matches(pattern, text);
        let allows =
            |it: &Destination| self.names_cluster(it) && self.matches(&it.namespace, namespace);
        let forbids = |it: &Destination| {
            let denies_namespace = denies(&it.namespace, namespace) && self.names_cluster(it);
            !allows(it)
                && (denies(&it.name, &self.cluster_name)
                    || denies(&it.server, OWN_SERVER)
                    || denies_namespace)
        };
        let rules = &self.spec.destinations;
        match rules.iter().any(allows) && !rules.iter().any(forbids) {
            true => Ok(()),
            false => Err(self.refusal(&format!("the Namespace {namespace:?}"), "destinations")),
        }
    }

    /// `namespace` is `None` for an object of the whole cluster.
    pub fn check_object(&self, key: &Key, namespace: Option<&str>) -> Result<(), String> {
        let (kind, spec) = (key.kind(), &self.spec);
        let has = |rules: &[KindRule]| {
            rules.iter().any(|it| {
                let has_name = it.name.is_empty() || self.matches(&it.name, key.name());
                self.matches(&it.group, kind.group())
                    && self.matches(&it.kind, kind.name())
                    && has_name
            })
        };
        let list = match namespace {
            None if !has(&spec.cluster_resource_whitelist) => "clusterResourceWhitelist",
            None if has(&spec.cluster_resource_blacklist) => "clusterResourceBlacklist",
            None => return Ok(()),
            Some(_)
                if spec
                    .namespace_resource_whitelist
                    .as_ref()
                    .is_some_and(|it| !has(it)) =>
            {
                "namespaceResourceWhitelist"
            }
            Some(_) if has(&spec.namespace_resource_blacklist) => "namespaceResourceBlacklist",
            Some(namespace) => return self.check_namespace(namespace),
        };
        Err(self.refusal("this object", list))
    }

    /// Checks an object that configures Argo CD, such as an Application or AppProject. Argo CD heeds those only in
    /// its own Namespace and in `sourceNamespaces`, so a restricted Application must not widen its rights by putting
    /// one elsewhere.
    pub fn check_declared(
        &self,
        key: &Key,
        namespace: &str,
        manifest: &Value,
    ) -> Result<(), String> {
        self.check_object(key, Some(namespace))?;
        let (name, home) = (&self.name, &self.namespace);
        match key.kind_str() {
            PROJECT if namespace != home => Err(format!(
                "an Application of the AppProject {name} may define a project only in {home}; move it"
            )),
            PROJECT
                if key.name() == name
                    && fields::read_spec(manifest).ok().as_ref() != Some(&self.spec) =>
            {
                Err(format!(
                    "an Application may not change its own AppProject {name}; define that in the folder of -f, or under another project"
                ))
            }
            APPLICATION | APPLICATION_SET if namespace != home => {
                let stays =
                    home == USUAL_NAMESPACE && self.admits(namespace) && self.is_named_by(manifest);
                stays.then_some(()).ok_or(format!(
                    "outside {home}, an Application of the AppProject {name} may declare only others of that project, in its sourceNamespaces; correct spec.project, or move it"
                ))
            }
            _ => Ok(()),
        }
    }

    /// Whether an Application is of this project, or all of an ApplicationSet's are.
    fn is_named_by(&self, manifest: &Value) -> bool {
        let (spec, own) = (&manifest["spec"], json!(self.name));
        if manifest["kind"] == "Application" {
            return spec["project"] == own;
        }
        let generators = spec["generators"].as_array().into_iter().flatten();
        let mut overrides = generators
            .filter_map(Value::as_object)
            .flat_map(|it| it.values());
        spec["template"]["spec"]["project"] == own
            && overrides.all(|it| {
                it["template"]["spec"]["project"]
                    .as_str()
                    .is_none_or(|it| it.is_empty() || it == self.name)
            })
    }

    fn refusal(&self, what: &str, field: &str) -> String {
        format!(
            "the AppProject {} does not allow {what}; see its {field}",
            self.name
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expand::argo::{project::spec::allowing_all, testing::manifest},
        object::Object,
    };

    fn project(spec: &str) -> Project {
        let spec = fields::read_spec(&manifest("AppProject/argocd/team", spec)).unwrap();
        Project {
            cluster_name: "in-cluster".into(),
            ..Project::new("team", "argocd", spec).unwrap()
        }
    }

    #[test]
    fn a_source_needs_a_match_and_no_denial() {
        for (rules, url, expected) in [
            ("[]", "https://h/a", false),
            ("['*']", "https://h/a/b", true),
            ("['https://h/a/*']", "https://H/a/b.git", true),
            ("['https://h/*']", "https://h/a/b", false),
            ("['git@h:a/*']", "ssh://git@h/a/b", true),
            ("['*', '!https://h/a/**']", "https://h/a/b", false),
            ("['!https://h/a/**']", "https://h/b", true),
            ("[]", "https://h/scoped.git", true),
        ] {
            let project = project(&format!("{{sourceRepos: {rules}}}"));
            let checked = project.check_source("f", url, &["https://h/scoped".into()]);
            assert_eq!(checked.is_ok(), expected, "{rules} {url}");
        }
    }

    #[test]
    fn a_namespace_needs_a_destination_on_this_cluster_and_no_denial() {
        for (rules, namespace, expected) in [
            ("{server: '*', namespace: 'team-*'}", "team-a", true),
            ("{server: '*', namespace: 'team-*'}", "other", false),
            ("{name: in-cluster, namespace: a}", "a", true),
            ("{server: 'https://far', namespace: '*'}", "a", false),
            (
                "{server: '*', namespace: '*'}, {server: '*', namespace: '!kube-*'}",
                "kube-system",
                false,
            ),
            ("{server: '*', namespace: '!kube-*'}", "a", true),
            (
                "{server: '*', namespace: '*'}, {name: '!in-cluster', namespace: '*'}",
                "a",
                false,
            ),
        ] {
            let checked =
                project(&format!("{{destinations: [{rules}]}}")).check_namespace(namespace);
            assert_eq!(checked.is_ok(), expected, "{rules} {namespace}");
        }
    }

    #[test]
    fn each_list_of_kinds_counts_for_its_scope() {
        let all = "[{group: '*', kind: '*'}]";
        for (lists, key, refused_by) in [
            ("", "ConfigMap/a/x", None),
            ("", "Namespace/x", Some("clusterResourceWhitelist")),
            (
                "clusterResourceWhitelist: [{group: '', kind: Namespace, name: 'x*'}]",
                "Namespace/x1",
                None,
            ),
            (
                "clusterResourceWhitelist: [{group: '', kind: Namespace, name: 'x*'}]",
                "Namespace/y",
                Some("clusterResourceWhitelist"),
            ),
            (
                &format!("clusterResourceWhitelist: {all}, clusterResourceBlacklist: {all}"),
                "Node/x",
                Some("clusterResourceBlacklist"),
            ),
            (
                "namespaceResourceWhitelist: []",
                "ConfigMap/a/x",
                Some("namespaceResourceWhitelist"),
            ),
            (
                "namespaceResourceWhitelist: [{group: apps, kind: '*'}]",
                "Deployment.apps/a/x",
                None,
            ),
            (
                "namespaceResourceBlacklist: [{group: '', kind: Secret}]",
                "Secret/a/x",
                Some("namespaceResourceBlacklist"),
            ),
            ("", "ConfigMap/b/x", Some("destinations")),
        ] {
            let project = project(&format!(
                "{{destinations: [{{server: '*', namespace: a}}], {lists}}}"
            ));
            let key = Key::parse(key).unwrap();
            let error = project.check_object(&key, key.namespace()).err();
            assert_eq!(
                error.as_deref().and_then(|it| it.rsplit(' ').next()),
                refused_by,
                "{lists} {key}"
            );
            assert!(project.is_restricted());
        }
        assert!(
            !Project::new("default", "argocd", allowing_all())
                .unwrap()
                .is_restricted()
        );
    }

    #[test]
    fn a_restricted_application_cannot_declare_its_way_out() {
        let own =
            "{destinations: [{server: '*', namespace: '{a,b,argocd}'}], sourceNamespaces: [a]}";
        let overriding = "{template: {spec: {project: team}}, generators: [{list: {template: {spec: {project: default}}}}]}";
        for (key, spec, expected) in [
            ("Application/a/x", "{project: team}", true),
            ("Application/a/x", "{project: default}", false),
            ("Application/b/x", "{project: team}", false),
            ("Application/c/x", "{project: team}", false),
            ("Application/argocd/x", "{project: other}", true),
            (
                "ApplicationSet/a/x",
                "{template: {spec: {project: team}}}",
                true,
            ),
            (
                "ApplicationSet/a/x",
                "{template: {spec: {project: '{{p}}'}}}",
                false,
            ),
            ("ApplicationSet/a/x", overriding, false),
            ("AppProject/a/team", "{}", false),
            ("AppProject/argocd/team", "{sourceRepos: ['*']}", false),
            ("AppProject/argocd/team", own, true),
        ] {
            let manifest = manifest(key, spec);
            let key = Object::key_of(&manifest).unwrap();
            let checked = project(own).check_declared(&key, key.namespace().unwrap(), &manifest);
            assert_eq!(checked.is_ok(), expected, "{manifest}");
        }
    }
}
