//! A new control plane, a bundle, and the user as which a controller keeps it there.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::contestant::sync_command;
use crate::harness::audit::Audit;
use crate::harness::*;
use crate::workload::Workload;

pub const FIRST_PASS: Duration = Duration::from_secs(900);

pub struct Site {
    pub plane: ControlPlane,
    pub identity: Identity,
    pub workload: Workload,
}

impl Site {
    pub fn new(workload: Workload) -> Self {
        let plane = ControlPlane::bare();
        Self {
            identity: plane.new_user(),
            plane,
            workload,
        }
    }

    /// Returns once the pod has finished its first pass.
    pub fn start_pod(&self) -> Daemon {
        let pod = Daemon::start(&mut sync_command(&self.workload, &self.identity));
        let record = || {
            self.plane
                .cluster
                .find("ConfigMap/default/sync-bench")
                .unwrap_or_default()
        };
        within(FIRST_PASS, "the bundle is applied", || {
            !record().annotation("syncpod.dev/applied-hash").is_empty()
        });
        eventually("the first run is over", || {
            !pod.problems().iter().any(|line| line.contains("first run"))
        });
        pod
    }

    /// Stands in for the controllers.
    pub fn make_ready(&self, pod: &Daemon) {
        for deployment in self.workload.of_kind("Deployment") {
            self.roll_out(&deployment.key(), 1);
        }
        pod.wait_until_ready();
    }

    pub fn roll_out(&self, deployment: &str, generation: u64) {
        let status = json!({
            "observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1,
            "availableReplicas": 1,
        });
        self.plane.cluster.patch_status(deployment, status);
    }

    /// Until the server's answer to the last write in the workload's Namespaces. All objects must have been written.
    pub fn seconds_to_last_write(&self, audit: &Audit, began: Timestamp) -> f64 {
        let mut writes = audit.writes();
        writes.retain(|it| {
            it.succeeded() && it.namespace.starts_with("team-") && it.resource != "events"
        });
        let namespaces = self.workload.of_kind("Namespace").count();
        assert!(writes.len() >= self.workload.objects.len() - namespaces);
        let ended = writes.iter().map(|write| &write.answered).max().unwrap();
        began.duration_until(ended.parse().unwrap()).as_secs_f64()
    }

    pub fn audit(&self) -> Audit {
        self.plane.audit(&self.identity)
    }

    /// Milliseconds from the arrival of someone's change at the server to its answer to the repair.
    pub fn time_repair(
        &self,
        (user, client): &(Identity, Client),
        key: &str,
        drift: &Drift,
    ) -> f64 {
        let (theirs, ours) = (self.plane.audit(user), self.audit());
        let original = self.plane.cluster.get(key).pointer(drift.field).cloned();
        match &drift.edit {
            Some(patch) => drop(client.patch(key, patch.clone())),
            None => client.delete(key),
        }
        let repair = eventually("it is repaired", || {
            ours.writes()
                .into_iter()
                .find(|write| write.succeeded() && key.ends_with(&format!("/{}", write.name)))
        });
        assert_eq!(
            self.plane.cluster.get(key).pointer(drift.field),
            original.as_ref(),
            "after {repair:?}"
        );
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        time(&repair.answered)
            .duration_since(time(&theirs.writes()[0].received))
            .as_secs_f64()
            * 1000.0
    }
}

pub struct Drift {
    pub kind: &'static str,
    pub field: &'static str,
    /// `None` deletes the object.
    pub edit: Option<Value>,
}

impl Drift {
    pub fn edit(kind: &'static str, field: &'static str, value: &str) -> Self {
        Self {
            kind,
            field,
            edit: Some(json!({}).with(field, value)),
        }
    }
}
