//! `--print-sets`: what can be said of each set without loading it.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::Value;
use url::Url;

use super::{
    entry::{Entry, Place},
    load::{Loader, blocking, read_outline},
    outline::Outline,
};
use crate::{
    bundle::{
        Form, Problems, RenderSettings, SOPS_MARKER, is_ciphertext, is_settings, read_values,
    },
    object::secret::REDACTED,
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
struct Glance {
    form: SetForm,
    /// Its `sync.yaml`.
    written: Value,
}

/// Pulls `-f` and each `from`. Every set comes after those of its `dependsOn`.
pub async fn list(spec: &BundleSpec, only: &[String]) -> Result<Vec<SetListing>, InputError> {
    spec.sources.poll().await?;
    match read_outline(spec).await.0 {
        Err(InputError::NoSets) if only.is_empty() => {
            let spec = spec.clone();
            Ok(vec![blocking(move || of_single_set(&spec)).await?])
        }
        outline => Ok(of_platform(spec, &outline?.into(), only).await?),
    }
}

fn of_single_set(spec: &BundleSpec) -> Result<SetListing, Problems> {
    let tree = spec.sources.fetch()?;
    let glance = Glance::of(&tree)?;
    let namespace = spec.namespace.clone().or(glance.text("namespace"));
    Ok(SetListing {
        name: spec.name.clone().or(glance.text("name")),
        namespace: namespace.unwrap_or("default".into()),
        form: glance.form,
        source: tree.source().description,
        depends_on: Vec::new(),
    })
}

async fn of_platform(
    spec: &BundleSpec,
    outline: &Arc<Outline>,
    only: &[String],
) -> Result<Vec<SetListing>, Problems> {
    let (chosen, order) = (
        outline.choose(only)?,
        outline.order(outline.declared_needs())?,
    );
    let names = order.levels().into_iter().flatten();
    let names = names.filter(|name| chosen.as_ref().is_none_or(|it| it.contains(*name)));
    let entries = Vec::from_iter(names.filter_map(|name| outline.entries.get(name)));
    let loader = Loader::new(spec, only, false);
    let glances = loader.look_at(outline, &entries, |_, tree| Glance::of(&tree));
    let glances = glances.await?;
    let listing = |(entry, glance): (&Arc<Entry>, Glance)| {
        let namespace = entry.namespace.clone().or(glance.text("namespace"));
        SetListing {
            name: Some(entry.name.clone()),
            namespace: namespace.unwrap_or_else(|| outline.owner.namespace.clone()),
            form: entry
                .settings
                .chart()
                .map_or(glance.form, |_| SetForm::Chart),
            source: source_of(entry, &spec.render.remote),
            depends_on: entry.depends_on.clone(),
        }
    };
    Ok(entries.into_iter().zip(glances).map(listing).collect())
}

impl Glance {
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
            Some(Form::Chart) => SetForm::Chart,
            Some(Form::Kustomization) => SetForm::Kustomization,
            None => SetForm::Plain,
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

fn source_of(entry: &Entry, options: &RemoteOptions) -> String {
    match &entry.place {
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
    }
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
