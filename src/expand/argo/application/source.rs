//! One source of an Application: where its files are, and which tool renders them.

use serde::{Serialize, Serializer};
use serde_json::json;

use super::spec::SourceSpec;
use crate::{
    bundle::{Form, Problems, read_documents},
    expand::argo::{fields, files, repository::ArgoSettings},
    render::recipe::{SetBuilder, SourceRef},
    source::{
        Login, Root,
        address::{inner_path, scheme, without_login},
    },
};

/// The charts that install Argo CD and its image updater.
const OWN_CHARTS: [&str; 2] = ["argo-cd", "argocd-image-updater"];

#[derive(Serialize)]
pub struct Source {
    /// Such as `spec.sources[1]`.
    pub field: String,
    pub spec: SourceSpec,
    pub place: Place,
}

#[derive(Serialize)]
pub enum Place {
    Files(#[serde(serialize_with = "as_debug")] SourceRef),
    Chart {
        url: String,
        name: Option<String>,
        login: Login,
    },
}

fn as_debug<S: Serializer>(source: &SourceRef, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{source:?}"))
}

impl SourceSpec {
    fn is_oci(&self) -> bool {
        self.repo_url.starts_with("oci://")
    }

    fn is_packaged_chart(&self) -> bool {
        !self.chart.is_empty()
            || (self.is_oci() && self.helm != Default::default() && matches!(&*self.path, "" | "."))
    }

    /// False for a source that is listed only so that others can use its `ref`.
    pub fn gives_objects(&self) -> bool {
        !self.path.is_empty() || !self.chart.is_empty() || self.is_oci()
    }

    pub fn installs_argo_cd(&self) -> bool {
        let artifact = self.repo_url.rsplit('/').next().filter(|_| self.is_oci());
        OWN_CHARTS.contains(&artifact.unwrap_or(&self.chart))
    }

    /// The tool that its options are for. `Some(None)` is a plain folder.
    fn chosen_form(&self) -> Result<Option<Option<Form>>, &'static str> {
        let chosen = [
            (self.directory != Default::default()).then_some(None),
            (self.kustomize != Default::default()).then_some(Some(Form::Kustomization)),
            (self.helm != Default::default() || self.is_packaged_chart())
                .then_some(Some(Form::Chart)),
        ];
        match Vec::from_iter(chosen.into_iter().flatten())[..] {
            [] => Ok(None),
            [form] => Ok(Some(form)),
            _ => Err("has options for more than one of directory, helm and kustomize; keep one"),
        }
    }

    pub fn known_form(&self) -> Option<Form> {
        self.chosen_form().ok()??
    }

    pub fn shown(&self) -> String {
        let url = without_login(&self.repo_url);
        match (&*self.chart, &*self.path) {
            ("", "" | ".") => url,
            ("", path) => format!("{url}//{path}"),
            (chart, _) => format!("{}/{chart}", url.trim_end_matches('/')),
        }
    }
}

impl Source {
    pub fn new(field: String, spec: SourceSpec, settings: &ArgoSettings) -> Result<Self, String> {
        spec.chosen_form().map_err(|it| format!("{field} {it}"))?;
        let url = &spec.repo_url;
        if spec.path.starts_with('/') || inner_path(&spec.path).is_none() {
            return Err(format!(
                "{field}.path is absolute, or has `..`; write it from the top of the repository"
            ));
        } else if !spec.r#ref.is_empty() && spec.is_packaged_chart() {
            return Err(format!(
                "{field}.ref cannot name a chart; give the values a source of their own"
            ));
        }
        let place = match spec.is_packaged_chart() {
            true => Place::Chart {
                // Argo CD writes a registry of charts without a scheme. With one, the URL is the chart's own.
                url: scheme(url).map_or_else(|| format!("oci://{url}"), |_| url.clone()),
                name: (!spec.is_oci()).then(|| spec.chart.clone()),
                login: settings.login(url),
            },
            false => Place::Files(settings.source(&field, url, &spec.target_revision)?),
        };
        Ok(Self { field, spec, place })
    }

    pub fn failed(&self, message: impl std::fmt::Display) -> Problems {
        Problems::one(&self.field, message)
    }

    /// The folder at `path`.
    pub fn open(&self, source: &SourceRef, builder: &SetBuilder) -> Result<Root, Problems> {
        let at = |root: &Root, path: &str| {
            root.at(path)
                .map_err(|it| Problems::one(format_args!("{}.path", self.field), it))
        };
        let folder = at(&builder.open(source)?, &self.spec.path)?;
        if !folder.start.is_dir() {
            return Err(self.failed("its path is not a folder; name one"));
        } else if self.spec.is_oci()
            // The package of a chart has one folder, which Argo CD takes for the top.
            && let [only] = &files::walk(&folder, "", 1)?[..]
            && only.is_folder
            && files::exists(&folder, &format!("{}/Chart.yaml", only.path))
        {
            return at(&folder, &only.path);
        }
        Ok(folder)
    }

    /// The spec after the overrides in `.argocd-source*.yaml`, which an image updater writes, and the tool that
    /// renders the folder.
    pub fn resolve(
        &self,
        folder: &Root,
        instance: &str,
    ) -> Result<(SourceSpec, Option<Form>), Problems> {
        let mut spec = self.spec.clone();
        for name in [
            ".argocd-source.yaml".into(),
            format!(".argocd-source-{instance}.yaml"),
        ] {
            if files::exists(folder, &name) {
                let (file, mut merged) = (files::read(folder, &name)?, json!(spec));
                for patch in read_documents(&file)?.iter().take(1) {
                    json_patch::merge(&mut merged, patch);
                }
                let read: SourceSpec =
                    fields::read("source", &merged).map_err(|it| Problems::one(&file.name, it))?;
                (spec.directory, spec.helm, spec.kustomize) =
                    (read.directory, read.helm, read.kustomize);
            }
        }
        let found = || {
            let name = Form::FILE_NAMES
                .into_iter()
                .find(|it| files::exists(folder, it));
            name.and_then(Form::named)
        };
        let form = spec
            .chosen_form()
            .map_err(|it| self.failed(format_args!("with its overrides, it {it}")))?;
        Ok((spec, form.unwrap_or_else(found)))
    }
}
