//! A small operator for Widgets. Its webhook refuses a size below 1. It keeps a ConfigMap for each Widget, which has no
//! owner, so that only the operator's finalizer removes it.

use std::time::Duration;
use std::{env, fs, thread};

use crate::harness::client::Refusal;
use crate::harness::*;

/// The variable that holds the API group, and that is set only in the operator's pod.
pub const GROUP: &str = "WIDGET_GROUP";
pub const PORT: u16 = 8443;
pub const FINALIZER: &str = "example.test/widget";
pub const REFUSAL: &str = "a size must be at least 1";

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Long enough for a teardown that does not wait to take the operator's rights away.
const CLEANUP: Duration = Duration::from_secs(1);

pub fn serve(group: &str) -> ! {
    let [certificate, key] = ["/tls/certificate", "/tls/key"].map(|path| fs::read(path).unwrap());
    let webhook = Mock::at(
        ([0, 0, 0, 0], PORT).into(),
        Some(tls::server_config(certificate, key)),
    );
    webhook.admit(|widget| match widget["spec"]["size"].as_i64() {
        Some(1..) => Ok(Value::Null),
        _ => Err(REFUSAL.into()),
    });
    let cluster = in_cluster();
    loop {
        if let Err(refusal) = tend_all(&cluster, group) {
            eprintln!("{refusal}");
        }
        thread::sleep(Duration::from_millis(200));
    }
}

fn in_cluster() -> Client {
    let read = |name| fs::read_to_string(format!("{ACCOUNT}/{name}")).unwrap();
    let server = format!("https://{}", env::var("KUBERNETES_SERVICE_HOST").unwrap());
    Client::new(&Identity::new(
        "operator".into(),
        read("token"),
        server,
        Some(read("ca.crt")),
    ))
}

fn tend_all(cluster: &Client, group: &str) -> Result<(), Refusal> {
    let list = cluster.request("GET", &format!("/apis/{group}/v1/widgets"), &Value::Null)?;
    let mut widgets = list["items"].as_array().into_iter().flatten();
    widgets.try_for_each(|widget| tend(cluster, widget.clone()))
}

/// Takes one step towards what the Widget asks for.
fn tend(cluster: &Client, widget: Value) -> Result<(), Refusal> {
    let path = cluster.path(&widget.key())?;
    let product = config_map(&format!("widget-{}", widget.name()), "made")
        .in_namespace(widget.text("/metadata/namespace"));
    if !widget["metadata"]["deletionTimestamp"].is_null() {
        thread::sleep(CLEANUP);
        allowing(
            404,
            cluster.request("DELETE", &cluster.path(&product.key())?, &Value::Null),
        )?;
        cluster.request(
            "PUT",
            &path,
            &widget.with("/metadata/finalizers", Value::Null),
        )?;
    } else if widget["metadata"]["finalizers"].is_null() {
        cluster.request(
            "PUT",
            &path,
            &widget.with("/metadata/finalizers", [FINALIZER]),
        )?;
    } else if widget["status"].is_null() {
        allowing(409, cluster.try_create(&product))?;
        let ready = json!([{"type": "Ready", "status": "True"}]);
        cluster.request(
            "PUT",
            &format!("{path}/status"),
            &widget.with("/status/conditions", ready),
        )?;
    }
    Ok(())
}

fn allowing(code: u16, answer: Result<Value, Refusal>) -> Result<(), Refusal> {
    match answer {
        Err(refusal) if refusal.code != code => Err(refusal),
        _ => Ok(()),
    }
}
