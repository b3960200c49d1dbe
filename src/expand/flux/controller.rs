//! The flags of one of Flux's controllers that change what it does, wherever the repository sets them.

use regex::Regex;
use serde_json::{Value, json};

use super::kinds::{HELM_RELEASE, INSTANCE};
use crate::{
    bundle::{File, read_values},
    expand::declared::References,
    object::{Key, Object, json::merge_values, pod::items},
};

/// The charts that install Flux's controllers.
const CHARTS: [&str; 2] = ["flux2", "flux-instance"];

/// Flux's own ServiceAccounts. They have all rights and are not installed, so a set that names one impersonates
/// nobody.
pub const ACCOUNTS_OF_FLUX: [&str; 3] =
    ["kustomize-controller", "helm-controller", "flux-operator"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ControllerFlags {
    pub default_account: Option<String>,
    pub forbids_other_namespaces: bool,
    /// In Flux's own Namespace, for a Kustomization that names no Secret.
    pub age_secret: Option<String>,
}

/// Whether the object may set flags of Flux's controllers.
pub fn is_settings(object: &Object) -> bool {
    let is_chart = || {
        let spec = object.value()["spec"].take();
        let names = [&spec["chart"]["spec"]["chart"], &spec["chartRef"]["name"]];
        CHARTS
            .iter()
            .any(|chart| object.key.name() == *chart || names.iter().any(|it| *it == chart))
    };
    match object.key.kind_str() {
        "Deployment.apps" => matches!(
            object.key.name(),
            "kustomize-controller" | "helm-controller"
        ),
        HELM_RELEASE => is_chart(),
        kind => kind == INSTANCE,
    }
}

/// Whether the object may turn on Flux's multi-tenancy lockdown, which takes rights from sets.
pub fn restricts_sets(object: &Object) -> bool {
    let words = ["default-service-account", "multitenan", "valuesFrom"];
    is_settings(object) && words.iter().any(|it| object.text().contains(it))
}

impl ControllerFlags {
    pub fn of(controller: &str, references: &dyn References) -> Self {
        let settings = references.settings().iter();
        let args = Vec::from_iter(settings.flat_map(|it| args_in(it, controller, references)));
        let values = |name: &'static str| args.iter().filter_map(move |it| it.strip_prefix(name));
        // The strictest value wins. Until these flags are known, a tenant's output cannot be told from the
        // platform's, and could set laxer ones.
        let accounts = values("--default-service-account=").filter(|it| !it.is_empty());
        Self {
            default_account: accounts
                .min_by_key(|it| ACCOUNTS_OF_FLUX.contains(it))
                .map(Into::into),
            forbids_other_namespaces: values("--no-cross-namespace-refs")
                .any(|it| matches!(it, "" | "=true")),
            age_secret: values("--sops-age-secret=").next_back().map(Into::into),
        }
    }
}

fn args_in(manifest: &Value, controller: &str, references: &dyn References) -> Vec<String> {
    let texts =
        |list: &Value| Vec::from_iter(items(list).filter_map(|it| Some(it.as_str()?.to_owned())));
    match manifest["kind"].as_str() {
        Some("Deployment") if manifest["metadata"]["name"] == controller => {
            texts(&manifest["spec"]["template"]["spec"]["containers"][0]["args"])
        }
        Some("FluxInstance") => of_instance(&manifest["spec"], controller),
        Some("HelmRelease") => {
            let values = values_of(manifest, references);
            let (tenancy, own) = (&values["multitenancy"], controller.replace("-c", "C"));
            [
                of_instance(&values["instance"], controller),
                lockdown(&tenancy["enabled"], &tenancy["defaultServiceAccount"]),
                texts(&values[own]["container"]["additionalArgs"]),
            ]
            .concat()
        }
        _ => Vec::new(),
    }
}

fn lockdown(is_on: &Value, account: &Value) -> Vec<String> {
    let account = account
        .as_str()
        .filter(|it| !it.is_empty())
        .unwrap_or("default");
    let args = [
        "--no-cross-namespace-refs=true".into(),
        format!("--default-service-account={account}"),
    ];
    Vec::from_iter(args.into_iter().filter(|_| is_on == true))
}

fn of_instance(spec: &Value, controller: &str) -> Vec<String> {
    let cluster = &spec["cluster"];
    let mut args = lockdown(
        &cluster["multitenant"],
        &cluster["tenantDefaultServiceAccount"],
    );
    for patch in items(&spec["kustomize"]["patches"]) {
        let target = patch["target"]["name"].as_str().unwrap_or(".*");
        if Regex::new(&format!("^(?:{target})$")).is_ok_and(|it| it.is_match(controller)) {
            let text = patch["patch"].as_str().unwrap_or_default();
            let words = text.split(|it: char| it.is_whitespace() || "\"',[]{}".contains(it));
            args.extend(words.filter(|it| it.starts_with("--")).map(String::from));
        }
    }
    args
}

/// The values that are in the HelmRelease itself, or in a ConfigMap of the repository.
fn values_of(release: &Value, references: &dyn References) -> Value {
    let (mut values, namespace) = (json!({}), release["metadata"]["namespace"].as_str());
    for reference in items(&release["spec"]["valuesFrom"]).filter(|it| it["kind"] == "ConfigMap") {
        let key = Key::new(
            &"ConfigMap".into(),
            namespace,
            reference["name"].as_str().unwrap_or_default(),
        );
        let data = references.get_declared(&key).unwrap_or_default()["data"].take();
        let text = data[reference["valuesKey"].as_str().unwrap_or("values.yaml")].as_str();
        let read = text.and_then(|it| read_values(&File::new("", it.into())));
        read.into_iter()
            .filter(Value::is_object)
            .for_each(|it| merge_values(&mut values, it));
    }
    if release["spec"]["values"].is_object() {
        merge_values(&mut values, release["spec"]["values"].clone());
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Settings(Vec<Value>);

    impl References for Settings {
        fn settings(&self) -> &[Value] {
            &self.0
        }

        fn get(&self, _: &Key) -> Option<Value> {
            None
        }

        fn get_declared(&self, _: &Key) -> Option<Value> {
            Some(json!({"data": {"values.yaml": "instance: {cluster: {multitenant: true}}"}}))
        }

        fn list(&self, _: &crate::object::Kind, _: &str, _: Option<&str>) -> Vec<Value> {
            Vec::new()
        }

        fn has_cluster(&self) -> bool {
            false
        }
    }

    #[test]
    fn the_lockdown_and_the_key_are_found_in_each_form_of_install() {
        let patch = |target: &str, flag: &str| {
            format!(
                "{{kustomize: {{patches: [{{target: {{name: '{target}'}}, patch: '[{{op: add, value: {flag}}}]'}}]}}}}"
            )
        };
        for (kind, spec, expected) in [
            (
                "FluxInstance",
                "{cluster: {multitenant: true}}".into(),
                "default true -",
            ),
            (
                "FluxInstance",
                patch("(kustomize|helm)-controller", "--default-service-account=a"),
                "a false -",
            ),
            (
                "FluxInstance",
                patch("helm-controller", "--default-service-account=a"),
                "- false -",
            ),
            (
                "HelmRelease",
                format!(
                    "{{values: {{instance: {}}}}}",
                    patch("kustomize-controller", "--sops-age-secret=key")
                ),
                "- false key",
            ),
            (
                "HelmRelease",
                "{values: {multitenancy: {enabled: true, defaultServiceAccount: b}}}".into(),
                "b true -",
            ),
            (
                "HelmRelease",
                "{valuesFrom: [{kind: ConfigMap, name: values}]}".into(),
                "default true -",
            ),
        ] {
            let manifest = read_values(&File::new(
                "",
                format!("{{kind: {kind}, spec: {spec}}}").into(),
            ))
            .unwrap();
            let flags = ControllerFlags::of("kustomize-controller", &Settings(vec![manifest]));
            let [account, secret] =
                [flags.default_account, flags.age_secret].map(|it| it.unwrap_or("-".into()));
            assert_eq!(
                format!("{account} {} {secret}", flags.forbids_other_namespaces),
                expected,
                "{spec}"
            );
        }
    }
}
