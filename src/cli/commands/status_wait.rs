//! Looks at a set, a platform or a cluster until the answer is final, and prints that.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    cli::{
        exit::{Exit, Fatal, failure},
        flags::{OutputArgs, set::Set},
        output::{print_as, shows_logs},
    },
    cluster::{Backoff, Cluster},
    inventory::{Owner, PlatformRecord},
    plan::{
        Policy,
        platform::{SetOrder, Stage},
    },
    probe::Prober,
    reconcile::{Config, Engine, Mode, PassError, QUIET},
    release::{
        Expected, Look, StatusReader,
        platform_status::{Choice, Outlook, SetsLook, SetsReader},
    },
    report::{ClusterStatus, PlatformStatus},
    runtime::Process,
    set::advice_on_namesakes,
    set::engine_config,
};

pub const POLL: Backoff = Backoff::millis(200, 2000);

pub struct Watch<'a> {
    pub set: &'a Set,
    pub prober: Prober,
    pub waits: bool,
}

enum Seen<'a> {
    Set(&'a StatusReader, Box<Look>),
    Sets(SetsLook),
    /// `--only` names what the record does not have, and never will.
    WrongChoice(Fatal),
}

impl Seen<'_> {
    fn outlook(&self) -> Outlook {
        match self {
            Self::Set(_, look) => Outlook::of(look),
            Self::Sets(look) => look.outlook(),
            Self::WrongChoice(_) => Outlook::FINAL,
        }
    }

    async fn summary(&self) -> String {
        match self {
            Self::Set(reader, look) => look.summary(reader).await,
            Self::Sets(look) => look.summary().await,
            Self::WrongChoice(_) => String::new(),
        }
    }
}

impl Watch<'_> {
    /// Prints the status, with `waits` only once it is final or the time is up. Each look asks the
    /// record whether it is a platform's, because it may become that during the wait.
    pub async fn show(&self, expected: Expected, output: &OutputArgs) -> Result<Exit, Fatal> {
        let set = self.set;
        let config = set.config(Mode::Preview, Policy::default(), Some(self.prober.clone()));
        let engine = Engine::new(set.cluster.clone(), config);
        let single = StatusReader::new(engine, set.given.clone(), expected.clone());
        let mut sets = self.reader();
        let choice = Choice {
            only: &set.only,
            expected: &expected,
        };
        let is_absent = Cell::new(false);
        let look = async |is_last| {
            let record = single.load().await?;
            is_absent.set(record.is_none());
            let is_single = record.as_ref().is_some_and(|it| it.platform.is_none());
            let expects_platform = set.platform.is_some() || !set.only.is_empty();
            if !expects_platform && (is_single || record.is_none()) {
                let look = Box::pin(single.judge(is_last)).await?;
                return Ok(Seen::Set(&single, look.into()));
            }
            let look = Box::pin(sets.platform(&set.owner, record.as_ref(), &choice)).await;
            let may_come = self.waits && !is_last && look.misses_expected;
            let listed = record.as_ref().and_then(|it| it.platform.as_ref());
            let mut known =
                BTreeSet::from_iter(listed.iter().flat_map(|it| it.sets.keys().cloned()));
            known.extend(set.platform.iter().flat_map(|it| it.sets.iter().cloned()));
            let checked = match (&set.platform, listed) {
                (None, None) if is_single => set.refuse_only(),
                (None, None) => Ok(()),
                _ => set.check_only(&known),
            };
            Ok(match checked {
                Err(error) if !may_come => Seen::WrongChoice(error),
                _ => Seen::Sets(look),
            })
        };
        let seen = Box::pin(follow(&set.process, self.waits, look)).await?;
        if is_absent.get()
            && let Some(advice) = advice_on_namesakes(&set.cluster, &set.owner).await
        {
            tracing::warn!("{advice}");
        }
        match seen {
            Seen::WrongChoice(error) => Err(error),
            Seen::Set(reader, look) => {
                let status = Box::pin(reader.explain(*look, shows_logs(output))).await;
                print_as(output.output, &status, |out| status.write_text(out))?;
                Ok(Exit::done_if(status.ready))
            }
            Seen::Sets(look) => {
                let status = PlatformStatus::from(look.explain(shows_logs(output)).await);
                print_as(output.output, &status, |out| status.write_text(out))?;
                Ok(Exit::done_if(status.platform.ready))
            }
        }
    }

    /// The nearest sets that are not ready, and so keep the set `name` from starting.
    pub async fn unready_needs(
        &self,
        listed: &PlatformRecord,
        name: &str,
    ) -> Result<Vec<String>, Fatal> {
        let (order, mut sets) = (SetOrder::recorded(&listed.sets), self.reader());
        let mut needs = order.all_needs(name);
        needs.retain(|need| listed.staying().any(|(name, _)| name == need));
        let look = async |_| Ok(Seen::Sets(sets.some(&self.set.owner, listed, &needs).await));
        let seen = Box::pin(follow(&self.set.process, self.waits, look)).await?;
        let stage_of = |need: &str| match &seen {
            _ if !needs.contains(need) => Stage::Ready,
            Seen::Sets(look) => look.stage_of(need),
            _ => Stage::NotApplied,
        };
        Ok(order.waits_for(name, stage_of))
    }

    fn reader(&self) -> SetsReader<'_> {
        reader(&self.set.process, &self.set.cluster, self.prober.clone())
    }
}

/// Prints every set and platform of the cluster, or of one Namespace.
pub async fn show_cluster(
    process: &Process,
    cluster: &Cluster,
    namespace: Option<&str>,
    prober: Prober,
    waits: bool,
    output: &OutputArgs,
) -> Result<Exit, Fatal> {
    let mut sets = reader(process, cluster, prober);
    let look = async |_| Ok(Seen::Sets(Box::pin(sets.all(namespace)).await?));
    let status = match Box::pin(follow(process, waits, look)).await? {
        Seen::Sets(look) => look.explain(shows_logs(output)).await,
        _ => ClusterStatus::default(),
    };
    print_as(output.output, &status, |out| status.write_text(out))?;
    Ok(Exit::done_if(status.ready))
}

fn reader<'a>(process: &'a Process, cluster: &Cluster, prober: Prober) -> SetsReader<'a> {
    let config = move |owner: Owner| -> Config {
        let prober = Some(prober.clone());
        engine_config(owner, Mode::Preview, Policy::default(), prober, process)
    };
    SetsReader::new(cluster, config)
}

/// Repeats `look` until its answer is final or the time is up. Its argument is true for the last look.
async fn follow<'a>(
    process: &Process,
    waits: bool,
    mut look: impl AsyncFnMut(bool) -> Result<Seen<'a>, PassError>,
) -> Result<Seen<'a>, Fatal> {
    let timeout = process.options.timeout;
    let deadline = Instant::now() + if waits { timeout } else { Duration::ZERO };
    let (mut looks, mut shown) = (0, String::new());
    // The time from which the failure that the last look showed is final.
    let mut failure_counts: Option<Instant> = None;
    let quiet_ends = Instant::now() + QUIET * 2;
    loop {
        let now = Instant::now();
        let is_last = now >= deadline || failure_counts.is_some_and(|it| now > it);
        let seen = look(is_last).await;
        let outlook = seen.as_ref().map(Seen::outlook).unwrap_or_default();
        let grace = outlook.grace;
        failure_counts = grace.map(|grace| failure_counts.unwrap_or(now + grace.min(timeout)));
        let is_quiet = !waits && now < quiet_ends && outlook.awaits_quiet;
        let is_last = !is_quiet && (now >= deadline || (is_last && grace.is_some()));
        let line = match seen {
            Ok(seen) if is_last || outlook.is_final => return Ok(seen),
            Ok(seen) => Box::pin(seen.summary()).await,
            Err(error) if is_last || !error.is_transient() => return Err(failure(error)),
            Err(error) => error.to_string(),
        };
        if line != shown {
            tracing::info!("waiting: {line}");
            shown = line;
        }
        sleep(POLL.after(looks)).await;
        looks += 1;
    }
}
