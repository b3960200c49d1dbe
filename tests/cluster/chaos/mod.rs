//! Random bundles through a faulty network, with the process killed at random points.
//!
//! The seed fixes the bundles and the sequence of faults. Which request meets which fault also depends on timing.

mod platform_commits;
mod platform_judge;
mod platforms;
pub mod releases;
pub mod rollbacks;
mod rollouts;
mod tripwire;
pub mod writers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::harness::*;

const VALUE: &str = "example.test/value";
const PART_OF: &str = "applyset.kubernetes.io/part-of";
/// Random bundles are often mostly orphans.
const ONE_PASS: [&str; 3] = ["--run-once", "--allow-prune", "many"];

#[test]
fn crashes_and_faults_leak_nothing_and_harm_no_bystander() {
    let seed = seed();
    let mut world = World::new(seed);
    for round in 1..=rounds() {
        println!("seed {seed}, round {round}");
        for _ in 0..world.rng.usize(1..=2) {
            world.change_bundle();
            world.disturbed_run();
        }
        if world.rng.bool() {
            world.change_bundle();
        }
        world.clean_pass();
    }
    println!("{} runs were killed", world.kills);
    world.s.assert_settled();
}

pub fn seed() -> u64 {
    setting("SYNC_CHAOS_SEED", 1)
}

pub fn rounds() -> u64 {
    setting("SYNC_CHAOS_ROUNDS", 8)
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Like `Scenario::proxy`, without TLS.
fn http_proxy(s: &mut Scenario) -> Proxy {
    let proxy = Proxy::http(&s.identity);
    s.identity = proxy.identity();
    proxy
}

struct World {
    s: Scenario,
    proxy: Proxy,
    rng: Rng,
    /// Those that the set does not own.
    namespaces: Vec<String>,
    bundle: BTreeMap<String, Value>,
    /// The UIDs of the bystanders, and of the objects that every bundle since the last clean pass has held.
    lasting: BTreeMap<String, String>,
    bystanders: Vec<String>,
    set_id: String,
    kills: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut s = Scenario::shared();
        let proxy = http_proxy(&mut s);
        s.cluster.install_crd(crd(&s.group(), "Widget"));
        let mut namespaces = vec![s.namespace.clone()];
        namespaces.extend(["east", "west"].map(|name| {
            s.cluster
                .create(namespace(&s.unique(name)))
                .name()
                .to_owned()
        }));

        s.add(config_map("original", "1")).sync();
        let marks = s.cluster.get("ConfigMap/original")["metadata"].take();
        s.remove("ConfigMap/original");
        let mut lasting = BTreeMap::new();
        for (index, copy) in samples(&s, "bystander").into_iter().enumerate() {
            let copy = copy
                .with("/metadata/labels", &marks["labels"])
                .in_namespace(&namespaces[index % 3]);
            let copy = s
                .cluster
                .create(copy.with("/metadata/annotations", &marks["annotations"]));
            lasting.insert(copy.key(), copy.uid().to_owned());
        }
        let (bystanders, set_id) = (
            lasting.keys().cloned().collect(),
            marks["labels"][PART_OF].as_str().unwrap().into(),
        );
        let (rng, bundle) = (Rng::with_seed(seed), BTreeMap::new());
        Self {
            s,
            proxy,
            rng,
            namespaces,
            bundle,
            lasting,
            bystanders,
            set_id,
            kills: 0,
        }
    }

    /// Bundles stay small, so that whole kinds and Namespaces often come and go.
    fn change_bundle(&mut self) {
        let is_short_lived = |key: &str| key.contains("brief-");
        for (key, _) in self
            .bundle
            .extract_if(.., |key, _| self.rng.u8(..3) == 0 || is_short_lived(key))
        {
            self.s.remove(&key);
            self.lasting.remove(&key);
        }
        let mut additions = Vec::new();
        for _ in 0..self.rng.usize(1..=5) {
            let name = self.rng.choice(["a", "b"]).unwrap();
            let manifest = self.rng.choice(samples(&self.s, name)).unwrap();
            let home = self.rng.choice(&self.namespaces).unwrap();
            additions.push(if manifest["kind"] == "ClusterRole" {
                manifest
            } else {
                manifest.in_namespace(home)
            });
        }
        if self.rng.u8(..12) == 0 {
            let name = self.s.unique(&format!("brief-{}", self.rng.u32(..)));
            additions.extend([namespace(&name), secret("a", "1").in_namespace(&name)]);
        }
        for manifest in additions {
            let manifest = manifest.annotated(VALUE, &self.rng.u32(..).to_string());
            self.s.add(manifest.clone());
            self.bundle.insert(manifest.key(), manifest);
        }
    }

    fn disturbed_run(&mut self) {
        let (last, seen) = (self.rng.usize(5..45), Arc::new(AtomicUsize::new(0)));
        let (rng, count) = (Mutex::new(self.rng.fork()), seen.clone());
        self.proxy
            .rule(move |_| match count.fetch_add(1, Ordering::SeqCst) {
                number if number > last => Fault::Hang,
                _ => random_fault(&mut rng.lock()),
            });
        let audit = self.s.audit();
        // With --wait it works from watches, as the pod does.
        let mut process = Process::spawn(
            self.s
                .command(&ONE_PASS)
                .args(["--timeout", "5s"])
                .args(self.rng.bool().then_some("--wait")),
        );
        eventually("the run ends or reaches its last request", || {
            seen.load(Ordering::SeqCst) > last || !process.is_running()
        });
        self.kills += usize::from(process.is_running());
        assert!(
            !process.stderr().contains("panicked"),
            "{}",
            process.stderr()
        );
        drop(process);
        self.proxy.drop_connections();
        // Waits until the server has finished what it had begun.
        audit.requests();
        self.s.free_lease();
    }

    fn clean_pass(&mut self) {
        self.proxy.pass_all();
        let run = self.s.run(&ONE_PASS).exits(0);

        let mut live = self.labelled_objects();
        for (key, uid) in &self.lasting {
            assert_eq!(
                live.get(key).map(Value::uid),
                Some(uid.as_str()),
                "{key} was deleted\n{run}"
            );
        }
        self.lasting = live
            .iter()
            .map(|(key, object)| (key.clone(), object.uid().to_owned()))
            .collect();
        live.retain(|key, _| !self.bystanders.contains(key));
        assert_eq!(
            values(&live),
            values(&self.bundle),
            "the cluster is not the bundle\n{run}"
        );
    }

    /// All that carries the set's label, less what is on its way out.
    fn labelled_objects(&self) -> BTreeMap<String, Value> {
        let mut found = BTreeMap::new();
        for sample in samples(&self.s, "any")
            .into_iter()
            .chain([namespace("any")])
        {
            let (version, kind) = (sample.text("/apiVersion"), sample.text("/kind"));
            let root = if version == "v1" { "api" } else { "apis" };
            let path = format!(
                "/{root}/{version}/{}s?labelSelector={PART_OF}%3D{}",
                kind.to_lowercase(),
                self.set_id
            );
            let list = self.s.cluster.request("GET", &path, &Value::Null).unwrap();
            for item in list["items"].as_array().unwrap() {
                let item = item
                    .clone()
                    .with("/apiVersion", version)
                    .with("/kind", kind);
                if item["metadata"]["deletionTimestamp"].is_null() {
                    found.insert(item.key(), item);
                }
            }
        }
        found
    }
}

/// One manifest of each kind in play.
fn samples(s: &Scenario, name: &str) -> Vec<Value> {
    vec![
        config_map(name, "1"),
        secret(name, "1"),
        service_account(name),
        service(name),
        role(name),
        deployment(name).with("/spec/replicas", 0),
        object(&format!("{}/v1", s.group()), "Widget", name),
        role(&s.unique(name)).with("/kind", "ClusterRole"),
    ]
}

fn values(objects: &BTreeMap<String, Value>) -> BTreeMap<&str, &str> {
    objects
        .iter()
        .map(|(key, object)| (key.as_str(), object.annotation(VALUE)))
        .collect()
}

pub fn random_fault(rng: &mut Rng) -> Fault {
    match rng.u8(..40) {
        0 => Fault::DropRequest,
        1 | 2 => Fault::DropResponse,
        3 => Fault::Status(rng.choice([500, 502, 503, 504]).unwrap()),
        4 => Fault::Throttle(0),
        5 => Fault::Status(rng.choice([403, 409, 410]).unwrap()),
        6..10 => Fault::Delay(Duration::from_millis(rng.u64(..80))),
        _ => Fault::Pass,
    }
}

/// A user who is refused the Lease writes without it, so writers that may overlap are refused nothing.
pub fn random_fault_but_refusal(rng: &mut Rng) -> Fault {
    match random_fault(rng) {
        Fault::Status(403) => Fault::Pass,
        fault => fault,
    }
}
