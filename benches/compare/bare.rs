//! The server's limit: one apply for each object, with no discovery, parsing, reading or bookkeeping.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use reqwest::StatusCode;

use crate::harness::wait::PATIENCE;
use crate::harness::*;

const AT_ONCE: usize = 32;
const CRD: &str = "CustomResourceDefinition";

/// Applies Namespaces and CRDs, then the rest. Returns the seconds that the requests took.
pub fn apply(plane: &ControlPlane, identity: &Identity, objects: &[Value]) -> f64 {
    let http = tls::http_client(identity.ca_pem.as_deref());
    let prepare = |object: &Value| {
        let url = format!(
            "{}{}?fieldManager=bare&force=true",
            identity.server,
            path(plane, objects, object)
        );
        let request = http
            .patch(url)
            .bearer_auth(&identity.token)
            .body(object.to_string());
        request.header("content-type", "application/apply-patch+yaml")
    };
    let (first, rest) = objects
        .iter()
        .partition(|object| matches!(object.text("/kind"), "Namespace" | CRD));
    let waves = [first, rest].map(|wave: Vec<_>| wave.into_iter().map(prepare).collect::<Vec<_>>());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();

    let began = Instant::now();
    for wave in waves {
        runtime.block_on(stream::iter(wave).for_each_concurrent(AT_ONCE, send));
    }
    began.elapsed().as_secs_f64()
}

/// The kind of a new CRD is not found until it is served.
async fn send(request: reqwest::RequestBuilder) {
    let began = Instant::now();
    loop {
        let response = request.try_clone().unwrap().send().await.unwrap();
        let (status, body) = (response.status(), response.bytes().await.unwrap());
        if status != StatusCode::NOT_FOUND || began.elapsed() > PATIENCE {
            return assert!(status.is_success(), "a bare apply got {status}: {body:?}");
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn path(plane: &ControlPlane, bundle: &[Value], object: &Value) -> String {
    plane.cluster.path(&object.key()).unwrap_or_else(|refusal| {
        let defines =
            |crd: &&Value| crd["kind"] == CRD && crd["spec"]["names"]["kind"] == object["kind"];
        let crd = bundle
            .iter()
            .find(defines)
            .unwrap_or_else(|| panic!("{}: {refusal}", object.key()));
        let scope = object["metadata"]["namespace"]
            .as_str()
            .map(|name| format!("/namespaces/{name}"));
        let (version, plural) = (object.text("/apiVersion"), crd.text("/spec/names/plural"));
        format!(
            "/apis/{version}{}/{plural}/{}",
            scope.unwrap_or_default(),
            object.name()
        )
    })
}
