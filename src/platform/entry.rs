//! One set of a platform's list, with its settings checked.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::json;

use crate::{
    bundle::{Bundle, Expand, PlatformKey, Problems, Settings, WrittenEntry},
    expand::DeclaredSet,
    inventory::MemberRecord,
    object::{Digest, Key, Origin, is_dns_label, secret::KnownSecrets},
    plan::{Allow, PruneGuard},
    release::AutoRollback,
    render::recipe::{Recipe, SourceRef},
    source::{
        Login, RemoteOptions, UNPINNED,
        address::{Address, Location},
        git::is_commit,
    },
};

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// The Namespace of its objects that name none.
    pub namespace: Option<String>,
    pub place: Place,
    pub depends_on: Vec<String>,
    /// The ServiceAccount of a tenant's set.
    pub account: Option<Key>,
    pub keys: Vec<PlatformKey>,
    pub release_name: String,
    pub flags: SetFlags,
    pub settings: Arc<Settings>,
    /// The tools whose objects in its output become sets.
    pub expand: BTreeSet<Expand>,
    /// The set in whose output it is declared.
    pub parent: Option<String>,
    /// `None` for a listed set, and for a declared set that is known only from its record.
    pub declared: Option<Declared>,
}

/// What an object says of its set, beyond what an entry could.
#[derive(Clone)]
pub struct Declared {
    pub key: Key,
    pub origin: Origin,
    pub set: DeclaredSet,
    /// The secret values of the object, and of those that it refers to.
    pub secrets: KnownSecrets,
}

#[derive(Clone)]
pub enum Place {
    /// A path, relative to the platform's folder.
    Path(String),
    /// A source of its own, after `--source-map`.
    Address(Address),
    /// The entry has only a chart.
    None,
    /// A bundle that is loaded already.
    Loaded(Arc<Bundle>),
    /// How to render a declared set, and each source's address after `--source-map`. `None` is the platform's own source.
    Recipe(Arc<dyn Recipe>, Vec<(SourceRef, Option<Address>)>),
    /// Why it cannot be loaded.
    Refused(String),
}

/// The flags that an entry overrides. For `None`, the command line's value holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SetFlags {
    pub timeout: Option<Duration>,
    pub default_timeout: Option<Duration>,
    pub rollback_on_failure: Option<Option<AutoRollback>>,
    pub keeps_orphans: bool,
    /// Whether its objects stay when the set is removed.
    pub keeps_objects: bool,
    pub recreates: bool,
    pub is_suspended: bool,
    pub allow: Allow,
}

/// A folder that `each` has matched.
pub struct Match {
    pub path: String,
    /// What the stars stand for.
    pub name: String,
}

/// What holds for all entries of a platform.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub remote: &'a RemoteOptions,
    /// Whether the platform's own source is on this machine.
    pub is_local: bool,
    /// The tools whose objects become sets in every set.
    pub expand: &'a [Expand],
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
            expand: reach
                .expand
                .iter()
                .chain(settings.expand())
                .copied()
                .collect(),
            parent: None,
            declared: None,
            name,
            place,
            depends_on,
            account,
        })
    }

    pub fn has_key(&self, key: PlatformKey) -> bool {
        self.account.is_none() || self.keys.contains(&key)
    }

    /// For a set that no `sync.yaml` lists.
    pub fn unlisted(name: &str, place: Place) -> Self {
        Self {
            name: name.into(),
            release_name: name.into(),
            namespace: None,
            depends_on: Vec::new(),
            account: None,
            keys: Vec::new(),
            flags: SetFlags::default(),
            settings: Arc::default(),
            expand: BTreeSet::new(),
            parent: None,
            declared: None,
            place,
        }
    }

    /// Where one of its keys is written, or else the object that declares it.
    pub fn origin_of(&self, key: &str) -> Origin {
        let declared = self.declared.as_ref();
        declared.map_or_else(|| self.settings.origin_of(key), |it| it.origin.clone())
    }

    /// The addresses of its sources, each with a login of its own.
    pub fn addresses(&self) -> Vec<(&Address, Option<&Login>)> {
        match &self.place {
            Place::Address(address) => vec![(address, None)],
            Place::Recipe(_, sources) => {
                Vec::from_iter(sources.iter().filter_map(|(source, address)| match source {
                    SourceRef::Remote(_, login) => Some((address.as_ref()?, Some(&**login))),
                    SourceRef::Own => None,
                }))
            }
            _ => Vec::new(),
        }
    }

    /// The objects that must be healthy for the set to be ready, except Flux's or Argo CD's own.
    pub fn health_checks(&self) -> impl Iterator<Item = &Key> {
        let all = self.declared.iter().flat_map(|it| &it.set.health_checks);
        let own = self
            .declared
            .as_ref()
            .and_then(|it| self.expand.iter().find(|tool| tool.has_kind_of(&it.key)));
        all.filter(move |key| !own.is_some_and(|tool| tool.has_kind_of(key)))
    }

    pub fn member_record(&self) -> MemberRecord {
        MemberRecord {
            service_account: self.account.clone(),
            keeps_objects: self.flags.keeps_objects,
            has_own_source: !self.addresses().is_empty(),
            keeps_orphans: self.flags.keeps_orphans,
            recreates: self.flags.recreates,
            health_checks: self.health_checks().cloned().collect(),
            declared_by: self.parent.clone(),
        }
    }

    /// Changes whenever the entry does, so that the set is loaded again.
    pub fn digest(&self) -> Digest {
        let place = match &self.place {
            Place::Path(path) => json!({"path": path}),
            Place::Address(address) => json!({"from": format!("{address:?}")}),
            Place::None => json!(null),
            Place::Loaded(bundle) => {
                json!({"loaded": format!("{} {:?}", bundle.hash, bundle.health)})
            }
            Place::Recipe(recipe, sources) => {
                json!({"recipe": format!("{} {sources:?}", recipe.digest())})
            }
            Place::Refused(why) => json!({"refused": why}),
        };
        let declared = self.declared.as_ref().map(|Declared { set, .. }| {
            (
                &set.depends_on,
                set.wave,
                set.awaited,
                &set.health_checks,
                set.creates_namespace,
            )
        });
        let rest = (
            &self.namespace,
            &self.account,
            self.flags,
            &self.expand,
            &self.parent,
            declared,
        );
        let settings = self.settings.digest().to_string();
        Digest::of(&json!([self.name, settings, place, format!("{rest:?}")]))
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
            keeps_orphans: spec.prune == Some(false),
            keeps_objects: spec.prune == Some(false),
            allow: Allow::lifting(&guards.collect::<Result<Vec<_>, _>>()?),
            ..Self::default()
        })
    }
}

/// No error quotes the text, which may hold a login.
fn address(text: &str, reach: Reach) -> Result<Address, String> {
    allowed(text.parse::<Address>().map_err(|it| it.to_string())?, reach)
}

/// The address to fetch from, if the platform may name this one.
pub fn allowed(address: Address, reach: Reach) -> Result<Address, String> {
    let is_pinned = match &address.location {
        Location::Local(_) => {
            return Err("`from` takes an address; name a folder with `path`".into());
        }
        Location::Git { url, .. } if url.is_local() && !reach.is_local => {
            return Err("it leads outside the source; use --source-map".into());
        }
        Location::Git { reference, .. } => reference.as_deref().is_some_and(is_commit),
        // An artifact needs no pin, because its own signature is checked.
        Location::Artifact(_) => true,
        Location::Download(_) => false,
    };
    if reach.remote.demands_pins() && !is_pinned {
        return Err(UNPINNED.into());
    }
    reach.remote.map.apply(address).map_err(|it| it.to_string())
}
