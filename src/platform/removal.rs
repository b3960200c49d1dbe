//! Uninstalls the sets that have left the list, and prunes what a single set of the platform's name has left.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use serde_json::Value;
use tracing::Instrument;

use super::{
    loaded::{Platform, shortened},
    members::{MemberSettings, Members, first_trouble},
};
use crate::{
    bundle::{Bundle, Input},
    inventory::{Ownership, PlatformRecord, Record},
    object::{Key, Live, apis, share},
    plan::{
        DesiredBundle, HistoryPolicy,
        platform::{
            Claims,
            removal::{self, Remains, Removal},
        },
    },
    reconcile::Engine,
    report::{SetReport, SetRow, SetState},
    set::{Fatal, Finished, Progress, RunResult, Task, failure, stored_bundle},
};

/// One set's uninstall.
pub struct Uninstall<'a> {
    pub name: &'a str,
    pub record: &'a Record,
    pub keeps_objects: bool,
    /// The objects that the remaining sets want.
    pub claims: Option<&'a Arc<Claims>>,
    /// The source's bundle, for its delete hooks in case the revision is not stored.
    pub given: Option<DesiredBundle>,
}

impl Members<'_> {
    /// Uninstalls each leaving set that is due and `is_tried`, until no more is. Returns a report of each.
    pub async fn remove_sets(
        &self,
        platform: &Platform,
        is_ready: impl Fn(&str) -> bool,
        is_tried: impl Fn(&str, &Record) -> bool,
        progress: &Arc<dyn Progress>,
    ) -> Result<BTreeMap<String, SetReport>, Fatal> {
        let (mut reports, mut ended) = (BTreeMap::new(), BTreeMap::new());
        let mut listed = self.listed();
        while platform.only.is_none() && listed.leaving().next().is_some() {
            let records = self.records().await.map_err(failure)?;
            let surveys = listed.leaving().map(async |(name, _)| {
                (
                    name.clone(),
                    self.survey(name, records.get(name), &platform.claims).await,
                )
            });
            let mut remains = BTreeMap::new();
            for (name, found) in join_all(surveys).await {
                match found {
                    Ok(found) => _ = remains.insert(name, found),
                    Err(error) => {
                        // It still counts for the guard on mass deletion, with all that it had.
                        let unwanted = listed.sets[&name].objects.max(1);
                        remains.insert(
                            name.clone(),
                            Remains {
                                unwanted,
                                ..Remains::default()
                            },
                        );
                        let failed = self.set_report(&name, SetState::Failed, error);
                        ended.insert(name, failed);
                    }
                }
            }
            let mut due = Vec::new();
            for name in remains.keys().filter(|it| !ended.contains_key(*it)) {
                let record = records.get(name).and_then(Option::as_ref);
                let mut report = self.set_report(name, SetState::Leaving, "");
                match removal::decide(name, &listed, &remains, &self.spec.set.policy, &is_ready) {
                    Removal::Held(hold) => report = self.set_report(name, SetState::Held, hold),
                    Removal::Waits(sets) if !report.report.dry_run => report.row.waits_for = sets,
                    _ if record.is_none_or(|it| is_tried(name, it)) => due.push((name, record)),
                    _ => {}
                }
                reports.insert(name.clone(), report);
            }
            let removals = due.into_iter().map(async |(name, record)| match record {
                // A set writes its record before any object, so without a record there is nothing to delete.
                None => {
                    self.forget(name, self.set_report(name, SetState::Removed, ""))
                        .await
                }
                Some(record) => {
                    let claims = Some(&platform.claims);
                    let uninstall = Uninstall {
                        name,
                        record,
                        keeps_objects: false,
                        claims,
                        given: None,
                    };
                    self.uninstall(uninstall, progress.clone()).await
                }
            });
            let done = join_all(removals).await;
            ended.extend(done.into_iter().map(|it| (it.row.name.clone(), it)));
            if std::mem::replace(&mut listed, self.listed()) == listed {
                break;
            }
        }
        reports.extend(ended);
        let is_stopped = |it: &&SetRow| matches!(it.status, SetState::Failed | SetState::Held);
        let stopped = Vec::from_iter(reports.values().map(|it| &it.row).filter(is_stopped));
        let note = |list: &mut PlatformRecord| {
            for row in &stopped {
                list.sets
                    .entry(row.name.clone())
                    .and_modify(|it| it.error = Some(shortened(&row.message)));
            }
        };
        self.edit_list(note).await.map_err(failure)?;
        Ok(reports)
    }

    fn is_suspended(&self, name: &str) -> bool {
        self.listed()
            .sets
            .get(name)
            .is_some_and(|it| it.is_suspended)
    }

    async fn survey(
        &self,
        name: &str,
        record: Option<&Option<Record>>,
        claims: &Arc<Claims>,
    ) -> Result<Remains, Fatal> {
        let owner = self.owner().member(name);
        let Some(record) = record else {
            return Ok(Remains::default());
        };
        let settings = record
            .as_ref()
            .map(MemberSettings::recorded)
            .unwrap_or_default();
        let spec = self.set_spec(&settings, Task::Diff);
        let (cluster, config) = self.setup(owner.clone(), &spec, &settings, false);
        let owned = Box::pin(Engine::new(cluster, config).list_owned()).await;
        let owned = owned.map_err(|error| match &settings.record.service_account {
            Some(account) => failure(format!(
                "{error}; {account} needs its rights until then, or leave the objects with --uninstall --only {name} --keep-objects"
            )),
            None => failure(error),
        });
        let mut remains = Remains::of(&owned?, &owner, &claims.for_leaving(name, &settings.record));
        if settings.record.keeps_objects || self.is_suspended(name) {
            remains.unwanted = 0;
        }
        if let Some(account) = settings
            .record
            .service_account
            .filter(|it| claims.wanted_by(it).next().is_none())
        {
            let found = self.cluster.get(&apis::service_accounts(), &account).await;
            let is_platforms =
                |it: Value| match self.owner().ownership(&Live::new(&account.kind(), &it)) {
                    Ownership::Other(claim) => self.owner().sibling(&claim).is_some(),
                    _ => false,
                };
            remains.loses_account = found.is_ok_and(|it| it.is_some_and(is_platforms));
        }
        Ok(remains)
    }

    /// The set is forgotten once its record is gone.
    pub async fn uninstall(
        &self,
        uninstall: Uninstall<'_>,
        progress: Arc<dyn Progress>,
    ) -> SetReport {
        let name = uninstall.name;
        let span = tracing::error_span!("set", set = %name);
        let Finished { report, result } = match Box::pin(self.run_uninstall(uninstall, progress))
            .instrument(span)
            .await
        {
            Ok(finished) => finished,
            Err(error) => return self.set_report(name, SetState::Failed, error),
        };
        let key = self.owner().member(name).record_key();
        let is_gone = report.dry_run
            || matches!(self.cluster.get(&apis::config_maps(), &key).await, Ok(None));
        let row = match result {
            RunResult::Failed | RunResult::WouldFail => {
                self.set_report(name, SetState::Failed, first_trouble(&report))
            }
            _ if is_gone => self.set_report(name, SetState::Removed, ""),
            _ => self.set_report(name, SetState::Held, first_trouble(&report)),
        };
        let report = SetReport { report, ..row };
        match is_gone {
            true => self.forget(name, report).await,
            false => report,
        }
    }

    pub async fn forget(&self, name: &str, report: SetReport) -> SetReport {
        if let Err(error) = self.edit_list(|it| it.forget(name)).await {
            return self.set_report(name, SetState::Failed, error);
        }
        report
    }

    async fn run_uninstall(
        &self,
        uninstall: Uninstall<'_>,
        progress: Arc<dyn Progress>,
    ) -> Result<Finished, Fatal> {
        let Uninstall {
            name,
            record,
            claims,
            ..
        } = uninstall;
        let (owner, mut settings) = (self.owner().member(name), MemberSettings::recorded(record));
        // Taking our marks off needs no right of the tenant's, whose account may be gone.
        settings
            .record
            .service_account
            .take_if(|_| uninstall.keeps_objects);
        let claims = claims.map(|it| it.for_leaving(name, &settings.record));
        let claims = claims.as_ref();
        let is_suspended = claims.is_some() && self.is_suspended(name);
        let keeps_objects =
            uninstall.keeps_objects || settings.record.keeps_objects || is_suspended;
        let is_preview = self.spec.set.task == Task::Diff;
        let task = if is_preview {
            Task::Diff
        } else {
            Task::Uninstall { keeps_objects }
        };
        let mut spec = self.set_spec(&settings, task);
        spec.rollback_on_failure = None;
        // The guard on mass deletion has counted the sets.
        spec.policy.allow.many = true;
        spec.policy.allow.empty = true;
        spec.policy.no_prune = is_preview && keeps_objects;
        let (cluster, _) = self.setup(owner.clone(), &spec, &settings, false);
        let mut bundle = None;
        if !(is_preview || keeps_objects || spec.bundle.no_hooks) {
            let stored = stored_bundle(&cluster, &owner).await;
            bundle = stored.or_else(|error| uninstall.given.ok_or(error).map(Some))?;
        }
        // A delete hook may drop a database, which lives on if the set was only split or renamed.
        let has_moved = |key: &Key| {
            let keys = [key.clone(), key.in_namespace(None)];
            !share::is_shareable(key.kind_str())
                && keys
                    .iter()
                    .any(|key| claims.is_some_and(|it| it.has_heir(key, &owner)))
        };
        let bundle = bundle.filter(|it| !it.objects.iter().any(|it| has_moved(&it.key)));
        let bundle = bundle.map_or_else(|| self.empty_bundle(), Ok)?;
        let run = self
            .one_off(owner.clone(), (&spec, &settings), bundle, claims, progress)
            .await?;
        match is_preview {
            true => run.sync().await,
            false => Ok(run.finish(run.uninstall(keeps_objects).await?)),
        }
    }

    /// Whether the platform was a single set, of which objects or revisions are left.
    pub fn has_leftovers(&self) -> bool {
        let has = |it: &Record| {
            !it.kinds.is_empty() || it.history.revisions.iter().any(|it| it.is_stored())
        };
        self.root.record(has) == Some(true)
    }

    /// The name of the leftovers in reports. No real set can have this name.
    pub fn leftovers_name(&self) -> String {
        format!("{} (before it had sets)", self.owner().name)
    }

    /// Call this only once every set has taken over its objects.
    pub async fn prune_leftovers(
        &self,
        platform: &Platform,
        progress: Arc<dyn Progress>,
    ) -> SetReport {
        let (owner, settings) = (self.owner(), MemberSettings::default());
        let is_preview = self.spec.set.task == Task::Diff;
        let mut spec = self.set_spec(
            &settings,
            if is_preview {
                Task::Diff
            } else {
                Task::Sync { waits: false }
            },
        );
        spec.rollback_on_failure = None;
        spec.policy.history = Some(HistoryPolicy {
            limit: 0,
            with_secrets: false,
        });
        let prune = async {
            let (bundle, claims) = (self.empty_bundle()?, Some(&platform.claims));
            let run = self
                .one_off(owner.clone(), (&spec, &settings), bundle, claims, progress)
                .await?;
            let finished = run.sync().await?;
            self.root.load_record().await.map_err(failure)?;
            Ok::<_, Fatal>(finished)
        };
        let name = self.leftovers_name();
        let Finished { mut report, result } = match Box::pin(prune).await {
            Ok(finished) => finished,
            Err(error) => return self.set_report(&name, SetState::Failed, error),
        };
        report.set.clone_from(&name);
        let row = match result {
            RunResult::Failed | RunResult::WouldFail => {
                self.set_report(&name, SetState::Failed, first_trouble(&report))
            }
            _ if self.has_leftovers() && !is_preview => {
                self.set_report(&name, SetState::Held, first_trouble(&report))
            }
            _ => self.set_report(&name, SetState::Removed, ""),
        };
        SetReport { report, ..row }
    }

    pub fn empty_bundle(&self) -> Result<DesiredBundle, Fatal> {
        let bundle = Bundle::build(Input::default()).map_err(failure)?;
        Ok(self.spec.set.bundle.desired(bundle))
    }
}

/// Whether the set acts as a ServiceAccount of its own. Such a set must be uninstalled before that account's
/// roles are pruned.
pub fn is_tenants(record: &Record) -> bool {
    record
        .member
        .as_ref()
        .is_some_and(|it| it.service_account.is_some())
}
