//! The sync pod: the embedded bundle goes onto an empty cluster, and `/ready` follows its pods. Then a
//! small platform gets a bad release.

use crate::harness::{ControlPlane, Daemon, Manifest, Pods, sync, tools};
use crate::{Options, quote, shop, step};

pub fn show(options: &Options) {
    step("Starting etcd, kube-apiserver, kube-controller-manager and a stand-in kubelet");
    let plane = ControlPlane::with_controllers();
    plane.kubelet().treat("", Pods::Ignore);
    let kubeconfig = plane.admin.kubeconfig();

    step("Syncing the embedded bundle");
    let daemon = Daemon::start(sync(&["--kubeconfig"]).arg(&kubeconfig));
    daemon.wait_for_problem("is not ready");
    let report = daemon.status();
    let mut objects = report.objects().to_vec();
    objects.sort_by_key(|object| object["phase"].as_u64());
    for object in objects {
        quote(&format!(
            "phase {}  {}",
            object["phase"],
            object.text("/key")
        ));
        if object["state"] == "skipped" {
            quote(&format!("         skipped: {}", object.text("/reason")));
        }
    }

    step("No pod has started yet");
    show_ready(&daemon);

    step("The kubelet starts the pods");
    plane.kubelet().treat("", Pods::Run);
    daemon.wait_until_ready();
    show_ready(&daemon);

    let shop = shop::show(&plane);

    step("Look around");
    quote(&format!("export KUBECONFIG={}", kubeconfig.display()));
    quote(&format!(
        "{} get all -n {}",
        tools::path("kubectl").display(),
        report.0.text("/namespace")
    ));
    quote(&format!("curl http://{}/status", daemon.address));
    quote(&format!(
        "The platform's page: http://{}/",
        shop.pod.address
    ));
    options.linger();
    shop.pod.stop();
    daemon.stop();
}

fn show_ready(daemon: &Daemon) {
    let (code, body) = daemon.get("/ready");
    quote(&format!("GET /ready: {code}\n{body}"));
}
