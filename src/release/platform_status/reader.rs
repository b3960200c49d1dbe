//! Judges many sets with one discovery, and one list of each kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{
    listing,
    look::{SetLook, SetsLook},
    state::{Chance, SetHealth, Verdict, current_hash, decide, in_order},
    summary::{Choice, summarize},
};
use crate::{
    cluster::{Cluster, SharedReads},
    inventory::{Owner, PlatformRecord, Record},
    plan::platform::{SetOrder, Stage},
    reconcile::{Config, Engine, Membership, PassError},
    release::status::{Expected, Look, StatusReader},
    report::{SetRow, SetState},
};

pub struct SetsReader<'a> {
    cluster: Cluster,
    config: Box<dyn Fn(Owner) -> Config + 'a>,
    reads: Arc<SharedReads>,
    /// By the set's id. Each keeps its bundle and its quiet times from one look to the next.
    readers: BTreeMap<String, Rc<StatusReader>>,
}

/// One set, whatever is wanted of it.
struct Judged {
    reader: Rc<StatusReader>,
    record: Option<Record>,
    health: SetHealth,
    look: Look,
}

/// By the set's id.
type AllJudged = BTreeMap<String, Judged>;

impl<'a> SetsReader<'a> {
    /// `config` has to be for a preview.
    pub fn new(cluster: &Cluster, config: impl Fn(Owner) -> Config + 'a) -> Self {
        Self {
            cluster: cluster.clone(),
            config: Box::new(config),
            reads: SharedReads::new(cluster, false),
            readers: BTreeMap::new(),
        }
    }

    /// `record` is the one under the platform's name, as it has just been read.
    pub async fn platform(
        &mut self,
        owner: &Owner,
        record: Option<&Record>,
        choice: &Choice<'_>,
    ) -> SetsLook {
        let mut sets = Vec::new();
        if let Some(listed) = record.and_then(|it| it.platform.as_ref()) {
            let order = SetOrder::recorded(&listed.sets);
            let mut names = BTreeSet::from_iter(listed.sets.keys().map(String::as_str));
            names.retain(|name| choice.has(name));
            names.extend(choice.only.iter().flat_map(|name| order.all_needs(name)));
            sets = self.some(owner, listed, &names).await.sets;
            sets.retain(|set| choice.has(&set.row.name));
        }
        summarize(owner, record, choice, sets)
    }

    /// These sets of a platform, without a verdict on the whole.
    pub async fn some(
        &mut self,
        owner: &Owner,
        listed: &PlatformRecord,
        names: &BTreeSet<&str>,
    ) -> SetsLook {
        let owners = names.iter().map(|name| owner.member(name));
        let mut judged = Box::pin(self.judge(owners.collect())).await;
        SetsLook::of(members(owner, listed, &mut judged))
    }

    /// Every set and platform, be it only of one Namespace.
    pub async fn all(&mut self, namespace: Option<&str>) -> Result<SetsLook, PassError> {
        let listing = listing::list(&self.cluster, namespace).await;
        let listing = listing.map_err(|error| PassError::Api {
            operation: "list the records of the sets",
            error,
        })?;
        let platforms = listing
            .platforms
            .iter()
            .filter_map(|((namespace, name), record)| {
                Some((
                    Owner::new(name, namespace),
                    record,
                    record.platform.as_ref()?,
                ))
            });
        let mut owners = listing.others.clone();
        for (owner, _, listed) in platforms.clone() {
            owners.extend(listed.sets.keys().map(|name| owner.member(name)));
        }
        let mut judged = Box::pin(self.judge(owners)).await;
        let others = listing.others.iter().filter_map(|it| judged.remove(&it.id));
        let mut look = SetsLook::of(others.map(Judged::unlisted).collect());
        let choice = Choice {
            only: &BTreeSet::new(),
            expected: &Expected::default(),
        };
        for (owner, record, listed) in platforms {
            let sets = members(&owner, listed, &mut judged);
            look.add(summarize(&owner, Some(record), &choice, sets));
        }
        let place = |set: &SetLook| (set.look.status.namespace.clone(), set.platform.clone());
        look.sets.sort_by_cached_key(place);
        Ok(look)
    }

    async fn judge(&mut self, owners: Vec<Owner>) -> AllJudged {
        self.forget_lists();
        let readers = Vec::from_iter(owners.into_iter().map(|owner| self.reader(owner)));
        let bound = self.cluster.concurrency();
        // All records come before any list. An earlier list would show the health of an earlier revision.
        let loads = stream::iter(readers).map(async |reader| (reader.load().await, reader));
        let loaded: Vec<_> = loads.buffer_unordered(bound).collect().await;
        let judged = stream::iter(loaded).map(async |(record, reader)| {
            let id = reader.engine.owner().id.clone();
            (id, Box::pin(Judged::of(reader, record)).await)
        });
        judged.buffer_unordered(bound).collect().await
    }

    fn forget_lists(&self) {
        for reader in self.readers.values() {
            reader.engine.cache().track(Vec::new(), BTreeSet::new());
        }
        self.reads.drop_unused();
        self.reads.note_api_change();
    }

    fn reader(&mut self, owner: Owner) -> Rc<StatusReader> {
        let entry = self.readers.entry(owner.id.clone());
        let reader = entry.or_insert_with(|| {
            let membership = Some(Membership {
                reads: self.reads.clone(),
                is_paused: Arc::default(),
                record: None,
            });
            let config = Config {
                membership,
                ..(self.config)(owner)
            };
            let engine = Engine::new(self.cluster.clone(), config);
            Rc::new(StatusReader::new(engine, None, Expected::default()))
        });
        reader.clone()
    }
}

impl Judged {
    async fn of(reader: Rc<StatusReader>, record: Result<Option<Record>, PassError>) -> Self {
        let look = match &record {
            Ok(Some(_)) => reader.judge(true).await,
            Ok(None) => Ok(reader.blank()),
            Err(error) => Err(error.clone()),
        };
        let health = match &look {
            Ok(look) if look.status.ready => SetHealth::Ready,
            Ok(look) if look.is_final => SetHealth::NotReady(Chance::None),
            Ok(look) => SetHealth::NotReady(look.grace.map_or(Chance::Open, Chance::Within)),
            Err(error) if error.is_transient() => {
                SetHealth::Unknown(Chance::Open, error.to_string())
            }
            Err(error) => SetHealth::Unknown(Chance::None, error.to_string()),
        };
        Self {
            record: record.unwrap_or_default(),
            look: look.unwrap_or_else(|_| reader.blank()),
            health,
            reader,
        }
    }

    /// A single set, or one whose platform does not know it.
    fn unlisted(self) -> SetLook {
        let mut verdict = decide(None, self.record.as_ref(), &self.health);
        if self.reader.engine.owner().is_member() && self.record.is_some() {
            verdict = Verdict {
                state: SetState::Failed,
                chance: Chance::Open,
                message: "no record of a platform lists it; apply the platform's source".into(),
            };
        }
        self.into_look(verdict)
    }

    fn into_look(self, verdict: Verdict) -> SetLook {
        let owner = self.reader.engine.owner();
        SetLook {
            platform: owner.is_member().then(|| owner.platform_name().into()),
            row: SetRow {
                name: owner.set_name().into(),
                status: verdict.state,
                depends_on: Vec::new(),
                waits_for: Vec::new(),
                message: verdict.message,
            },
            chance: verdict.chance,
            has_wanted_revision: false,
            look: self.look,
            reader: self.reader,
        }
    }
}

/// Takes the platform's sets out of `judged`, in their order.
fn members(owner: &Owner, listed: &PlatformRecord, judged: &mut AllJudged) -> Vec<SetLook> {
    let member = |name: &str| {
        let (wanted, mut set) = (
            listed.sets.get(name)?,
            judged.remove(&owner.member(name).id)?,
        );
        let verdict = decide(Some(wanted), set.record.as_ref(), &set.health);
        // The record of a folder of the platform's source has the commit that last changed it.
        let follows_platform = |record: &Record| {
            let has_own_source = record.member.as_ref().is_some_and(|it| it.has_own_source);
            !has_own_source
                && wanted.hash.is_some()
                && current_hash(record) == wanted.hash.as_deref()
        };
        if wanted.left.is_some() {
            set.look.problems.clear();
        } else if set.record.as_ref().is_some_and(follows_platform) && !listed.source.is_empty() {
            let release = &mut set.look.status.release;
            release.source = Some(listed.source.clone());
            release.source_ids.clone_from(&listed.source_ids);
        }
        let has_wanted_revision = wanted.hash.is_some()
            && set.record.as_ref().and_then(current_hash) == wanted.hash.as_deref();
        let mut set = SetLook {
            has_wanted_revision,
            ..set.into_look(verdict)
        };
        set.row.depends_on = wanted.needs.iter().cloned().collect();
        Some(set)
    };
    let mut sets = Vec::from_iter(in_order(listed).into_iter().filter_map(member));
    let stages = BTreeMap::from_iter(sets.iter().map(|it| (it.row.name.clone(), it.stage())));
    let stage_of = |name: &str| stages.get(name).copied().unwrap_or(Stage::Ready);
    let unready = sets.iter().filter(|set| !set.is_settled());
    let mut unready = BTreeMap::from_iter(unready.map(|set| (set.row.name.clone(), set.chance)));
    let order = SetOrder::recorded(&listed.sets);
    for SetLook { row, chance, .. } in &mut sets {
        if row.status == SetState::Leaving {
            row.waits_for = listed.dependants(&row.name).cloned().collect();
        } else if row.status == SetState::Waiting {
            row.waits_for = order.waits_for(&row.name, stage_of);
            if !row.waits_for.is_empty() {
                row.message = format!("waits for {}", row.waits_for.join(", "));
            }
            let of_needs = row.waits_for.iter().filter_map(|need| unready.get(need));
            *chance = of_needs.copied().min().unwrap_or(Chance::Open);
            unready.insert(row.name.clone(), *chance);
        }
    }
    sets
}
