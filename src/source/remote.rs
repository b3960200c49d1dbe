//! A source on a server, and the revision that it was last seen at.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{
    Root, Tree,
    address::{Address, Location},
    description,
    download::{Download, WebFile},
    files::listing::Listing,
    git::{self, Checkout, GitOptions, LastRefusal},
    map::SourceMap,
    oci::{self, Artifact, ContentDigest, Reference, RegistryOptions},
    pin::{Coverage, PinFailure, PinSlot, SourcePin, WantedPin},
};
use crate::{
    bundle::Problems,
    inventory::{Pin, SourceInfo},
    program::Scratch,
};

/// How sources and charts are reached.
#[derive(Clone, Default)]
pub struct RemoteOptions {
    /// Its CA, its timeout and `plain_http` apply to downloads too.
    pub registry: RegistryOptions,
    pub git: GitOptions,
    pub map: SourceMap,
    pub bases: Bases,
    /// Keeps the folder with the files of a [`super::Login`] from being deleted.
    pub login_folder: Option<Arc<Scratch>>,
    pub pin: PinSlot,
}

/// The remote bases of the last load, so that the next fetches only what has moved.
#[derive(Clone, Default)]
pub struct Bases(Arc<Mutex<[BasesByAddress; 2]>>);

type BasesByAddress = HashMap<String, Arc<Remote>>;

impl Bases {
    /// Forgets the bases that the last load did not use.
    pub fn begin_load(&self) {
        let [current, earlier] = &mut *self.0.lock();
        *earlier = std::mem::take(current);
    }

    /// Returns the one that was kept under this key, or else `new`.
    pub(super) fn keep(&self, key: String, new: Remote) -> Arc<Remote> {
        let [current, earlier] = &mut *self.0.lock();
        let known = earlier.remove(&key);
        current
            .entry(key)
            .or_insert_with(|| known.unwrap_or(new.into()))
            .clone()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock()[0].is_empty()
    }

    pub fn is_behind_pin(&self) -> bool {
        self.0.lock()[0].values().any(|it| it.is_behind_pin())
    }

    /// Pulls every base, and returns whether any has a new revision. A base whose pull fails counts as unchanged.
    pub async fn have_moved(&self) -> bool {
        let remotes = Vec::from_iter(self.0.lock()[0].values().cloned());
        let mut have_moved = false;
        for remote in remotes {
            have_moved |= Box::pin(remote.pull()).await.unwrap_or_default();
        }
        have_moved
    }
}

pub struct Remote {
    pub server: Server,
    /// What followed `//`.
    pub start: Option<String>,
    /// The last revision. It is kept so that a change of values can be loaded while the server is down.
    pulled: Mutex<Option<RemoteRevision>>,
    location: Location,
    pinning: OnceLock<Pinning>,
    /// The pin of `-f`, which this source follows if the branch turns out to be the default one.
    may_share: Option<(Arc<SourcePin>, String)>,
    last_refusal: LastRefusal,
}

enum Pinning {
    /// This source is the `-f` of a `--pinned` pod.
    Own(Arc<SourcePin>),
    /// This source has the repository and ref of that `-f`. It takes the same revision, with credentials of its own.
    Shared(Arc<SourcePin>),
}

pub enum Server {
    Registry(Box<oci::Repository>),
    Git(git::Repository),
    Web(WebFile),
}

/// One version of a remote source. A tree that is fetched from it has nothing of another version.
#[derive(Clone)]
pub enum RemoteRevision {
    Artifact(Arc<Artifact>),
    Commit(Arc<Checkout>),
    Download(Arc<Download>),
}

impl Remote {
    /// `None` for a local address.
    pub fn new(address: Address, options: &RemoteOptions) -> Option<Self> {
        let registry = options.registry.clone();
        let (pinning, mut may_share) = (OnceLock::new(), None);
        if let Some(pin) = options.pin.get().cloned() {
            match pin.covers(&address.location) {
                Coverage::Yes => drop(pinning.set(Pinning::Shared(pin))),
                Coverage::IfDefaultBranch(branch) => may_share = Some((pin, branch)),
                Coverage::No => {}
            }
        }
        let server = match address.location.clone() {
            Location::Local(_) => return None,
            Location::Artifact(reference) => {
                Server::Registry(oci::Repository::new(reference, registry).into())
            }
            Location::Git { url, reference } => Server::Git(git::Repository {
                url,
                reference,
                options: options.git.clone(),
                map: options.map.clone(),
                origin: None,
                plain_http: registry.plain_http,
                timeout: registry.timeout,
            }),
            Location::Download(url) => Server::Web(WebFile {
                url,
                options: registry,
            }),
        };
        Some(Self {
            server,
            start: address.start,
            pulled: Mutex::default(),
            location: address.location,
            pinning,
            may_share,
            last_refusal: LastRefusal::default(),
        })
    }

    /// As `-f` takes it, without credentials.
    pub fn name(&self) -> String {
        let reference = match &self.server {
            Server::Git(repository) => repository.reference.as_ref(),
            _ => None,
        };
        let reference = reference.map(|it| format!("?ref={it}")).unwrap_or_default();
        format!("{}{}{reference}", self.server.name(), self.start_suffix())
    }

    fn start_suffix(&self) -> String {
        let start = self.start.as_ref();
        start.map(|it| format!("//{it}")).unwrap_or_default()
    }

    /// Whether the files that the flags name can be used.
    pub fn check_files(&self) -> Result<(), String> {
        match &self.server {
            Server::Registry(it) => it.check_files().map_err(|it| it.to_string()),
            Server::Git(it) => it.check_files().map_err(|it| it.to_string()),
            Server::Web(it) => it.options.trust().map(drop).map_err(|it| it.to_string()),
        }
    }

    pub fn pulled(&self) -> Option<RemoteRevision> {
        self.pulled.lock().clone()
    }

    /// The commit that was pulled last, if this is a Git repository.
    pub fn commit(&self) -> Option<String> {
        match self.pulled()? {
            RemoteRevision::Commit(checkout) => Some(checkout.commit.clone()),
            _ => None,
        }
    }

    /// The digest of the artifact or download that was pulled last.
    pub fn digest(&self) -> Option<String> {
        match self.pulled()? {
            RemoteRevision::Artifact(it) => Some(it.reference.digest?.to_string()),
            RemoteRevision::Download(it) => Some(it.digest.to_string()),
            RemoteRevision::Commit(_) => None,
        }
    }

    /// Makes this source pull only the pinned revision. `None` unless it has a ref or a tag that can move.
    pub(super) fn pin(&self, slot: &PinSlot) -> Option<Arc<SourcePin>> {
        let can_move = match &self.server {
            Server::Git(it) => !it.reference.as_deref().is_some_and(git::is_commit),
            Server::Registry(it) => it.reference.digest.is_none(),
            Server::Web(_) => false,
        };
        can_move.then(|| {
            let pin = slot.get_or_init(|| SourcePin::new(self.location.clone()).into());
            self.pinning.get_or_init(|| Pinning::Own(pin.clone()));
            pin.clone()
        })
    }

    fn held(&self) -> Option<Pin> {
        self.commit().or_else(|| self.digest())?.parse().ok()
    }

    /// Whether this source follows the pin of `-f`, but holds another revision than `-f` does.
    pub fn is_behind_pin(&self) -> bool {
        matches!(self.pinning.get(), Some(Pinning::Shared(pin)) if pin.held() != self.held())
    }

    /// Returns whether there is a new revision.
    pub async fn pull(&self) -> Result<bool, Problems> {
        self.share_pin_of_default_branch().await?;
        let pulled = match self.pinning.get() {
            None => Box::pin(self.pull_at(None)).await,
            Some(Pinning::Shared(pin)) => Box::pin(self.pull_at(pin.held().map(Ok))).await,
            Some(Pinning::Own(pin)) => self.pull_pinned(pin).await,
        };
        pulled.map_err(|failure| Problems::one(self.name(), failure.message))
    }

    /// Asks the server for its default branch, to settle `may_share`. If it does not say, following the pin is the
    /// safe choice.
    async fn share_pin_of_default_branch(&self) -> Result<(), Problems> {
        let (Some((pin, branch)), Server::Git(repository), None) =
            (&self.may_share, &self.server, self.pinning.get())
        else {
            return Ok(());
        };
        let repository = repository.clone();
        let failed = |error: &dyn std::fmt::Display| Problems::one(self.name(), error);
        let found = spawn_blocking(move || repository.default_branch()).await;
        let found = found.map_err(|it| failed(&it))?.map_err(|it| failed(&it))?;
        if found.is_none_or(|it| it == *branch) {
            self.pinning.get_or_init(|| Pinning::Shared(pin.clone()));
        }
        Ok(())
    }

    /// Pulls the wanted pin. If another pin arrives meanwhile, the pull is dropped and starts again.
    async fn pull_pinned(&self, pin: &SourcePin) -> Result<bool, PinFailure> {
        let mut requests = pin.wanted.subscribe();
        loop {
            let wanted = requests.borrow_and_update().clone();
            tokio::select! {
                biased;
                _ = requests.changed() => {}
                pulled = Box::pin(self.pull_at(wanted)) => {
                    pin.note_pull(self.held(), pulled.clone().err());
                    return pulled;
                }
            }
        }
    }

    async fn pull_at(&self, wanted: WantedPin) -> Result<bool, PinFailure> {
        use RemoteRevision::*;
        let failed = |error: &dyn std::fmt::Display| PinFailure::new(error, false);
        let refused = |why: &dyn std::fmt::Display| {
            PinFailure::new(format!("the pin is refused: {why}"), true)
        };
        let pin = wanted.transpose().map_err(|it| refused(&it))?;
        let (mut artifact, mut commit, mut download) = (None, None, None);
        match self.pulled() {
            Some(Artifact(held)) => artifact = Some(held),
            Some(Commit(held)) => commit = Some(held),
            Some(Download(held)) => download = Some(held),
            None => {}
        }
        let new = match &self.server {
            Server::Registry(repository) => {
                let why =
                    "it is a commit, and -f names an artifact; roll out the artifact's digest";
                let digest =
                    pin.map(|it| ContentDigest::parse(it.as_str()).ok_or_else(|| refused(&why)));
                let digest = digest.transpose()?.or(repository.reference.digest);
                let pulled = Box::pin(repository.pull_at(digest, artifact.as_deref())).await;
                pulled
                    .map_err(|it| PinFailure::new(&it, !it.may_pass()))?
                    .map(|it| Artifact(it.into()))
            }
            Server::Git(_) if pin.as_ref().is_some_and(Pin::is_digest) => {
                return Err(refused(
                    &"it is a digest, and -f names a Git repository; roll out a commit",
                ));
            }
            Server::Git(repository) => {
                let (repository, last_refusal) = (repository.clone(), self.last_refusal.clone());
                let pull = move || match pin {
                    Some(pin) => {
                        repository.pull_pinned(pin.as_str(), commit.as_deref(), &last_refusal)
                    }
                    None => repository.pull(commit.as_deref()),
                };
                let pulled = spawn_blocking(pull).await.map_err(|it| failed(&it))?;
                pulled
                    .map_err(|it| PinFailure::new(&it, !it.may_pass()))?
                    .map(|it| Commit(it.into()))
            }
            Server::Web(file) => {
                let pulled = Box::pin(file.pull(download.as_deref())).await;
                pulled
                    .map_err(|it| failed(&it))?
                    .map(|it| Download(it.into()))
            }
        };
        Ok(new.map(|new| *self.pulled.lock() = Some(new)).is_some())
    }

    /// Adds the files of the revision that was pulled last. It sends no request.
    pub(super) fn fetch_into(&self, tree: &mut Tree) -> Result<(), Problems> {
        let (name, start) = (self.server.name(), self.start.as_deref());
        self.origin().into_iter().for_each(|it| tree.add_origin(it));
        match (self.pulled(), &self.server) {
            (Some(RemoteRevision::Artifact(artifact)), _) => {
                let start = start.or(artifact.start.as_deref());
                tree.add_archive(&name, artifact.layers.clone(), start)
            }
            (Some(RemoteRevision::Commit(checkout)), _) => {
                let (root, mut listing) = (self.root_of(&checkout)?, Listing::default());
                listing.add_root(root.shown_folder().as_ref(), root)?;
                listing.fetch_into(tree)
            }
            (Some(RemoteRevision::Download(download)), Server::Web(file)) => {
                tree.add_download(&name, file.layers(&download), start)
            }
            _ => Err(Problems::one(self.name(), "it has not been pulled yet")),
        }
    }

    /// The folder that it names in the revision that was pulled last. An archive is written to disk for that.
    pub fn root(&self) -> Result<Root, Problems> {
        let (name, start) = (self.server.name(), self.start.as_deref());
        match (self.pulled(), &self.server) {
            (Some(RemoteRevision::Commit(checkout)), _) => self.root_of(&checkout),
            (Some(RemoteRevision::Artifact(it)), _) => {
                Root::of_archive(&name, &it.layers, start.or(it.start.as_deref()))
            }
            (Some(RemoteRevision::Download(it)), Server::Web(file)) => {
                Root::of_archive(&name, &file.layers(&it), start)
            }
            _ => Err(Problems::one(self.name(), "it has not been pulled yet")),
        }
    }

    /// What the revision that was pulled last is called.
    pub fn origin(&self) -> Option<SourceInfo> {
        Some(match self.pulled()? {
            RemoteRevision::Commit(it) => description::of_commit(&it.commit, &self.name()),
            RemoteRevision::Artifact(it) => description::of_artifact(&it, &self.start_suffix()),
            RemoteRevision::Download(it) => description::of_download(it.digest, &self.name()),
        })
    }

    /// The folder that this source names in a checkout of it.
    pub fn root_of(&self, checkout: &Checkout) -> Result<Root, Problems> {
        let top = Root::fetched(&self.server.name(), checkout.folder.clone());
        let root = top.at(self.start.as_deref().unwrap_or_default());
        let place = format!("commit {:.7}", checkout.commit);
        root.map_err(|error| Problems::one(place, error))
    }
}

impl Server {
    fn name(&self) -> String {
        match self {
            Self::Registry(repository) => format!("{}{}", Reference::SCHEME, repository.reference),
            Self::Git(repository) => repository.name(),
            Self::Web(file) => file.name(),
        }
    }
}
