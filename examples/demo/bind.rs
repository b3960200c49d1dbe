//! Binding: a provider's API appears on the hub, and what is ordered there is fulfilled by the provider.

use crate::harness::*;
use crate::{Options, quote, step};

const GROUP: &str = "example.test";

pub fn show(options: &Options) {
    step("Starting your cluster with `sync hub`, and a provider with a stand-in database operator");
    let (plane, provider) = (ControlPlane::bare(), ControlPlane::bare());
    let fleet = Fleet::on(&plane);
    let (hub, _operator) = (
        fleet.start_hub(&[]),
        Operator::start(&provider.cluster, GROUP),
    );
    let kubectl = |plane: &ControlPlane, args: &[&str]| quote(&plane.admin.kubectl(args).stdout);

    step("sync bind --provider-kubeconfig provider.yaml --target acme databases.example.test");
    let mut bind = fleet.command(&["bind", "--target", "acme", &format!("databases.{GROUP}")]);
    quote(
        &run(bind
            .arg("--provider-kubeconfig")
            .arg(provider.admin.kubeconfig()))
        .exits(0)
        .stdout,
    );
    quote(&fleet.run(&["status"]).exits(0).stdout);

    step("You order a Database in your own cluster");
    plane.cluster.create(namespace("shop"));
    let key = plane
        .cluster
        .create(Operator::database(GROUP, "orders", 10).in_namespace("shop"))
        .key();
    eventually("its status comes back", || {
        plane.cluster.get(&key)["status"]["phase"] == "Ready"
    });
    plane.cluster.wait_for("Secret/shop/orders-connection");

    step("The provider fulfils it, in a Namespace of its own");
    let columns = "-o=custom-columns=NAMESPACE:.metadata.namespace,NAME:.metadata.name,PHASE:.status.phase,SECRET:.status.secret";
    kubectl(
        &provider,
        &["get", "databases", "--all-namespaces", columns],
    );

    step("Its status and its connection Secret are back in your cluster");
    kubectl(&plane, &["get", "databases", "--namespace=shop", columns]);
    kubectl(&plane, &["get", "secrets", "--namespace=shop"]);

    step("Look around");
    let program = tools::path("kubectl");
    quote(&format!(
        "export KUBECONFIG={}",
        plane.admin.kubeconfig().display()
    ));
    quote(&format!(
        "{} get databases,secrets -n shop",
        program.display()
    ));
    quote(&format!(
        "{} get databases -A --kubeconfig {}",
        program.display(),
        provider.admin.kubeconfig().display()
    ));
    options.linger();
    hub.stop();
}
