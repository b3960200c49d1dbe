//! The folders through which a set's files are read, and whether those files are still the same.

use std::sync::Arc;

use crate::{
    bundle::Problems,
    inventory::SourceInfo,
    source::{
        Footprint, Remote, Root,
        address::{Address, Location},
    },
};

pub struct Roots {
    pub platform: Root,
    /// One for each of the entry's addresses.
    pub own: Vec<OwnSource>,
}

pub struct OwnSource {
    /// `None` for an artifact or a download, which has a digest instead.
    pub root: Option<Root>,
    pub origin: SourceInfo,
    remote: Option<Arc<Remote>>,
}

/// What a load has read.
pub struct Files {
    of_platform: Footprint,
    own: Vec<(Option<Footprint>, Option<String>)>,
}

impl OwnSource {
    /// `remote` has been pulled, and is `None` for a local address.
    pub fn new(
        address: &Address,
        remote: Option<Arc<Remote>>,
        platform: &Root,
    ) -> Result<Self, String> {
        let mut origin = remote
            .as_ref()
            .and_then(|it| it.origin())
            .unwrap_or_default();
        let top = match (&address.location, &remote) {
            (Location::Local(path), _) => {
                let root = platform
                    .beside(path)
                    .map_err(|it| format!("{}: {it}; check --source-map", path.display()))?;
                origin.description = root.name();
                Some(root)
            }
            (Location::Git { .. }, Some(remote)) => {
                Some(remote.root().map_err(|it| it.to_string())?)
            }
            _ => None,
        };
        let root = top.map(
            |top| match address.start.as_deref().filter(|it| !it.is_empty()) {
                Some(start) => top.apart().at(start).map_err(|it| it.to_string()),
                None => Ok(top.apart()),
            },
        );
        let root = root.transpose()?;
        origin.places = Vec::from_iter(root.as_ref().map(Root::name));
        Ok(Self {
            root,
            origin,
            remote,
        })
    }

    /// An archive is written to disk for this.
    pub fn open(&self) -> Result<Root, Problems> {
        match (&self.root, &self.remote) {
            (Some(root), _) => Ok(root.clone()),
            (None, Some(remote)) => Ok(remote.root()?.whole()),
            (None, None) => Root::empty(&self.origin.description),
        }
    }

    fn digest(&self) -> Option<String> {
        self.remote.as_ref()?.digest()
    }
}

impl Roots {
    pub fn files(&self) -> Files {
        let own = self.own.iter();
        Files {
            of_platform: self.platform.footprint(),
            own: own
                .map(|it| (it.root.as_ref().map(Root::footprint), it.digest()))
                .collect(),
        }
    }

    pub fn have(&self, files: &Files) -> bool {
        let has = |(source, (footprint, digest)): (&OwnSource, &(Option<Footprint>, _))| {
            let read = source.root.as_ref().zip(footprint.as_ref());
            source.digest() == *digest && read.is_none_or(|(root, it)| root.has(it))
        };
        self.platform.has(&files.of_platform) && self.own.iter().zip(&files.own).all(has)
    }
}
