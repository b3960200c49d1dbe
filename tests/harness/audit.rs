//! What the API server says it was asked: the honest count and order of requests.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::{Manifest, eventually};

#[derive(Clone)]
pub struct Entry {
    pub user: String,
    pub verb: String,
    pub uri: String,
    /// Group, resource, subresource, Namespace and name are empty where the request has none.
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    /// 0 until the server answers.
    pub code: u16,
    /// Timestamps of fixed width, which order as strings.
    pub received: String,
    pub answered: String,
}

impl Entry {
    fn parse(event: &Value) -> Self {
        let text = |pointer| event.text(pointer).to_owned();
        Self {
            user: text("/user/username"),
            verb: text("/verb"),
            uri: text("/requestURI"),
            group: text("/objectRef/apiGroup"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or(0) as u16,
            received: text("/requestReceivedTimestamp"),
            answered: text("/stageTimestamp"),
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.uri.contains("dryRun=")
    }

    /// An attempt to change something, successful or not. Dry runs and access reviews store nothing.
    pub fn is_write(&self) -> bool {
        let reads = matches!(self.verb.as_str(), "get" | "list" | "watch")
            || self.resource.ends_with("reviews");
        !reads && !self.is_dry_run()
    }

    /// Whether it is about a Secret of a set's history.
    pub fn is_history(&self) -> bool {
        self.resource == "secrets"
            && self.name.starts_with("sync-")
            && self.name.contains(".history.")
    }

    /// Whether it is about a set's Lease. Those of a hub's links and targets do not count.
    pub fn is_set_lease(&self) -> bool {
        let of_hub = self.name.contains('.') || self.name.starts_with("sync-target-");
        self.resource == "leases" && self.name.starts_with("sync-") && !of_hub
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// `configmaps/settings`
    pub fn target(&self) -> String {
        format!("{}/{}", self.resource, self.name)
    }
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} {} {} -> {}",
            self.user, self.verb, self.uri, self.code
        )
    }
}

/// Reads the log as it grows. The server logs a request before it acts, and again once it has answered.
pub(super) struct Log {
    file: BufReader<File>,
    partial_line: Vec<u8>,
    entries: Vec<Entry>,
    unanswered: HashMap<String, usize>,
}

impl Log {
    pub fn create(path: &Path) -> Arc<Mutex<Self>> {
        let file = BufReader::new(File::create_new(path).unwrap());
        Arc::new(Mutex::new(Self {
            file,
            partial_line: Vec::new(),
            entries: Vec::new(),
            unanswered: HashMap::new(),
        }))
    }

    /// The server was killed, so what it had not answered it never will.
    pub fn abandon_unanswered(&mut self) {
        self.catch_up();
        self.unanswered.clear();
    }

    fn catch_up(&mut self) -> usize {
        while self.file.read_until(b'\n', &mut self.partial_line).unwrap() > 0
            && self.partial_line.ends_with(b"\n")
        {
            let event: Value =
                serde_json::from_slice(&std::mem::take(&mut self.partial_line)).unwrap_or_default();
            let id = event.text("/auditID");
            if event["stage"] == "RequestReceived" {
                self.unanswered.insert(id.into(), self.entries.len());
                self.entries.push(Entry::parse(&event));
            } else if let Some(index) = self.unanswered.remove(id) {
                self.entries[index] = Entry::parse(&event);
            }
        }
        self.entries.len()
    }
}

/// The requests that one user makes from the moment at which this was taken, in order of arrival.
pub struct Audit {
    log: Arc<Mutex<Log>>,
    user: String,
    start: usize,
}

impl Audit {
    pub(super) fn from_now(log: &Arc<Mutex<Log>>, user: &str) -> Self {
        Self {
            log: log.clone(),
            user: user.into(),
            start: log.lock().catch_up(),
        }
    }

    pub fn requests(&self) -> Vec<Entry> {
        let range = self.start..self.log.lock().catch_up();
        eventually("the audit log shows an answer to each request", || {
            let mut log = self.log.lock();
            log.catch_up();
            let is_ours = |entry: &&Entry| entry.user == self.user;
            let open = log
                .unanswered
                .values()
                .filter(|index| range.contains(index));
            match open.map(|&index| &log.entries[index]).find(is_ours) {
                Some(entry) => Err(format!("{entry:?}")),
                None => Ok(log.entries[range.clone()]
                    .iter()
                    .filter(is_ours)
                    .cloned()
                    .collect()),
            }
        })
    }

    /// Without those to a set's Lease, which come with any others.
    pub fn writes(&self) -> Vec<Entry> {
        let mut writes = self.all_writes();
        writes.retain(|write| !write.is_set_lease());
        writes
    }

    pub fn all_writes(&self) -> Vec<Entry> {
        self.requests()
            .into_iter()
            .filter(Entry::is_write)
            .collect()
    }

    /// The targets of successful writes, sorted and each once.
    pub fn written(&self) -> Vec<String> {
        let writes = self.writes().into_iter().filter(Entry::succeeded);
        writes
            .map(|entry| entry.target())
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// A process frees the set's Lease a moment after its last write, so that does not count.
    #[track_caller]
    pub fn assert_no_writes(&self) {
        let writes = self.writes();
        assert!(writes.is_empty(), "expected no write, but saw {writes:#?}");
    }

    #[track_caller]
    pub fn assert_only_lease_writes(&self) {
        let writes = self.writes();
        assert!(
            writes.iter().all(|write| write.resource == "leases"),
            "expected only writes to Leases, but saw {writes:#?}"
        );
    }
}
