//! When copies are pointed at a link's resolver. The member has no controllers, so the test rolls the resolver out.

use crate::harness::*;

#[test]
fn workloads_follow_the_resolver_and_no_job_or_pod_is_recreated_for_it() {
    let f = Fleet::shared();
    let east = f.member("east", &ControlPlane::bare());
    let spec = sending(&["deployments.apps", "jobs.batch"]).with("/dns/image", "coredns:1");
    let (copies, home) = (
        east.push(spec).copies(),
        east.plane.cluster.in_namespace(fleet::HOME),
    );
    let resolver = eventually("there is a resolver", || home.list("Deployment.apps").pop())
        .name()
        .to_owned();
    let [pods, service] = ["Deployment.apps", "Service"].map(|kind| format!("{kind}/{resolver}"));
    let roll_out = |available: u8| {
        let generation = home.get(&pods)["metadata"]["generation"].take();
        let status = json!({"observedGeneration": generation, "replicas": 2, "updatedReplicas": 2, "readyReplicas": available, "availableReplicas": available});
        home.patch_status(&pods, status);
    };
    let nameserver = |key| {
        copies
            .wait_for(key)
            .text("/spec/template/spec/dnsConfig/nameservers/0")
            .to_owned()
    };
    roll_out(2);
    let address = home.get(&service).text("/spec/clusterIP").to_owned();
    f.hub.create(job("once").with("/spec/suspend", true));
    assert_eq!(nameserver("Job.batch/once"), address);
    let once = copies.get("Job.batch/once");

    // The link starts again in a rollout that does not end.
    f.add_namespace("later");
    east.wait_for_problem("the DNS resolver is not ready");
    east.edit(json!({"allowPrune": ["many"]}))
        .wait_for("Authorized", "True");
    f.hub.create(deployment("during").with("/spec/replicas", 0));
    assert_eq!(nameserver("Deployment.apps/during"), address);

    roll_out(2);
    home.delete(&service);
    assert_eq!(home.wait_for(&service)["spec"]["clusterIP"], address);

    east.wait_until_ready();
    roll_out(0);
    east.wait_for("Ready", "False");
    f.hub.create(deployment("waits").with("/spec/replicas", 0));
    east.wait_for_state("Deployment.apps/waits", "Pending");

    east.edit(json!({"dns": null}));
    assert_eq!(nameserver("Deployment.apps/waits"), "");
    f.hub.patch(
        "Job.batch/once",
        json!({"metadata": {"labels": {"edited": "yes"}}}),
    );
    eventually("the label arrives", || {
        copies
            .find("Job.batch/once")
            .is_some_and(|it| it.label("edited") == "yes")
    });
    assert_eq!(copies.get("Job.batch/once").uid(), once.uid());
}
