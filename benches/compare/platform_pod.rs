//! A Git repository of kustomizations, and the pod that keeps each as a set of one platform.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::harness::audit::{Audit, Entry};
use crate::harness::*;
use crate::pod::{lifetime, probe_for};
use crate::process_tree::TreePeak;
use crate::site::{FIRST_PASS, Site};
use crate::usage::{cpu_seconds, cpu_seconds_of_children, peak_mib};
use crate::workload::Workload;

/// No write for this long means that the pod is done.
const QUIET: Duration = Duration::from_secs(2);

/// An empty cluster, and a repository with a kustomization of 50 objects for each set.
pub struct PlatformSite {
    pub site: Site,
    pub repository: GitRepository,
}

impl PlatformSite {
    pub fn new(sets: usize) -> Self {
        let (site, repository) = (Site::new(Workload::teams_of_50(sets)), GitRepository::new());
        repository.write("sync.yaml", "sets: [{each: \"sets/*\"}]\n");
        let platform = Self { site, repository };
        platform.commit(platform.teams());
        platform
    }

    pub fn folders(&self) -> Vec<String> {
        self.teams().map(folder).collect()
    }

    fn teams(&self) -> impl Iterator<Item = &str> {
        self.site.workload.of_kind("Namespace").map(Value::name)
    }

    /// Commits the workload's files of these teams.
    fn commit<'a>(&self, teams: impl IntoIterator<Item = &'a str>) {
        for team in teams {
            let file = self.site.workload.folder().join(format!("{team}.yaml"));
            let kustomization = format!("namespace: {team}\nresources: [objects.yaml]\n");
            let folder = folder(team);
            self.repository
                .write(&format!("{folder}/objects.yaml"), fs::read(file).unwrap())
                .write(&format!("{folder}/kustomization.yaml"), kustomization);
        }
        self.repository.commit();
    }
}

fn folder(team: &str) -> String {
    format!("sets/{team}")
}

/// From an empty cluster to all applied.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FirstSync {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub cpu_seconds_with_children: f64,
    pub peak_mib: f64,
    pub peak_mib_with_children: f64,
}

impl FirstSync {
    pub fn of(processes: &[Process], tree: TreePeak, seconds: impl FnOnce() -> f64) -> Self {
        let sum = |read: fn(&Process) -> f64| processes.iter().map(read).sum::<f64>();
        let (cpu_seconds, peak_mib) = (sum(cpu_seconds), sum(peak_mib));
        Self {
            cpu_seconds,
            cpu_seconds_with_children: cpu_seconds + sum(cpu_seconds_of_children),
            peak_mib,
            // Samples may miss a short peak.
            peak_mib_with_children: tree.mib().max(peak_mib),
            seconds: seconds(),
        }
    }
}

/// What a commit that touches one set costs.
pub struct CommitCost {
    pub seconds: f64,
    pub renders: usize,
    /// Requests for the Lease are not counted.
    pub writes: Vec<String>,
}

pub struct AtRest {
    pub watches: f64,
    pub requests_per_second: f64,
}

pub struct PlatformPod {
    pub daemon: Daemon,
    platform: PlatformSite,
    programs: Programs,
    since_start: Audit,
}

impl PlatformPod {
    /// Returns once every set is applied.
    pub fn start(sets: usize) -> (Self, FirstSync) {
        let (platform, programs) = (PlatformSite::new(sets), Programs::new());
        let (site, log) = (&platform.site, git_log(&programs));
        let note = format!("echo \"$(date +%s%N) $*\" >>'{}'", log.display());
        programs.replace("git", &format!("{note}\nexec git \"$@\""));
        // No Deployment becomes ready until all is applied.
        let mut command = sync(&["--name", "bench", "--leader-elect", "--timeout", "30m"]);
        command.args(["--poll", "1s", "-f", &platform.repository.url()]);
        command.arg("--kubeconfig").arg(site.identity.kubeconfig());

        let (since_start, began) = (site.audit(), Timestamp::now());
        let mut daemon = Daemon::start(programs.give(&mut command));
        let tree = TreePeak::follow([&daemon.process]);
        for team in platform.teams() {
            let key = format!("ConfigMap/default/sync-bench.{team}");
            within(FIRST_PASS, &format!("{team} is applied"), || {
                daemon.process.assert_running();
                let record = site.plane.cluster.find(&key).unwrap_or_default();
                !record.annotation("syncpod.dev/applied-hash").is_empty()
            });
        }
        let first = FirstSync::of(std::slice::from_ref(&daemon.process), tree, || {
            site.seconds_to_last_write(&since_start, began)
        });
        let pod = Self {
            daemon,
            platform,
            programs,
            since_start,
        };
        (pod, first)
    }

    pub fn make_ready(&self) {
        self.platform.site.make_ready(&self.daemon);
        self.wait_until_quiet();
    }

    fn wait_until_quiet(&self) {
        eventually("the pod writes no more", || {
            let audit = self.platform.site.audit();
            sleep(QUIET);
            audit.writes().is_empty()
        });
    }

    /// Changes a ConfigMap, which rolls its Deployment, and counts until the set is ready again.
    pub fn commit(&mut self) -> CommitCost {
        let changed = self.platform.site.workload.change_one_config_map();
        let (site, team) = (&self.platform.site, changed.text("/metadata/namespace"));
        let deployment = format!("Deployment.apps/{team}/{}", changed.name());
        let generation = || site.plane.cluster.get(&deployment)["metadata"]["generation"].as_u64();
        let (audit, before, began) = (site.audit(), generation(), Timestamp::now());
        self.programs.take_starts();

        self.platform.commit([team]);

        let rolled = eventually("the commit has arrived", || {
            generation().filter(|&now| Some(now) > before)
        });
        site.roll_out(&deployment, rolled);
        self.daemon.wait_until_ready();
        self.wait_until_quiet();
        let (writes, starts) = (audit.writes(), self.programs.take_starts());
        let target = format!("configmaps/{}", changed.name());
        let write = writes.iter().find(|it| it.target() == target).unwrap();
        let written = write.answered.parse().unwrap();
        let seen = self.seen_after(began);
        assert!(seen < written, "no fetch came before the write");
        let is_render = |start: &&String| start.starts_with("kustomize build");
        CommitCost {
            seconds: seen.duration_until(written).as_secs_f64(),
            renders: starts.iter().filter(is_render).count(),
            writes: writes.iter().map(Entry::target).collect(),
        }
    }

    /// The start of the `git ls-remote` that led to the first fetch after this time.
    fn seen_after(&self, time: Timestamp) -> Timestamp {
        let log = fs::read_to_string(git_log(&self.programs)).unwrap();
        let starts = log.lines().filter_map(|line| {
            let (nanoseconds, args) = line.split_once(' ')?;
            Some((
                Timestamp::from_nanosecond(nanoseconds.parse().ok()?).ok()?,
                args,
            ))
        });
        let earlier = starts.take_while(|(at, args)| *at < time || !args.contains("fetch "));
        let asked = earlier.filter(|(_, args)| args.contains("ls-remote"));
        asked.last().expect("the pod asks with ls-remote").0
    }

    /// Ends the pod, since its watches are those that the server loses with it.
    pub fn rest(self, time: Duration) -> AtRest {
        let site = &self.platform.site;
        let (audit, began) = (site.audit(), Instant::now());
        probe_for(&self.daemon, time);
        let (requests, seconds) = (audit.requests(), began.elapsed().as_secs_f64());
        let with_pod = open_watches(site);
        self.daemon.stop();
        sleep(QUIET);
        let watches = with_pod - open_watches(site);

        let is_watch = |entry: &&Entry| entry.verb == "watch";
        let renewed = requests.iter().filter(is_watch).count() as f64;
        // A watch may outlast the observation, so its renewals are also worked out from the time that it asked for.
        let all = self.since_start.requests();
        let lifetimes = Vec::from_iter(all.iter().filter(is_watch).map(lifetime));
        let due = watches * lifetimes.len() as f64 / lifetimes.iter().sum::<f64>();
        let others = requests.len() as f64 - renewed;
        AtRest {
            watches,
            requests_per_second: others / seconds + due.max(renewed / seconds),
        }
    }
}

/// Has the time and the arguments of each start of git.
fn git_log(programs: &Programs) -> PathBuf {
    programs.scratch().with_file_name("git-log")
}

/// The open watches of all clients, by the server's own count.
fn open_watches(site: &Site) -> f64 {
    let metrics = site
        .plane
        .cluster
        .request("GET", "/metrics", &Value::Null)
        .unwrap();
    let lines = metrics.as_str().unwrap().lines();
    let gauges = lines.filter(|line| {
        line.starts_with("apiserver_longrunning_requests{") && line.contains("verb=\"WATCH\"")
    });
    gauges
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}
