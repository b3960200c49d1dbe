//! The sets in a release's folder `revisions`, and the arguments that make each of their revisions.

use std::process::Command;

use super::release::Set;
use crate::harness::*;

/// It has five revisions, and a rollback from the last to the fourth is in force.
pub const LEDGER: &str = "ledger";

/// The password is that of a Secret in another Namespace than the record's. Only revision 1 stores it.
pub const LEDGER_REVISIONS: [&[&str]; 5] = [
    &["--set=version=1", "--set=password=1", "--history-secrets"],
    &["--set=version=2", "--set=password=2"],
    &["--set=version=3", "--set=password=3", "-f", "early.yaml"],
    &["--set=version=4", "--set=password=3"],
    &["--set=version=5", "--set=password=3"],
];

/// The upgrade of each is recorded while its hook `migrate` runs.
pub const WITH_HOOKS: [&str; 2] = ["argo", "helm"];
pub const INSTALL: &[&str] = &["--set=version=1"];
pub const UPGRADE: &[&str] = &["--set=version=2", "-f", "hooks.yaml"];

/// A command for [`LEDGER`] that is given no bundle.
pub fn on_ledger(user: &Identity, args: &[&str]) -> Command {
    let mut command = sync(args);
    command.args(["--name", LEDGER, "-n", "ledger-records", "--kubeconfig"]);
    command.arg(user.kubeconfig());
    command
}

/// The Jobs of one hook, whose name may be generated.
pub fn jobs_of(plane: &ControlPlane, set: &Set, hook: &str) -> Vec<Value> {
    let mut jobs = plane.cluster.in_namespace(set.name()).list("Job.batch");
    jobs.retain(|job| job.name().starts_with(hook));
    jobs
}
