//! The APIService, and the Service behind it. The Service has no selector, because only the leader runs links.
//! The leader writes its own address into the Service's endpoints.

use std::{net::IpAddr, sync::Arc};

use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    front_proxy::CONFIG_MAP,
    protocol::{GROUP, VERSION},
};
use crate::{
    cluster::{ApiError, Cluster, Propagation},
    health,
    hub::{
        requests::{MANIFEST_DIGEST, apply_unless_current},
        rules::rights::APPLY,
    },
    object::{Api, Health, Key, Live, apis},
    plan::rbac::Grants,
};

const SERVICE: &str = "sync-pod-access";

/// Where the hub's API server reaches the gateway.
#[derive(Clone, Debug)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

fn api_services() -> Arc<Api> {
    Api::v1("APIService.apiregistration.k8s.io", "apiservices", false)
}

fn endpoints() -> Arc<Api> {
    Api::v1("Endpoints", "endpoints", true)
}

fn api_service_key() -> Key {
    Key::new(&api_services().kind, None, &format!("{VERSION}.{GROUP}"))
}

/// The name that the API server expects in the gateway's certificate.
pub(super) fn server_name(home: &str) -> String {
    format!("{SERVICE}.{home}.svc")
}

pub fn rights(home: &str) -> Grants {
    let mut grants = Grants::default();
    grants.allow(
        None,
        &api_services().resource(),
        Some(api_service_key().name()),
        &["get", "create", "patch", "delete"],
    );
    for api in [apis::services(), endpoints(), apis::endpoint_slices()] {
        grants.allow(Some(home), &api.resource(), Some(SERVICE), APPLY);
    }
    // OpenShift requires this right to put a pod's address into Endpoints.
    grants.allow(Some(home), "endpoints/restricted", None, &["create"]);
    grants.allow(
        Some("kube-system"),
        "configmaps",
        Some(CONFIG_MAP),
        &["get"],
    );
    grants
}

pub(super) async fn register(
    hub: &Cluster,
    home: &str,
    address: &Address,
    certificate: &str,
) -> Result<(), ApiError> {
    let Address { host, port } = address;
    let named = json!({"name": SERVICE, "namespace": home});
    let apply = async |api: Arc<Api>, mut object: Value| {
        (object["apiVersion"], object["kind"]) = (api.api_version().into(), api.kind.name().into());
        apply_unless_current(hub, &api, object, MANIFEST_DIGEST).await
    };
    // Endpoints accept neither a host name nor a loopback address, so those get an ExternalName Service.
    match host.parse::<IpAddr>().ok().filter(|ip| !ip.is_loopback()) {
        None => {
            let spec = json!({"type": "ExternalName", "externalName": host});
            apply(apis::services(), json!({"metadata": named, "spec": spec})).await?;
        }
        Some(ip) => {
            let ports = json!([{"port": port, "protocol": "TCP"}]);
            let labelled =
                |labels: Value| json!({"name": SERVICE, "namespace": home, "labels": labels});
            let slice = json!({
                "metadata": labelled(json!({"kubernetes.io/service-name": SERVICE, "endpointslice.kubernetes.io/managed-by": GROUP})),
                "addressType": if ip.is_ipv4() { "IPv4" } else { "IPv6" },
                "endpoints": [{"addresses": [ip], "conditions": {"ready": true}}],
                "ports": ports,
            });
            // Before 1.34 the API server reads only Endpoints, not EndpointSlices.
            let legacy = json!({
                "metadata": labelled(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
                "subsets": [{"addresses": [{"ip": ip}], "ports": ports}],
            });
            let service = json!({"metadata": named, "spec": {"type": "ClusterIP", "ports": ports}});
            apply(apis::services(), service).await?;
            apply(apis::endpoint_slices(), slice).await?;
            apply(endpoints(), legacy).await?;
        }
    }
    let spec = json!({
        "group": GROUP,
        "version": VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 10,
        "service": {"name": SERVICE, "namespace": home, "port": port},
        "caBundle": BASE64_STANDARD.encode(certificate),
    });
    let api_service = json!({"metadata": {"name": api_service_key().name()}, "spec": spec});
    apply(api_services(), api_service).await?;
    Ok(())
}

/// Why the APIService is unavailable. `None` if it is available or does not exist.
pub(in crate::hub) async fn outage(hub: &Cluster) -> Result<Option<String>, ApiError> {
    let (api, key) = (api_services(), api_service_key());
    let found = hub.get(&api, &key).await?;
    let health = found.map(|it| health::judge(api.kind.as_str(), &it));
    let Some(Health::Progressing(why)) = health else {
        return Ok(None);
    };
    Ok(Some(format!(
        "the APIService {} is unavailable, so logs and exec fail and no Namespace can finish deleting: {why}",
        key.name()
    )))
}

/// Deletes our APIService: one that nothing serves stalls the deletion of every Namespace. A hub that never had
/// `--pod-access` has no APIService and may lack the right to read it, so the right is reviewed first.
pub(in crate::hub) async fn unregister(hub: &Cluster, home: &str) -> Result<(), ApiError> {
    let (api, key) = (api_services(), api_service_key());
    if !hub.can_i("delete", &api, None, Some(key.name())).await? {
        return Ok(());
    }
    let found = hub.get(&api, &key).await?;
    if let Some(found) = found.filter(|it| it["spec"]["service"]["namespace"] == home) {
        hub.delete(&api, &Live::new(&api.kind, &found), Propagation::Background)
            .await?;
        tracing::info!(object = %key, "deleted, because --pod-access is off");
    }
    Ok(())
}
