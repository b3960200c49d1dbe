//! A hub with its members, and the measurements that the hub's sections share.

use std::thread::sleep;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::Options;
use crate::harness::audit::{Audit, Entry};
use crate::harness::*;
use crate::table::{Targets, figure, median, quantile};

/// Longer than a heartbeat.
const REST: Duration = Duration::from_secs(25);
const PASSES: &str = "sync_duration_seconds_count";

pub struct Constellation {
    pub members: Vec<Member>,
    pub fleet: Fleet,
}

impl Constellation {
    /// No plane has controllers, and no member has a target yet.
    pub fn new(members: &[&str]) -> Self {
        let fleet = Fleet::private();
        Self {
            members: members
                .iter()
                .map(|name| fleet.member(name, &ControlPlane::bare()))
                .collect(),
            fleet,
        }
    }

    /// `sync hub` with its default times, not those of the tests.
    pub fn start_hub(&self) -> Daemon {
        let times = [
            "--heartbeat-interval",
            "20s",
            "--heartbeat-timeout",
            "60s",
            "--cache-sync-timeout",
            "60s",
        ];
        self.fleet.start_hub(&times)
    }

    pub fn member_audits(&self) -> Vec<Audit> {
        self.members
            .iter()
            .map(|member| member.plane.audit(&member.identity))
            .collect()
    }

    pub fn hub_audit(&self) -> Audit {
        self.fleet.plane.audit(&self.fleet.identity)
    }

    fn writes_during(&self, work: impl FnOnce()) -> usize {
        let audits: Vec<_> = self
            .member_audits()
            .into_iter()
            .chain([self.hub_audit()])
            .collect();
        work();
        let writes: Vec<_> = audits
            .iter()
            .flat_map(Audit::writes)
            .filter(|write| write.resource != "leases")
            .collect();
        writes
            .iter()
            .take(5)
            .for_each(|write| println!("Unexpected: {write:?}"));
        writes.len()
    }

    /// Watches the running hub, and then a new one that makes full passes in quick succession. Returns the new one.
    pub fn judge_rest(
        &self,
        hub: Daemon,
        title: &str,
        options: &Options,
        targets: &mut Targets,
    ) -> Daemon {
        self.members
            .iter()
            .for_each(|member| _ = member.wait_until_ready());
        let rest = REST / options.shrink;
        let work = format!("At rest for {} s, {title}", figure(rest.as_secs_f64()));
        targets.none(
            &work,
            self.writes_during(|| sleep(rest)),
            "writes but Leases",
        );

        let mut restarted = None;
        let writes = self.writes_during(|| {
            hub.stop();
            let hub = restarted.insert(self.fleet.start_hub(&[
                "--interval",
                "2s",
                "--heartbeat-timeout",
                "60s",
                "--cache-sync-timeout",
                "60s",
            ]));
            // A link has up to two engines, and each is to pass twice.
            eventually("the links have made their passes", || {
                hub.metric(PASSES) >= Some(4.0 * self.members.len() as f64)
            });
            Member::wait_for_heartbeats(&Vec::from_iter(&self.members), 3);
        });
        targets.none(
            &format!("After a restart, {title}"),
            writes,
            "writes but Leases",
        );
        restarted.unwrap()
    }
}

/// A user whose changes the audit log shows.
pub struct Editor<'a> {
    plane: &'a ControlPlane,
    identity: Identity,
    client: Client,
}

impl<'a> Editor<'a> {
    pub fn on(plane: &'a ControlPlane) -> Self {
        let identity = plane.new_user();
        Self {
            plane,
            client: Client::new(&identity),
            identity,
        }
    }

    /// Milliseconds from the arrival of one change at its server to the last answer to a write that passes it on.
    pub fn time(&self, followers: Vec<Audit>, change: impl FnOnce(&Client)) -> f64 {
        let audit = self.plane.audit(&self.identity);
        change(&self.client);
        let cause = audit.writes().remove(0);
        let is_effect = |write: &Entry| write.succeeded() && write.target() == cause.target();
        let effect = |audit: &Audit| {
            eventually("the change is passed on", || {
                audit.writes().into_iter().find(is_effect)
            })
        };
        let last = followers
            .iter()
            .map(|audit| effect(audit).answered)
            .max()
            .unwrap();
        seconds_between(&cause.received, &last) * 1000.0
    }
}

/// Prints a summary, and returns the median and the 99th percentile.
pub fn latencies(title: &str, times: Vec<f64>) -> (f64, f64) {
    let (middle, p99) = (median(times.clone()), quantile(times.clone(), 0.99));
    let (count, worst) = (times.len(), figure(quantile(times, 1.0)));
    println!(
        "{title}, {count} times: median {} ms, p99 {} ms, worst {worst} ms.\n",
        figure(middle),
        figure(p99)
    );
    (middle, p99)
}

/// The time between two timestamps of an audit log.
pub fn seconds_between(from: &str, to: &str) -> f64 {
    let time = |text: &str| text.parse::<Timestamp>().unwrap();
    time(to).duration_since(time(from)).as_secs_f64()
}

/// How many objects of this one's kind the cluster has, asked without listing them.
pub fn count(plane: &ControlPlane, like: &Value) -> usize {
    let path = plane
        .cluster
        .path(&format!("{}/any/any", like.kind()))
        .unwrap()
        .replace("/namespaces/any/", "/");
    let collection = path.strip_suffix("/any").unwrap();
    let page = plane
        .cluster
        .request("GET", &format!("{collection}?limit=1"), &Value::Null)
        .unwrap();
    page["items"].as_array().unwrap().len()
        + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
}
