//! A set as a value: its bundle, what to do with it, and under which policy.

use std::time::Duration;

use super::{BundleSpec, rights_advice};
use crate::{
    cluster::{Cluster, RunLease},
    inventory::Owner,
    plan::Policy,
    probe::Prober,
    reconcile::{Config, Mode},
    release::AutoRollback,
    render::Repeatability,
    runtime::Process,
};

#[derive(Clone, Default)]
pub struct SetSpec {
    pub bundle: BundleSpec,
    pub task: Task,
    pub policy: Policy,
    pub rollback_on_failure: Option<AutoRollback>,
    /// Write without taking the set's Lease. Only the record then stops a replaced writer.
    pub ignores_lease: bool,
    /// Whether a pod takes only the revision of its source that its record's pin names.
    pub is_pinned: bool,
    pub prober: Prober,
    /// Whether a report quotes the logs of containers that failed.
    pub shows_logs: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Task {
    /// Work out what a pass would do.
    #[default]
    Diff,
    /// One pass, or with `waits` as many as it takes until the set is ready.
    Sync { waits: bool },
    /// Delete the set's objects and its record. With `keeps_objects`, only remove our marks.
    Uninstall { keeps_objects: bool },
    /// Keep the cluster matching, and ask remote sources for a new revision each `poll`.
    Follow { poll: Duration },
}

impl SetSpec {
    /// Makes the load fit the task.
    pub(crate) fn prepare(&mut self, process: &Process) {
        self.bundle.connector = Some(process.connector.clone());
        self.bundle.render.renders_failed_again =
            matches!(self.task, Task::Diff | Task::Sync { .. });
        if self.task == Task::Diff {
            self.bundle.render.repeatability = Repeatability::Noted;
        }
    }

    pub(super) fn mode(&self) -> Mode {
        match self.task {
            Task::Diff => Mode::Preview,
            Task::Sync { waits } if waits || self.rollback_on_failure.is_some() => Mode::UntilReady,
            Task::Sync { .. } | Task::Uninstall { .. } => Mode::Once,
            Task::Follow { .. } => Mode::Forever,
        }
    }

    /// The set's own handle on the process's connection.
    pub(crate) fn handle(&self, cluster: &Cluster, owner: &Owner, process: &Process) -> Cluster {
        let sources = &self.bundle.sources;
        cluster.advising(rights_advice(owner, sources, process.options.is_pod))
    }

    pub(super) fn uses_lease(&self) -> bool {
        self.task != Task::Diff && !self.ignores_lease
    }

    /// The Lease that a process which is not elected holds while it writes.
    pub(crate) fn run_lease(
        &self,
        cluster: &Cluster,
        owner: &Owner,
        process: &Process,
    ) -> Option<RunLease> {
        self.uses_lease()
            .then(|| RunLease::new(cluster, owner.lease_key(), process.options.timeout))
    }

    pub(crate) fn config(&self, owner: Owner, has_gates: bool, process: &Process) -> Config {
        let policy = Policy {
            prunes_when_ready: self.rollback_on_failure.is_some(),
            ..self.policy.clone()
        };
        Config {
            has_gates,
            ..engine_config(
                owner,
                self.mode(),
                policy,
                Some(self.prober.clone()),
                process,
            )
        }
    }
}

/// For a set without gates. Without a prober, Routes are not probed.
pub fn engine_config(
    owner: Owner,
    mode: Mode,
    policy: Policy,
    prober: Option<Prober>,
    process: &Process,
) -> Config {
    Config {
        owner,
        policy,
        mode,
        has_gates: false,
        is_pod: process.options.is_pod,
        interval: process.options.interval,
        timeout: process.options.timeout,
        prober,
        always_tracked: Vec::new(),
        verifier: None,
        membership: None,
        metrics: process.metrics.clone(),
        listener: Box::new(|_| {}),
    }
}
