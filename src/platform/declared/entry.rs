//! Turns a Flux or Argo CD object into an entry, with no more rights than the set that declares it has.

use serde_json::json;

use crate::{
    bundle::{Bundle, Input, Settings},
    expand::object_name,
    object::marks::tool_marks::{Meaning, ToolMarks},
    object::{Object, is_dns_label, keep},
    platform::entry::{Declared, Entry, Place, Reach, SetFlags, allowed},
    render::recipe::SourceRef,
    source::{
        OwnRepository, Root,
        address::{Address, Location},
    },
};

/// What is the same for all declarations of one load.
pub struct Surroundings<'a> {
    pub reach: Reach<'a>,
    /// The platform's source, starting at the folder of `-f`.
    pub root: &'a Root,
    /// Finding the platform's own repository runs Git, so this is called only if an object names a repository.
    pub own_repository: &'a dyn Fn() -> &'a OwnRepository,
    pub has_cluster: bool,
    /// Whether the set of this name only has to show which sets it declares.
    pub only_lists: &'a dyn Fn(&str) -> bool,
}

impl Entry {
    /// With a `refusal`, the set fails with that message instead of being loaded.
    pub(super) fn declared(
        name: &str,
        (object, declared): (&Object, Declared),
        parent: &Entry,
        refusal: Option<String>,
        surroundings: &Surroundings,
    ) -> Self {
        let set = &declared.set;
        let label = format!("{}: {}", declared.origin, object_name(&declared.key));
        let written =
            json!({"wait": set.waits_for_all.then_some("all"), "health": set.health_rules});
        let settings = Settings::of_value(&label, &written);
        let refusal = refusal.or(settings.as_ref().err().map(ToString::to_string));
        let place = refusal.map_or_else(|| place(&declared, parent, surroundings), Err);
        let metadata = object.value()["metadata"].take();
        let is_kept = !object.directives.prune
            || keep::is_kept_by_helm(&metadata)
            || [Meaning::Keep, Meaning::Confirm]
                .iter()
                .any(|it| ToolMarks::of_live(&metadata).find(*it).is_some());
        let place = place.unwrap_or_else(|why| {
            Place::Refused(declared.secrets.scrub(&format!("{label}: {why}")))
        });
        Self {
            namespace: set.places_objects.then(|| set.namespace.clone()),
            account: parent.account.clone().or(set.account.clone()),
            flags: SetFlags {
                timeout: set.timeout.filter(|it| !it.is_zero()),
                default_timeout: set.default_timeout,
                rollback_on_failure: set.rollback_on_failure.map(Some),
                keeps_orphans: set.keeps_orphans,
                // The tool deletes a set's objects only when it deletes the object that declares it.
                keeps_objects: set.keeps_objects
                    || is_kept
                    || parent.flags.keeps_orphans
                    || parent.flags.keeps_objects,
                recreates: set.recreates,
                is_suspended: set.is_suspended || parent.flags.is_suspended,
                allow: Default::default(),
            },
            settings: settings.unwrap_or_default().into(),
            parent: Some(parent.name.clone()),
            declared: Some(declared),
            ..Self::unlisted(name, place)
        }
    }

    pub fn reads_only_own_source(&self) -> bool {
        matches!(&self.place, Place::Recipe(_, sources) if sources.iter().all(|(_, it)| it.is_none()))
    }

    fn reads_own_source(&self) -> bool {
        match &self.place {
            Place::Recipe(_, sources) => sources.iter().any(|(_, address)| address.is_none()),
            place => matches!(place, Place::Path(_)),
        }
    }
}

fn place(
    Declared { set, .. }: &Declared,
    parent: &Entry,
    surroundings: &Surroundings,
) -> Result<Place, String> {
    if set.is_left_out {
        let bundle = Bundle::build(Input::default()).map_err(|it| it.to_string())?;
        return Ok(Place::Loaded(bundle.into()));
    }
    let recipe = set.recipe.clone()?;
    if let Some((tenant, own)) = parent.account.as_ref().zip(set.account.as_ref())
        && tenant != own
    {
        return Err(format!(
            "it is declared by a set that acts as {tenant}, and cannot act as {own}; name the same account, or none"
        ));
    } else if (set.places_objects && !is_dns_label(&set.namespace))
        || set.account.as_ref().is_some_and(|it| {
            !it.namespace().is_some_and(is_dns_label) || it.name().contains([':', '/'])
        })
    {
        return Err("its Namespace or its account is not a valid name; correct it".into());
    }
    let mut sources = Vec::new();
    for source in recipe.sources() {
        let address = match &source {
            SourceRef::Own => None,
            SourceRef::Remote(address, _) => resolve(address, parent, surroundings)?,
        };
        if address.is_none() && surroundings.root.top.is_none() {
            return Err("its path starts at the top of the repository, and there is no Git work tree around -f; give -f ROOT//PATH".into());
        } else if address.is_none() && parent.account.is_some() && !parent.reads_own_source() {
            return Err(
                "a tenant's source cannot name the platform's; give it a source of its own".into(),
            );
        }
        sources.push((source, address));
    }
    Ok(Place::Recipe(recipe, sources))
}

/// `None` for the platform's own source.
fn resolve(
    address: &Address,
    parent: &Entry,
    surroundings: &Surroundings,
) -> Result<Option<Address>, String> {
    let is_mapped = surroundings
        .reach
        .remote
        .map
        .apply(address.clone())
        .is_ok_and(|it| it != *address);
    if !is_mapped && (surroundings.own_repository)().is(address) {
        return Ok(None);
    }
    let reach = Reach {
        is_local: surroundings.reach.is_local && parent.account.is_none(),
        ..surroundings.reach
    };
    let mapped = allowed(address.clone(), reach)?;
    let is_own = match &mapped.location {
        Location::Local(path) => path
            .canonicalize()
            .is_ok_and(|it| Some(it) == surroundings.root.top),
        _ => (surroundings.own_repository)().is(&mapped),
    };
    Ok((!is_own).then_some(mapped))
}
