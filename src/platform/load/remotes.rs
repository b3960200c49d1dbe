//! The sources that sets have beside the platform's. Sets of one Git repository share its checkout.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    bundle::{PlatformKey, Problems},
    object::Digest,
    platform::entry::Entry,
    source::{
        Login, Remote, RemoteOptions,
        address::{Address, Location},
        git::Logins,
    },
};

#[derive(Default)]
pub struct Remotes(Mutex<HashMap<String, Arc<SharedRemote>>>);

/// One for each of an entry's addresses. `None` for a local one.
pub type RemotesOfSet = Vec<Result<Option<Arc<SharedRemote>>, Problems>>;

pub struct SharedRemote {
    pub remote: Arc<Remote>,
    /// The options own the temporary files with the remote's login, so they have to live as long.
    options: RemoteOptions,
    /// Whether it has been pulled since this process last became the writer.
    is_confirmed: tokio::sync::Mutex<bool>,
}

/// A Git remote starts at the top of its repository.
fn shared(Address { location, start }: &Address) -> Address {
    Address {
        start: start
            .clone()
            .filter(|_| !matches!(location, Location::Git { .. })),
        location: location.clone(),
    }
}

fn key(entry: &Entry, (address, login): (&Address, Option<&Login>)) -> String {
    let login = Digest::of(&serde_json::json!(login));
    format!(
        "{:?} {} {login}",
        shared(address),
        entry.has_key(PlatformKey::Git)
    )
}

/// An entry's `from` is the platform's own choice, and gets the platform's logins. A source that a tenant's
/// object names does not.
fn options_for(
    entry: &Entry,
    (address, login): (&Address, Option<&Login>),
    options: &RemoteOptions,
) -> Result<RemoteOptions, Problems> {
    let (mut options, is_tenants) = (options.clone(), !entry.has_key(PlatformKey::Git));
    let Some(mut login) = login.cloned() else {
        options.git.logins = if is_tenants {
            Logins::Named
        } else {
            options.git.logins
        };
        return Ok(options);
    };
    if is_tenants {
        options.git = options.git.without_logins();
        login.docker_config = login
            .docker_config
            .or(login.password.is_none().then(|| "{}".into()));
    }
    let url = match &address.location {
        Location::Git { url, .. } => url.for_git().into(),
        Location::Artifact(reference) => format!("oci://{reference}"),
        Location::Download(url) => url.to_string(),
        Location::Local(_) => return Ok(options),
    };
    options.with_login(&url, &login)
}

/// Pulls each remote that has not been pulled since this process became the writer.
pub async fn confirm(remotes: &RemotesOfSet) -> Result<(), Problems> {
    for remote in remotes {
        if let Some(remote) = remote.clone()? {
            remote.confirm().await?;
        }
    }
    Ok(())
}

impl Remotes {
    pub fn of(&self, entry: &Entry, options: &RemoteOptions) -> RemotesOfSet {
        let mut all = self.0.lock();
        let of_address = |source: (&Address, Option<&Login>)| {
            if let Some(known) = all.get(&key(entry, source)) {
                return Ok(Some(known.clone()));
            }
            let options = options_for(entry, source, options)?;
            let new = Remote::new(shared(source.0), &options)
                .map(|it| SharedRemote::new(it.into(), options));
            all.extend(new.clone().map(|it| (key(entry, source), it)));
            Ok(new)
        };
        entry.addresses().into_iter().map(of_address).collect()
    }

    /// Forgets those that none of these entries names.
    pub fn keep_those_of<'a>(&self, entries: impl Iterator<Item = &'a Entry>) {
        let keys = entries.flat_map(|entry| entry.addresses().into_iter().map(|it| key(entry, it)));
        let keys = HashSet::<_>::from_iter(keys);
        self.0.lock().retain(|key, _| keys.contains(key));
    }

    pub fn all(&self) -> Vec<(String, Arc<SharedRemote>)> {
        self.0.lock().clone().into_iter().collect()
    }

    /// Makes the next load pull every remote again.
    pub fn invalidate(&self) {
        for shared in self.0.lock().values_mut() {
            *shared = SharedRemote::new(shared.remote.clone(), shared.options.clone());
        }
    }
}

impl SharedRemote {
    fn new(remote: Arc<Remote>, options: RemoteOptions) -> Arc<Self> {
        Arc::new(Self {
            remote,
            options,
            is_confirmed: false.into(),
        })
    }

    /// Returns whether there is a new revision.
    pub async fn pull(&self) -> Result<bool, Problems> {
        let has_moved = Box::pin(self.remote.pull()).await?;
        Ok(has_moved || !std::mem::replace(&mut *self.is_confirmed.lock().await, true))
    }

    async fn confirm(&self) -> Result<(), Problems> {
        let mut is_confirmed = self.is_confirmed.lock().await;
        if !*is_confirmed || self.remote.is_behind_pin() {
            Box::pin(self.remote.pull()).await?;
            *is_confirmed = true;
        }
        Ok(())
    }
}
