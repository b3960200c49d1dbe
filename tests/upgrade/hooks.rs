//! The current build finishes the upgrade during which each release was stopped.

use crate::harness::audit::Audit;
use crate::harness::*;
use crate::recording::release::{Release, Set};
use crate::recording::revisions::{UPGRADE, WITH_HOOKS, jobs_of};
use crate::recording::roles;
use crate::recording::snapshot::restore;

/// A restored cluster without controllers, on which the hook `migrate` runs.
struct InFlight {
    plane: ControlPlane,
    set: Set,
    /// It has only the roles that the release printed.
    account: Identity,
    audit: Audit,
    migration: Value,
    app: Value,
}

impl InFlight {
    fn all() -> impl Iterator<Item = Self> {
        let sets = WITH_HOOKS.into_iter().flat_map(Release::all_with);
        sets.map(|(release, set)| {
            let plane = ControlPlane::bare();
            restore(&plane, &release.objects(&set.file("objects.yaml")));
            let account = roles::install(&plane, &release.objects(&set.file("rbac.yaml")));
            let cluster = plane.cluster.in_namespace(set.name());
            Self {
                audit: plane.audit(&account),
                migration: jobs_of(&plane, &set, "migrate").remove(0),
                app: cluster.get("Deployment.apps/app"),
                plane,
                set,
                account,
            }
        })
    }

    /// Ends `migrate` and then `notify`, as the Job controller would.
    fn complete_hooks(&self) {
        let mut writes = self.audit.writes();
        writes.retain(|write| !matches!(&*write.resource, "leases" | "events"));
        assert!(writes.is_empty(), "beside a running hook: {writes:#?}");

        for hook in ["migrate", "notify"] {
            let job = eventually(&format!("{hook} has a Job"), || {
                jobs_of(&self.plane, &self.set, hook).pop()
            });
            let time = job["status"]["startTime"].as_str();
            let time = time.unwrap_or(job.text("/metadata/creationTimestamp"));
            let conditions = ["SuccessCriteriaMet", "Complete"]
                .map(|name| json!({"type": name, "status": "True"}));
            let status = json!({
                "active": 0, "succeeded": 1, "startTime": time, "completionTime": time, "conditions": conditions,
            });
            self.plane.cluster.patch_status(&job.key(), status);
        }
    }

    fn assert_finished(&self, report: &Report) {
        let cluster = self.plane.cluster.in_namespace(self.set.name());
        assert_eq!(report.0["revision"], 2, "{}", report.0);
        assert_eq!(cluster.get("ConfigMap/settings")["data"]["version"], "v2");
        assert_eq!(cluster.get("Deployment.apps/app"), self.app);

        let mut started = self.audit.writes();
        started.retain(|write| write.resource == "jobs" && write.code == 201);
        let started = Vec::from_iter(started.iter().map(|write| &write.name));
        assert_eq!(started, ["notify"], "the Jobs of {}", self.set.name());
        assert_eq!(
            cluster.get(&self.migration.key()).uid(),
            self.migration.uid()
        );
        // The delete policy of these two is that they go once they have succeeded.
        assert!(!cluster.exists("Job.batch/backup") && !cluster.exists("ServiceAccount/hooks"));
    }
}

#[test]
fn a_pod_with_the_old_roles_waits_for_the_running_hook_and_runs_only_those_after_it() {
    for upgrade in InFlight::all() {
        let mut command = upgrade.set.command_as(&upgrade.account, UPGRADE);
        let pod = Daemon::start(command.arg("--leader-elect"));
        pod.wait_for_problem("migrate");

        upgrade.complete_hooks();

        pod.wait_until_idle();
        upgrade.assert_finished(&pod.status());
    }
}

#[test]
fn a_one_off_run_waits_for_the_running_hook_and_runs_only_those_after_it() {
    for upgrade in InFlight::all() {
        let mut command = upgrade.set.command_as(&upgrade.account, UPGRADE);
        let mut process = Process::spawn(command.args(["--run-once", "--wait", "-o", "json"]));
        eventually("the run names the hook that it waits for", || {
            process.assert_running();
            process.stderr().contains("migrate")
        });

        upgrade.complete_hooks();

        upgrade.assert_finished(&process.wait().exits(0).report());
    }
}
