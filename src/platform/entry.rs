//! One set of a platform's list, with its settings checked.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use crate::{
    bundle::{PlatformKey, Problems, Settings, WrittenEntry},
    object::{Digest, Key, is_dns_label},
    plan::{Allow, PruneGuard},
    release::AutoRollback,
    source::{
        RemoteOptions, UNPINNED,
        address::{Address, Location},
        git::is_commit,
    },
};

pub struct Entry {
    pub name: String,
    /// The default for its objects.
    pub namespace: Option<String>,
    pub place: Place,
    pub depends_on: Vec<String>,
    /// The ServiceAccount of a tenant's set.
    pub account: Option<Key>,
    pub keys: Vec<PlatformKey>,
    pub release_name: String,
    pub flags: SetFlags,
    pub settings: Arc<Settings>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// From the platform's folder.
    Path(String),
    /// `--source-map` has been applied to it.
    Address(Address),
    /// The entry has only a chart.
    None,
}

/// What an entry says in place of the flags. `None` leaves that to them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SetFlags {
    pub timeout: Option<Duration>,
    pub rollback_on_failure: Option<Option<AutoRollback>>,
    pub keeps_objects: bool,
    pub allow: Allow,
}

/// A folder that `each` has matched.
pub struct Match {
    pub path: String,
    /// What the stars stand for.
    pub name: String,
}

/// What decides which addresses an entry may name.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub remote: &'a RemoteOptions,
    /// Whether the platform's own source is on this machine.
    pub is_local: bool,
}

/// The key of the entry that is wrong, and why.
type Mistake = (&'static str, String);

impl Entry {
    pub fn new(
        written: &WrittenEntry,
        found: Option<&Match>,
        reach: Reach,
    ) -> Result<Self, Problems> {
        Self::checked(written, found, reach)
            .map_err(|(key, why)| Problems::one(written.settings.origin_of(key), why))
    }

    fn checked(
        written: &WrittenEntry,
        found: Option<&Match>,
        reach: Reach,
    ) -> Result<Self, Mistake> {
        let WrittenEntry { spec, settings } = written;
        let label = |key, text: &str| {
            let text = found.map_or(text.into(), |it| text.replace('*', &it.name));
            let advice = "use up to 63 lower-case letters, digits and inner hyphens";
            let why = match found {
                Some(found) => format!(
                    "`{key}` is not valid for the folder {}; {advice}",
                    found.path
                ),
                None => format!("`{key}` is not valid; {advice}"),
            };
            is_dns_label(&text).then_some(text).ok_or((key, why))
        };
        let name = spec.name.as_deref().or(found.map(|_| "*"));
        let name = label(
            "name",
            name.ok_or(("name", "this set has no `name`; give it one".into()))?,
        )?;
        let namespace = settings
            .namespace()
            .map(|it| label("namespace", it))
            .transpose()?;
        let account = spec.service_account.as_ref().map(|text| {
            let why = "this account has no Namespace; give the entry a `namespace`, or write NAMESPACE/NAME";
            let parts = text.split_once('/').or(namespace.as_deref().map(|it| (it, &**text)));
            let (home, name) = parts.ok_or(("serviceAccount", why.into()))?;
            let (home, name) = (label("serviceAccount", home)?, label("serviceAccount", name)?);
            Ok(Key::new(&"ServiceAccount".into(), Some(&home), &name))
        });
        let account = account.transpose()?;
        if spec.keys.is_some() && account.is_none() {
            let why = "`keys` is for a set with a `serviceAccount`, and any other has all keys; remove it";
            return Err(("keys", why.into()));
        }
        let place = match (&spec.path, found, &spec.from) {
            (Some(path), None, None) | (None, Some(Match { path, .. }), None) => {
                Place::Path(path.clone())
            }
            (None, None, Some(from)) => {
                Place::Address(address(from, reach).map_err(|why| ("from", why))?)
            }
            (None, None, None) if settings.chart().is_some() => Place::None,
            _ => {
                let why = "a set has one of `path`, `each` and `from`, or only a `chart`; correct this entry";
                return Err(("name", why.into()));
            }
        };
        let mut depends_on = spec.depends_on.clone().unwrap_or_default();
        if let Some(found) = found {
            depends_on = Vec::from_iter(depends_on.iter().map(|it| it.replace('*', &found.name)));
            depends_on.retain(|it| *it != name);
        }
        let of_account = account.as_ref().and_then(Key::namespace);
        Ok(Self {
            release_name: label("releaseName", spec.release_name.as_deref().unwrap_or(&name))?,
            namespace: namespace.clone().or(of_account.map(Into::into)),
            keys: spec.keys.clone().unwrap_or_default(),
            flags: SetFlags::of(written)?,
            settings: settings.clone(),
            name,
            place,
            depends_on,
            account,
        })
    }

    pub fn has_key(&self, key: PlatformKey) -> bool {
        self.account.is_none() || self.keys.contains(&key)
    }

    /// Of all that it says.
    pub fn digest(&self) -> Digest {
        let (settings, place) = (
            self.settings.digest().to_string(),
            format!("{:?}", self.place),
        );
        Digest::of(&json!([self.name, settings, place]))
    }
}

impl SetFlags {
    fn of(WrittenEntry { spec, .. }: &WrittenEntry) -> Result<Self, Mistake> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let expected =
            |key: &'static str, what| (key, format!("`{key}` is not valid; write {what}"));
        let timeout = spec.timeout.as_deref().map(|text| {
            let time = humantime::parse_duration(text).ok();
            let time = time.filter(|it| !it.is_zero() && *it <= YEAR);
            time.ok_or_else(|| expected("timeout", "a time such as 90s or 3m"))
        });
        let rollback =
            spec.rollback_on_failure
                .as_deref()
                .map(|text| match &*text.to_ascii_lowercase() {
                    "true" => Ok(Some(AutoRollback::UnlessMigrated)),
                    "force" => Ok(Some(AutoRollback::Force)),
                    "false" => Ok(None),
                    _ => Err(expected("rollbackOnFailure", "true, false or force")),
                });
        let guards = spec.allow_prune.iter().flatten().map(|text| {
            let guard = PruneGuard::ALL.into_iter().find(|it| it.name() == text);
            guard.ok_or_else(|| expected("allowPrune", "a list of empty, many, data and failed"))
        });
        Ok(Self {
            timeout: timeout.transpose()?,
            rollback_on_failure: rollback.transpose()?,
            keeps_objects: spec.prune == Some(false),
            allow: Allow::lifting(&guards.collect::<Result<Vec<_>, _>>()?),
        })
    }
}

/// No error quotes the text, which may hold a login.
fn address(text: &str, reach: Reach) -> Result<Address, String> {
    let address = text.parse::<Address>().map_err(|it| it.to_string())?;
    let is_pinned = match &address.location {
        Location::Local(_) => {
            return Err("`from` takes an address; name a folder with `path`".into());
        }
        Location::Git { url, .. } if url.is_local() && !reach.is_local => {
            return Err("it leads outside the source; use --source-map".into());
        }
        Location::Git { reference, .. } => reference.as_deref().is_some_and(is_commit),
        // Its own signature is checked.
        Location::Artifact(_) => true,
        Location::Download(_) => false,
    };
    if reach.remote.demands_pins() && !is_pinned {
        return Err(UNPINNED.into());
    }
    reach.remote.map.apply(address).map_err(|it| it.to_string())
}
