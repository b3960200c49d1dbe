//! Keeps what is printed from changing objects that are not ours.
//!
//! `kubectl apply` removes what an earlier apply has set and the manifest lacks, on the client and on
//! the server alike. So a Namespace or an account that exists must not be in the output at all.

use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    cli::{
        exit::{Fatal, bad_input},
        flags::ClusterArgs,
    },
    cluster::{Cluster, Detail, Query},
    object::{Api, Object, apis, pod::items},
};

/// Printing needs no cluster, so one that does not answer must not hold it up.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// kubectl drops this `resourceVersion` from a create, and a patch is refused with these words. A number
/// would make that a conflict, on which `kubectl apply --force` deletes the object.
const ONLY_IF_ABSENT: &str = "it exists already and is left as it is";

/// What is known of the cluster that the output is for.
pub enum Destination {
    Cluster(Cluster),
    /// A member that a link has reached, and which therefore has the link's Namespace.
    LinkedMember,
    Unknown,
}

impl Destination {
    /// The cluster that kubectl would reach with the same flags.
    pub async fn of(args: &ClusterArgs) -> Self {
        match timeout(LOOKUP_TIMEOUT, args.connect()).await {
            Ok(Ok(cluster)) => Self::Cluster(cluster),
            _ => Self::Unknown,
        }
    }

    /// Leaves out the Namespaces and accounts that exist already.
    /// `shared_account` names a ServiceAccount that someone else may have made.
    pub async fn spare(
        &self,
        mut objects: Vec<Value>,
        shared_account: Option<&str>,
    ) -> Result<Vec<Value>, Fatal> {
        let namespaces = self.namespaces().await;
        let mut lives = vec![None; objects.len()];
        if let (Self::Cluster(cluster), Some(_)) = (self, &namespaces) {
            lives = join_all(objects.iter().map(|object| find(cluster, object))).await;
        }
        let (mut left_out, mut unchecked) = (Vec::new(), Vec::new());
        for (object, live) in objects.iter_mut().zip(lives) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            let exists = match (&*kind, &namespaces, &live) {
                ("Namespace", Some(Namespaces::These(names)), _) => Some(names.contains(&name)),
                ("Namespace", Some(Namespaces::All), _) => Some(true),
                ("ServiceAccount", _, Some(_)) => Some(true),
                ("Namespace", None, _) => None,
                ("ServiceAccount", None, _) if shared_account == Some(&name) => None,
                (_, _, Some(live)) if !is_ours(object, live) => {
                    return Err(bad_input(format!(
                        "the {kind} {name} exists and is not one of sync's; give another --service-account or --namespace"
                    )));
                }
                _ => continue,
            };
            match exists {
                Some(true) => {
                    left_out.push(format!("{kind}/{name}"));
                    *object = Value::Null;
                }
                Some(false) => {}
                None => {
                    unchecked.push(format!("{kind}/{name}"));
                    object["metadata"]["resourceVersion"] = ONLY_IF_ABSENT.into();
                }
            }
        }
        if !left_out.is_empty() {
            let place = match self {
                Self::Cluster(cluster) => cluster.server(),
                _ => "the member".into(),
            };
            tracing::info!(
                "left out, because {place} has them: {}",
                left_out.join(", ")
            );
        }
        if !unchecked.is_empty() {
            tracing::info!(
                "the cluster was not asked for {}; kubectl apply without --server-side creates what is absent, and reports an error for what it leaves alone",
                unchecked.join(", ")
            );
        }
        objects.retain(|object| !object.is_null());
        Ok(objects)
    }

    async fn namespaces(&self) -> Option<Namespaces> {
        let cluster = match self {
            Self::Cluster(cluster) => cluster.unqueued(),
            Self::LinkedMember => return Some(Namespaces::All),
            Self::Unknown => return None,
        };
        let query = Query::all(&apis::namespaces(), None, Detail::Metadata);
        match timeout(LOOKUP_TIMEOUT, cluster.list(&query)).await.ok()? {
            Ok(all) => Some(Namespaces::These(
                all.iter().map(|it| it.key.name().into()).collect(),
            )),
            // A user who may not list Namespaces is taken to work in ones that exist.
            Err(error) if error.is_rbac_denial() => Some(Namespaces::All),
            Err(_) => None,
        }
    }
}

/// The Namespaces that exist, of those that are printed.
enum Namespaces {
    These(Vec<String>),
    All,
}

/// The live object, for the kinds whose names the user chooses. Those of roles start with `syncpod:`.
async fn find(cluster: &Cluster, object: &Value) -> Option<Value> {
    let api = match object["kind"].as_str()? {
        "ServiceAccount" => Api::v1("ServiceAccount", "serviceaccounts", true),
        "Deployment" => Api::v1("Deployment.apps", "deployments", true),
        "Service" => apis::services(),
        "ConfigMap" => apis::config_maps(),
        _ => return None,
    };
    let key = Object::key_of(object).ok()?;
    timeout(LOOKUP_TIMEOUT, cluster.get(&api, &key))
        .await
        .ok()?
        .ok()?
}

/// Whether the live object is one that `--print-install` or `deploy/` has made.
fn is_ours(printed: &Value, live: &Value) -> bool {
    let shares = |list: &str, field: &str| {
        let of = |object: &Value| {
            let list = object.pointer(list).unwrap_or(&Value::Null);
            Vec::from_iter(items(list).map(|item| item[field].clone()))
        };
        of(printed).iter().all(|item| of(live).contains(item))
    };
    let label = "/metadata/labels/app.kubernetes.io~1name";
    live.pointer(label) == printed.pointer(label)
        && shares("/spec/template/spec/containers", "name")
        && shares("/spec/ports", "port")
        && (printed["kind"] != "Service" || live["spec"]["selector"] == printed["spec"]["selector"])
}
