//! `--print-sets`: what can be said of each set without loading it.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Serialize, Serializer};
use serde_json::Value;
use url::Url;

use super::{
    declared,
    entry::{Entry, Place},
    load::{Loader, read_outline},
    loaded::{Content, LoadedSet},
    outline::{Outline, choose},
};
use crate::{
    bundle::{
        Form, Problems, RenderSettings, SOPS_MARKER, is_ciphertext, is_settings, read_values,
    },
    expand::object_name,
    object::secret::REDACTED,
    plan::platform::{Need, NeedCause},
    runtime::blocking,
    set::{BundleSpec, InputError},
    source::{
        Remote, RemoteOptions, Tree,
        address::{Address, Location, scheme},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetListing {
    /// A single set may have none.
    pub name: Option<String>,
    pub namespace: String,
    pub form: SetForm,
    pub source: String,
    pub depends_on: Vec<String>,
    #[serde(flatten)]
    pub declared: Option<DeclaredListing>,
}

/// For a set that an object declares.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeclaredListing {
    pub object: String,
    pub declared_by: Option<String>,
    pub suspended: bool,
    pub left_out: bool,
    pub error: Option<String>,
}

#[derive(Default)]
pub struct Listing {
    pub sets: Vec<SetListing>,
    /// Errors of sets that cannot be loaded. The sets in `hiding` may declare further sets, which are then not listed.
    pub failures: Problems,
    pub hiding: Problems,
}

#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
pub enum SetForm {
    #[display("plain")]
    Plain,
    #[display("kustomization")]
    Kustomization,
    #[display("chart")]
    Chart,
}

/// What a set's folder shows without a key.
struct FolderSummary {
    form: SetForm,
    /// Its `sync.yaml`.
    written: Value,
}

/// Pulls `-f` and each `from`. Every set comes after those of its `dependsOn`.
pub async fn list(spec: &BundleSpec, only: &[String]) -> Result<Listing, InputError> {
    spec.sources.poll().await?;
    let outline = match read_outline(spec).await.0 {
        Err(InputError::NoSets) if only.is_empty() => {
            let spec = spec.clone();
            let sets = vec![blocking(move || of_single_set(&spec)).await?];
            return Ok(Listing {
                sets,
                ..Listing::default()
            });
        }
        outline => Arc::new(outline?),
    };
    let loader = Loader::new(spec, &[], false);
    let is_chosen = |name: &str| only.is_empty() || only.iter().any(|it| it == name);
    let entries = outline
        .entries
        .values()
        .filter(|it| is_chosen(&it.name) || outline.expands());
    let entries = Vec::from_iter(entries);
    let summaries = loader
        .look_at(&outline, &entries, |_, tree| FolderSummary::of(&tree))
        .await?;
    let expands = outline.expands() || summaries.iter().any(|it| !it.written["expand"].is_null());
    let listed = entries.into_iter().zip(summaries);
    let mut rows = BTreeMap::from_iter(
        listed.map(|(it, summary)| (it.name.clone(), of_entry(spec, &outline, it, summary))),
    );
    let (mut listing, mut needs) = (Listing::default(), outline.declared_needs());
    if expands {
        let sets = loader.find_sets(&outline).await?;
        rows.retain(|name, _| sets.contains_key(name));
        needs.retain(|name, _| sets.contains_key(name));
        let entries = Vec::from_iter(sets.values().map(|it| &*it.entry));
        declared::add_needs(
            &mut needs,
            &entries,
            vec![Vec::new(); entries.len()],
            &|_| None,
        );
        for set in sets.values() {
            rows.extend(of_declared(set, &needs[set.name()]).map(|it| (set.name().to_owned(), it)));
            let is_chart = rows
                .get(set.name())
                .is_some_and(|it| it.form == SetForm::Chart);
            let problems = if is_chart {
                &mut listing.failures
            } else {
                &mut listing.hiding
            };
            problems.append(&set.problems());
        }
    }
    choose(only, &needs)?;
    let order = outline.order(needs)?;
    let names = order
        .levels()
        .into_iter()
        .flatten()
        .filter(|it| is_chosen(it));
    listing.sets.extend(names.filter_map(|it| rows.remove(it)));
    Ok(listing)
}

fn of_single_set(spec: &BundleSpec) -> Result<SetListing, Problems> {
    let tree = spec.sources.fetch()?;
    let summary = FolderSummary::of(&tree)?;
    let namespace = spec.namespace.clone().or(summary.text("namespace"));
    Ok(SetListing {
        name: spec.name.clone().or(summary.text("name")),
        namespace: namespace.unwrap_or("default".into()),
        form: summary.form,
        source: tree.source().description,
        depends_on: Vec::new(),
        declared: None,
    })
}

fn of_entry(
    spec: &BundleSpec,
    outline: &Outline,
    entry: &Entry,
    summary: FolderSummary,
) -> SetListing {
    let namespace = entry.namespace.clone().or(summary.text("namespace"));
    let form = match &entry.place {
        Place::Loaded(bundle) if bundle.has_generator => SetForm::Chart,
        Place::Loaded(bundle) if bundle.is_rendered => SetForm::Kustomization,
        Place::Recipe(..) => SetForm::Kustomization,
        _ => entry
            .settings
            .chart()
            .map_or(summary.form, |_| SetForm::Chart),
    };
    SetListing {
        name: Some(entry.name.clone()),
        namespace: namespace.unwrap_or_else(|| outline.owner.namespace.clone()),
        source: source_of(entry, &spec.render.remote)
            .unwrap_or_else(|| outline.source.source.description.clone()),
        depends_on: entry.depends_on.clone(),
        declared: None,
        form,
    }
}

fn of_declared(set: &LoadedSet, needs: &[Need]) -> Option<SetListing> {
    let declared = set.entry.declared.as_ref()?;
    let named = needs
        .iter()
        .filter(|it| matches!(it.cause, NeedCause::Declared(_) | NeedCause::Wave));
    let is_skipped = matches!(set.content, Content::Skipped) && !set.is_suspended();
    let form = set
        .bundle()
        .and_then(|it| it.form)
        .or(is_skipped.then_some(Form::Chart));
    Some(SetListing {
        name: Some(set.name().into()),
        namespace: declared.set.namespace.clone(),
        form: form.or(declared.set.form).into(),
        source: declared.secrets.scrub(&declared.set.source),
        depends_on: named.flat_map(|it| it.sets.clone()).collect(),
        declared: Some(DeclaredListing {
            object: object_name(&declared.key),
            declared_by: set.entry.parent.clone(),
            suspended: set.is_suspended(),
            left_out: declared.set.is_left_out,
            error: set.error().map(Into::into),
        }),
    })
}

impl From<Option<Form>> for SetForm {
    fn from(form: Option<Form>) -> Self {
        match form {
            Some(Form::Chart) => Self::Chart,
            Some(Form::Kustomization) => Self::Kustomization,
            None => Self::Plain,
        }
    }
}

impl FolderSummary {
    fn of(tree: &Tree) -> Result<Self, Problems> {
        let file = tree.files.iter().find(|it| is_settings(it));
        let written = file.and_then(read_values).unwrap_or_default();
        if let Some(file) = file {
            if written.get("sets").is_some() {
                return Err(Problems::one(&file.name, NESTED_SETS));
            } else if !String::from_utf8_lossy(&file.bytes).contains(SOPS_MARKER) {
                RenderSettings::read(std::slice::from_ref(file), None)?;
            }
        }
        let form = match tree.units.iter().map(|it| it.form).max() {
            _ if !written["chart"].is_null() => SetForm::Chart,
            form => form.into(),
        };
        Ok(Self { form, written })
    }

    fn text(&self, key: &str) -> Option<String> {
        match &self.written[key] {
            Value::Null => None,
            value if is_ciphertext(value) => Some(REDACTED.into()),
            value => Some(value.as_str().map_or_else(|| value.to_string(), Into::into)),
        }
    }
}

const NESTED_SETS: &str =
    "a set cannot have sets of its own; list them in the platform's sync.yaml";

impl Serialize for SetForm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn source_of(entry: &Entry, options: &RemoteOptions) -> Option<String> {
    Some(match &entry.place {
        Place::Path(path) => path.clone(),
        Place::Address(Address {
            location: Location::Local(path),
            start,
        }) => match start {
            Some(start) => format!("{}//{start}", path.display()),
            None => path.display().to_string(),
        },
        Place::Address(address) => {
            let remote = Remote::new(address.clone(), options);
            remote.map(|it| it.name()).unwrap_or_default()
        }
        Place::None => without_login(entry.settings.chart().map_or("", |it| &it.from)),
        Place::Loaded(_) | Place::Recipe(..) | Place::Refused(_) => return None,
    })
}

/// A query may hold a token, so it goes too.
fn without_login(from: &str) -> String {
    let Some(scheme) = scheme(from) else {
        return from.into();
    };
    let Ok(url) = Url::parse(from) else {
        return format!("{scheme}://…");
    };
    let port = url.port().map(|it| format!(":{it}")).unwrap_or_default();
    let host = url.host_str().unwrap_or_default();
    format!(
        "{scheme}://{host}{port}{}",
        url.path().trim_end_matches('/')
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charts_address_is_shown_without_its_login() {
        for (from, shown) in [
            ("../charts/web", "../charts/web"),
            ("oci://r.test:5000/a/b", "oci://r.test:5000/a/b"),
            ("https://r.test", "https://r.test"),
            (
                "https://me:secret@r.test/a?token=secret",
                "https://r.test/a",
            ),
            ("https://me:sec/ret@r.test/a", "https://…"),
        ] {
            assert_eq!(without_login(from), shown);
        }
    }
}
