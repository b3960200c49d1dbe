//! `--uninstall` of a platform: each set after those that follow it, and the platform's record last.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use itertools::Itertools;

use super::{
    load::Loader,
    loaded::Platform,
    members::{MemberSettings, Members, first_trouble},
    removal::Uninstall,
    spec::{PlatformFinished, PlatformSpec},
};
use crate::{
    inventory::{Owner, Record},
    object::{Live, apis},
    report::{PlatformReport, SetReport, SetState},
    runtime::Process,
    set::{Fatal, InputError, Progress, RunResult, bad_input, failure},
};

pub async fn run(
    spec: &PlatformSpec,
    keeps_objects: bool,
    process: &Process,
    progress: Arc<dyn Progress>,
) -> Result<PlatformFinished, Fatal> {
    let (owner, given) = find(spec).await?;
    let cluster = process.cluster().await.map_err(bad_input)?;
    let cluster = spec.set.handle(&cluster, &owner, process);
    process.handle_stop_signal();
    let work = async |cluster| {
        let members = Members::new(spec, process, cluster, &owner);
        let teardown = Teardown {
            members: &members,
            given: given.as_ref(),
            keeps_objects,
            progress: &progress,
        };
        Box::pin(teardown.run()).await
    };
    let report = match spec.set.run_lease(&cluster, &owner, process) {
        Some(lease) => {
            lease.start().await.map_err(failure)?;
            let done = lease.run(async || work(lease.guard(&cluster)).await, async || None);
            Box::pin(done).await.map_err(failure)?
        }
        None => work(cluster).await,
    };
    progress.finish();
    Ok(PlatformFinished::new(report?))
}

/// Finds the platform to uninstall. Its sets need not load, since their delete hooks are usually stored.
async fn find(spec: &PlatformSpec) -> Result<(Owner, Option<Platform>), InputError> {
    let bundle = &spec.set.bundle;
    bundle.sources.poll().await?;
    match (
        super::load::read_outline(bundle).await.0,
        bundle.given_owner(),
    ) {
        (Ok(outline), owner) if !bundle.sources.is_embedded() || owner.is_none() => {
            let owner = outline.owner.clone();
            match Loader::new(bundle, &[], false)
                .load_sets(outline.into())
                .await
            {
                // The sets that stay may want objects of those that go.
                Err(error) if !spec.only.is_empty() => Err(error),
                loaded => Ok((owner, loaded.ok())),
            }
        }
        (Ok(_), Some(owner)) => Ok((owner, None)),
        (_, Some(owner)) if bundle.sources.is_embedded() => Ok((owner, None)),
        (outline, _) => Err(outline.err().unwrap_or(InputError::NoSet)),
    }
}

struct Teardown<'a> {
    members: &'a Members<'a>,
    given: Option<&'a Platform>,
    keeps_objects: bool,
    progress: &'a Arc<dyn Progress>,
}

impl Teardown<'_> {
    async fn run(&self) -> Result<PlatformReport, Fatal> {
        let (members, only) = (self.members, &self.members.spec.only);
        let owner = members.owner();
        members.load_record().await.map_err(failure)?;
        let (mut report, records) = (members.report(), members.records().await.map_err(failure)?);
        let mut left = members.listed();
        for name in records.keys() {
            left.sets.entry(name.clone()).or_default();
        }
        if let Some(name) = only.iter().find(|it| !left.sets.contains_key(*it)) {
            let names = left.sets.keys().join(", ");
            return Err(bad_input(format!(
                "--only: the platform {owner} has no set {name:?}; it has: {names}"
            )));
        } else if members.root.record(|it| it.platform.is_none()) == Some(true) {
            return Err(bad_input(format!(
                "{owner} is a single set; uninstall it with --name and -n alone"
            )));
        } else if members.root.record(|it| it.paused) == Some(true) {
            return Err(failure(
                "the platform is paused; remove syncpod.dev/paused from its record first",
            ));
        } else if members.root.record_uid().is_none() {
            let note = format!(
                "there is no platform {} in the Namespace {}",
                owner.name, owner.namespace
            );
            report.notes.push(note);
        } else if only.is_empty() {
            let mark = |record: &mut Record| record.is_uninstalling = true;
            members.root.edit_record(mark).await.map_err(failure)?;
        }
        let mut untried = Vec::from_iter(
            left.sets
                .keys()
                .filter(|it| only.is_empty() || only.contains(it))
                .cloned(),
        );
        loop {
            let due =
                Vec::from_iter(untried.extract_if(.., |it| left.dependants(it).next().is_none()));
            if due.is_empty() {
                break;
            }
            for done in join_all(due.iter().map(|name| self.uninstall(name, &records))).await {
                if done.row.status == SetState::Removed {
                    left.forget(&done.row.name);
                }
                report.sets.push(done);
            }
            self.progress
                .note_sets(&Vec::from_iter(report.sets.iter().map(|it| it.row.clone())));
        }
        for name in untried {
            let mut waiting = members.set_report(
                &name,
                SetState::Waiting,
                "other sets follow it; uninstall those first",
            );
            waiting.row.waits_for = left.dependants(&name).cloned().collect();
            report.sets.push(waiting);
        }
        if only.is_empty() && left.sets.is_empty() && members.root.record_uid().is_some() {
            self.delete_record(&mut report).await?;
        }
        Ok(report)
    }

    async fn uninstall(&self, name: &str, records: &BTreeMap<String, Option<Record>>) -> SetReport {
        let members = self.members;
        let record = match records.get(name) {
            None => {
                return members
                    .forget(name, members.set_report(name, SetState::Removed, ""))
                    .await;
            }
            Some(None) => {
                return members.set_report(
                    name,
                    SetState::Failed,
                    "its record cannot be read; sync status says why",
                );
            }
            Some(Some(record)) => record,
        };
        let uninstall = Uninstall {
            name,
            record,
            keeps_objects: self.keeps_objects,
            claims: self
                .given
                .map(|it| &it.claims)
                .filter(|_| !members.spec.only.is_empty()),
            given: self.given.and_then(|it| it.sets.get(name)?.desired()),
        };
        members.uninstall(uninstall, self.progress.clone()).await
    }

    /// Also deletes the Lease, the Namespace if a set owned it, and what a single set of this name has left.
    async fn delete_record(&self, report: &mut PlatformReport) -> Result<(), Fatal> {
        let (members, api) = (self.members, apis::namespaces());
        let (owner, settings) = (members.owner(), MemberSettings::default());
        let found = members.cluster.get(&api, &owner.namespace_key()).await;
        if found.is_ok_and(|it| it.is_some_and(|it| owner.owns(&Live::new(&api.kind, &it)))) {
            let cover = |record: &mut Record| record.cover(owner, &owner.namespace_key());
            members.root.edit_record(cover).await.map_err(failure)?;
        }
        let (spec, bundle) = (&members.spec.set, members.empty_bundle()?);
        let run = members
            .one_off(
                owner.clone(),
                (spec, &settings),
                bundle,
                None,
                self.progress.clone(),
            )
            .await?;
        let finished = run.finish(run.uninstall(self.keeps_objects).await?);
        if finished.result != RunResult::Succeeded {
            report.errors.push(first_trouble(&finished.report));
        }
        if !finished.report.objects.is_empty() {
            let row = members.set_report(&owner.name, SetState::Removed, "");
            report.sets.push(SetReport {
                report: finished.report,
                ..row
            });
        }
        Ok(())
    }
}
