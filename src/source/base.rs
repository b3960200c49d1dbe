//! A remote base: a repository or file that a kustomization or `sync.yaml` names by address. It is fetched during the
//! load.

use std::path::Path;

use tokio::runtime::Handle;

use super::{
    Root,
    address::{Address, Location},
    files::snapshot::Reached,
    git::is_commit,
    remote::{Remote, RemoteOptions, RemoteRevision},
};
use crate::bundle::{File, Problems};

/// The error under `--verify-key` for a base or chart that could change without a new signature.
pub const UNPINNED: &str = "it could change under a signed artifact; pin it to a commit, or to a chart's exact version, or copy it into the source";

pub enum Base {
    /// The root's `start` is a folder or a single file.
    Root(Root),
    File(File),
}

impl RemoteOptions {
    /// The address is of a Git repository or of a download. This blocks, and the runtime must be running elsewhere.
    pub fn fetch(&self, address: Address) -> Result<Base, Problems> {
        let Some(written) = Remote::new(address.clone(), self) else {
            return Err(Problems::one("a base", "it has no address"));
        };
        let refuse = |why: &dyn std::fmt::Display| Problems::one(written.name(), why);
        let is_pinned = match &address.location {
            Location::Git { url, .. } if url.is_local() => {
                return Err(refuse(&"it leads outside the source; use --source-map"));
            }
            Location::Git { reference, .. } => reference.as_deref().is_some_and(is_commit),
            _ => false,
        };
        if self.demands_pins() && !is_pinned {
            return Err(refuse(&UNPINNED));
        }
        let address = self.map.apply(address).map_err(|it| refuse(&it))?;
        if let Location::Local(path) = &address.location {
            let root = Root::of_mapped(path).map_err(|it| refuse(&it))?;
            let start = address.start.filter(|it| !it.is_empty());
            let root = start.map_or(Ok(root.clone()), |start| root.at(&start));
            return root.map(Base::Root).map_err(|it| refuse(&it));
        }
        let key = format!("{address:?}");
        let remote = Remote::new(address, self).ok_or_else(|| refuse(&"it has no address"))?;
        let remote = self.bases.keep(key, remote);
        Handle::current().block_on(Box::pin(remote.pull()))?;
        match remote.pulled() {
            Some(RemoteRevision::Commit(checkout)) => remote.root_of(&checkout).map(Base::Root),
            Some(RemoteRevision::Download(it)) => {
                Ok(Base::File(File::new(written.name(), it.bytes.to_vec())))
            }
            _ => Err(refuse(
                &"it cannot be read from a registry; map it to Git or a folder",
            )),
        }
    }

    pub fn demands_pins(&self) -> bool {
        !self.registry.verify_keys.is_empty()
    }
}

impl Root {
    /// The file or folder that `--source-map` maps an address to. No path may lead out of it.
    pub fn of_mapped(path: &Path) -> Result<Self, String> {
        Self::local(path, Some(path), Reached::default())
            .map_err(|error| format!("{}: {error}; check --source-map", path.display()))
    }
}
