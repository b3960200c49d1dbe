//! A hub and two members: a Deployment becomes ready in both, and then one member goes stale.

use crate::harness::{
    ControlPlane, Fleet, Manifest, Member, Pods, deployment, eventually_eq, json, sending, tools,
};
use crate::{Options, quote, step};

const WEB: &str = "Deployment.apps/web";

pub fn show(options: &Options) {
    step("Starting a hub and two members");
    let (fleet, planes) = std::thread::scope(|scope| {
        let planes = [(); 2].map(|()| scope.spawn(ControlPlane::with_controllers));
        (Fleet::private(), planes.map(|plane| plane.join().unwrap()))
    });
    let hub = fleet.start_hub(&[]);
    let (mut east, mut west) = (
        fleet.member("east", &planes[0]),
        fleet.member("west", &planes[1]),
    );
    (east.name, west.name) = ("east".into(), "west".into());
    let members = [&east, &west];
    let status = |args: &[&str]| {
        let command = [&["status"], args].concat();
        quote(&format!(
            "$ sync {}\n{}",
            command.join(" "),
            fleet.run(&command).exits(0).stdout
        ));
    };
    let show_web_at = |ready: u32, stale: &[&str]| {
        let summary = json!({"selected": 2, "ready": ready, "stale": stale});
        eventually_eq(
            "the summary follows",
            || fleet.status(WEB)["summary"].take(),
            summary,
        );
        status(&["deployment/web", "-n", &fleet.name]);
    };

    step("The hub pushes to east, and an agent in west pulls");
    east.push(sending(&["deployments.apps"]));
    let agent = west.pull(sending(&["deployments.apps"])).agent(&[]);
    for member in members {
        member
            .wait_until_ready()
            .plane
            .kubelet()
            .treat("", Pods::Ignore);
    }
    status(&[]);

    step("One Deployment is written to the hub");
    fleet
        .hub
        .create(deployment("web").with("/spec/replicas", 2));
    for member in members {
        member.wait_for_state(WEB, "Progressing");
    }
    show_web_at(0, &[]);

    step("The members start its pods");
    planes
        .iter()
        .for_each(|plane| plane.kubelet().treat("", Pods::Run));
    show_web_at(2, &[]);

    step("West loses its agent");
    agent.kill();
    show_web_at(1, &["west"]);
    status(&[]);

    step("Look around");
    quote(&format!(
        "export KUBECONFIG={}",
        fleet.plane.admin.kubeconfig().display()
    ));
    let kubectl = tools::path("kubectl");
    quote(&format!(
        "{} get synctargets,syncstatuses -A",
        kubectl.display()
    ));
    for Member { name, plane, .. } in members {
        let kubeconfig = plane.admin.kubeconfig();
        quote(&format!(
            "{} --kubeconfig {} get pods -A  # {name}",
            kubectl.display(),
            kubeconfig.display()
        ));
    }
    options.linger();
    hub.stop();
}
