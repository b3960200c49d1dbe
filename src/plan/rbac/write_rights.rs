//! The rights that a server demands of whoever writes an object, beyond those on the object's own kind.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    object::{Key, Kind, Object, is_built_in, json::non_empty, pod::items},
    plan::desired::{placement::Providers, resource_guess::Resource},
};

pub const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";

#[derive(Debug, PartialEq, Eq)]
pub struct Right {
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// `plural.group`, or `plural/subresource.group`.
    pub resource: String,
    pub name: Option<String>,
    pub verbs: &'static [&'static str],
}

fn right(
    namespace: Option<&str>,
    resource: &str,
    name: Option<&str>,
    verbs: &'static [&'static str],
) -> Right {
    Right {
        namespace: namespace.map(Into::into),
        resource: resource.into(),
        name: name.map(Into::into),
        verbs,
    }
}

pub struct WriteRights<'a> {
    pub bundle: &'a [Arc<Object>],
    pub providers: &'a Providers,
}

impl WriteRights<'_> {
    /// `key` has the Namespace that the object will be in.
    pub fn of(&self, key: &Key, object: &Value) -> Vec<Right> {
        let (kind, namespace, spec) = (key.kind(), key.namespace(), &object["spec"]);
        let mut rights = match (kind.name(), kind.group()) {
            // Without `escalate` and `bind` we would need every right that the bundle gives out.
            (role @ ("Role" | "ClusterRole"), RBAC) => {
                let resource = rbac_resource(role);
                vec![right(namespace, &resource, Some(key.name()), &["escalate"])]
            }
            ("RoleBinding" | "ClusterRoleBinding", RBAC) => {
                let role = object["roleRef"]["kind"].as_str();
                Vec::from_iter(role.and_then(|role| bind(namespace, role, object)))
            }
            (
                "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding",
                "authorization.openshift.io",
            ) => through_openshift(key, object),
            ("ValidatingAdmissionPolicy" | "MutatingAdmissionPolicy", ADMISSION) => {
                // The server asks whether we may get an object that is named `*`. RBAC compares names
                // literally, so this rule passes the check and gives access to no real parameter.
                let resources = self.parameter_resources(spec).into_iter();
                Vec::from_iter(
                    resources.map(|resource| right(None, &resource, Some("*"), &["get"])),
                )
            }
            ("ValidatingAdmissionPolicyBinding" | "MutatingAdmissionPolicyBinding", ADMISSION) => {
                self.of_policy_binding(&kind, spec)
            }
            ("ClusterTrustBundle", "certificates.k8s.io") => {
                let attest =
                    |name| right(None, "signers.certificates.k8s.io", Some(name), &["attest"]);
                Vec::from_iter(non_empty(&spec["signerName"]).map(attest))
            }
            ("Route", "route.openshift.io") => {
                let resource = "routes/custom-host.route.openshift.io";
                vec![right(namespace, resource, None, &["create", "update"])]
            }
            ("Build" | "BuildConfig", "build.openshift.io") => {
                let create = |strategy| {
                    let resource = format!("builds/{strategy}.build.openshift.io");
                    right(namespace, &resource, None, &["create"])
                };
                Vec::from_iter(build_strategy(&spec["strategy"]).map(create))
            }
            _ => Vec::new(),
        };
        let owners = items(&object["metadata"]["ownerReferences"]);
        rights.extend(owners.filter_map(|owner| self.of_owner(namespace, owner)));
        rights
    }

    /// The resource of a policy's `paramKind`. For a kind that it does not serve yet, the server asks
    /// for the whole group.
    fn parameter_resources(&self, policy_spec: &Value) -> Vec<String> {
        let Some(kind) = kind_of(&policy_spec["paramKind"]) else {
            return Vec::new();
        };
        let mut resources = vec![Resource::of(&kind, false, self.providers).name];
        resources.extend((!is_built_in(kind.group())).then(|| format!("*.{}", kind.group())));
        resources
    }

    /// Whoever binds a policy must be able to read the parameters. They may be of any kind unless the
    /// bundle has the policy.
    fn of_policy_binding(&self, kind: &Kind, spec: &Value) -> Vec<Right> {
        let reference = &spec["paramRef"];
        if !reference.is_object() {
            return Vec::new();
        }
        let policy_kind = Kind::new(ADMISSION, kind.name().trim_end_matches("Binding"));
        let is_policy = |object: &&Arc<Object>| {
            object.key.kind_str() == policy_kind.as_str() && spec["policyName"] == object.key.name()
        };
        let policy = self.bundle.iter().find(is_policy);
        let parameters = policy.and_then(|policy| kind_of(&policy.value()["spec"]["paramKind"]));
        let resource = parameters.map_or("*.*".into(), |kind| {
            // A kind that is neither built in nor defined by the bundle may not be served yet.
            match Resource::of(&kind, false, self.providers) {
                resource if resource.is_guess => format!("*.{}", kind.group()),
                resource => resource.name,
            }
        });
        let (namespace, name) = (
            non_empty(&reference["namespace"]),
            non_empty(&reference["name"]),
        );
        let verbs: &[_] = match name {
            Some(_) => &["get"],
            None => &["get", "list"],
        };
        vec![right(namespace, &resource, name, verbs)]
    }

    /// What the admission plugin `OwnerReferencesPermissionEnforcement` demands.
    fn of_owner(&self, namespace: Option<&str>, owner: &Value) -> Option<Right> {
        let kind = kind_of(owner).filter(|_| owner["blockOwnerDeletion"] == true)?;
        let resource = Resource::of(&kind, false, self.providers);
        let plural = resource.name.split('.').next()?;
        let finalizers = Kind::new(kind.group(), &format!("{plural}/finalizers"));
        let namespace = namespace.filter(|_| resource.namespaced);
        let name = non_empty(&owner["name"]);
        Some(right(namespace, finalizers.as_str(), name, &["update"]))
    }
}

/// OpenShift serves these kinds by reading and writing the RBAC ones as the caller, with POST and PUT.
fn through_openshift(key: &Key, object: &Value) -> Vec<Right> {
    let (namespace, resource) = (key.namespace(), rbac_resource(key.kind().name()));
    let verbs = &["get", "list", "create", "update", "delete"];
    let mut rights = vec![right(namespace, &resource, None, verbs)];
    if key.kind().name().ends_with("Binding") {
        let role = non_empty(&object["roleRef"]["namespace"]).map_or("ClusterRole", |_| "Role");
        rights.extend(bind(namespace, role, object));
    } else {
        // The URL of a POST has no name, so a rule that lists names does not match it.
        rights.push(right(namespace, &resource, None, &["escalate"]));
    }
    rights
}

fn bind(namespace: Option<&str>, role_kind: &str, binding: &Value) -> Option<Right> {
    let name = non_empty(&binding["roleRef"]["name"])?;
    let resource = rbac_resource(role_kind);
    Some(right(namespace, &resource, Some(name), &["bind"]))
}

fn build_strategy(strategy: &Value) -> Option<&'static str> {
    let optimization = non_empty(&strategy["dockerStrategy"]["imageOptimizationPolicy"]);
    if optimization.is_some_and(|policy| policy != "None") {
        return Some("optimizeddocker");
    }
    let subresources = [
        ("dockerStrategy", "docker"),
        ("customStrategy", "custom"),
        ("sourceStrategy", "source"),
        ("jenkinsPipelineStrategy", "jenkinspipeline"),
    ];
    let is_set = |(field, _): &(&str, &str)| strategy[*field].is_object();
    subresources.into_iter().find(is_set).map(|(_, name)| name)
}

pub fn rbac_resource(kind: &str) -> String {
    format!("{}s.{RBAC}", kind.to_lowercase())
}

fn kind_of(reference: &Value) -> Option<Kind> {
    Some(Kind::of(
        non_empty(&reference["apiVersion"])?,
        non_empty(&reference["kind"])?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn some_objects_need_rights_on_other_resources() {
        const BINDING: &str = "MutatingAdmissionPolicyBinding.admissionregistration.k8s.io/x";
        const BUILD: &str = "BuildConfig.build.openshift.io/a/x";
        let rights = WriteRights {
            bundle: &[],
            providers: &Providers::default(),
        };
        for (key, fields, expected) in [
            ("ConfigMap/a/x", "", ""),
            (
                "MutatingAdmissionPolicy.admissionregistration.k8s.io/x",
                "spec: {paramKind: {apiVersion: x.test/v1, kind: Limit}}",
                "get limits.x.test * in -; get *.x.test * in -",
            ),
            (BINDING, "spec: {policyName: p}", ""),
            (
                BINDING,
                "spec: {paramRef: {name: q, namespace: b}}",
                "get *.* q in b",
            ),
            (
                "ClusterTrustBundle.certificates.k8s.io/x",
                "spec: {signerName: x.test/s}",
                "attest signers.certificates.k8s.io x.test/s in -",
            ),
            (
                BUILD,
                "spec: {strategy: {customStrategy: {}}}",
                "create builds/custom.build.openshift.io - in a",
            ),
            (
                BUILD,
                "spec: {strategy: {dockerStrategy: {imageOptimizationPolicy: SkipLayers}}}",
                "create builds/optimizeddocker.build.openshift.io - in a",
            ),
            (
                "Secret/a/x",
                "metadata: {ownerReferences: [{apiVersion: v1, kind: Pod, name: p}, \
                 {apiVersion: apps/v1, kind: Deployment, name: d, blockOwnerDeletion: true}]}",
                "update deployments/finalizers.apps d in a",
            ),
        ] {
            let object: Value = serde_yaml::from_str(&format!("{{{fields}}}")).unwrap();
            let words = |right: Right| {
                let [name, place] =
                    [right.name, right.namespace].map(|part| part.unwrap_or("-".into()));
                format!(
                    "{} {} {name} in {place}",
                    right.verbs.join(","),
                    right.resource
                )
            };
            let found = rights.of(&Key::parse(key).unwrap(), &object).into_iter();
            assert_eq!(
                Vec::from_iter(found.map(words)).join("; "),
                expected,
                "{key}"
            );
        }
    }
}
