//! The sources that entries name with `from`. Sets of one Git repository share its checkout.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    bundle::{PlatformKey, Problems},
    platform::entry::{Entry, Place},
    source::{
        Remote, RemoteOptions,
        address::{Address, Location},
        git::Logins,
    },
};

#[derive(Default)]
pub struct Remotes(Mutex<HashMap<String, Arc<SharedRemote>>>);

pub struct SharedRemote {
    pub remote: Arc<Remote>,
    /// Whether it has been pulled since another process may have been the writer.
    is_confirmed: tokio::sync::Mutex<bool>,
}

impl Entry {
    /// `None` unless it names a server. A Git remote starts at the top of its repository.
    pub fn remote(&self, options: &RemoteOptions) -> Option<Remote> {
        let mut options = options.clone();
        if !self.has_key(PlatformKey::Git) {
            options.git.logins = Logins::Named;
        }
        Remote::new(self.shared_address()?, &options)
    }

    fn shared_address(&self) -> Option<Address> {
        let Place::Address(Address { location, start }) = &self.place else {
            return None;
        };
        Some(Address {
            start: start
                .clone()
                .filter(|_| !matches!(location, Location::Git { .. })),
            location: location.clone(),
        })
    }

    fn remote_key(&self) -> Option<String> {
        Some(format!(
            "{:?} {}",
            self.shared_address()?,
            self.has_key(PlatformKey::Git)
        ))
    }
}

impl Remotes {
    /// Forgets those that none of these entries names.
    pub fn follow<'a>(
        &self,
        entries: impl Iterator<Item = &'a Arc<Entry>>,
        options: &RemoteOptions,
    ) {
        let mut all = self.0.lock();
        let mut earlier = std::mem::take(&mut *all);
        for (key, entry) in entries.filter_map(|it| Some((it.remote_key()?, it))) {
            let new = || entry.remote(options).map(|it| SharedRemote::new(it.into()));
            if !all.contains_key(&key) {
                all.extend(earlier.remove(&key).or_else(new).map(|it| (key, it)));
            }
        }
    }

    pub fn of(&self, entry: &Entry) -> Option<Arc<SharedRemote>> {
        self.0.lock().get(&entry.remote_key()?).cloned()
    }

    pub fn all(&self) -> Vec<(String, Arc<SharedRemote>)> {
        self.0.lock().clone().into_iter().collect()
    }

    /// The next load pulls each again.
    pub fn doubt(&self) {
        for shared in self.0.lock().values_mut() {
            *shared = SharedRemote::new(shared.remote.clone());
        }
    }
}

impl SharedRemote {
    fn new(remote: Arc<Remote>) -> Arc<Self> {
        Arc::new(Self {
            remote,
            is_confirmed: false.into(),
        })
    }

    /// Returns whether there is a new revision.
    pub async fn pull(&self) -> Result<bool, Problems> {
        let has_moved = Box::pin(self.remote.pull()).await?;
        Ok(has_moved || !std::mem::replace(&mut *self.is_confirmed.lock().await, true))
    }

    /// Pulls, unless that has been done.
    pub async fn confirm(&self) -> Result<(), Problems> {
        let mut is_confirmed = self.is_confirmed.lock().await;
        if !*is_confirmed {
            Box::pin(self.remote.pull()).await?;
            *is_confirmed = true;
        }
        Ok(())
    }
}
