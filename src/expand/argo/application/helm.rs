//! The values and the options with which Argo CD runs `helm template`.

use std::{collections::BTreeMap, path::PathBuf};

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    environment::Environment,
    source::{Place, Source},
    spec::{Parameter, SourceSpec},
};
use crate::{
    bundle::{File, Problems},
    expand::{
        argo::{
            fields::unsupported,
            files,
            pattern::{Pattern, Syntax, fixed_folder, has_wildcard},
        },
        strvals,
    },
    object::json::merge_values,
    render::{
        ChartOptions, ChartValuesFile, is_from_crds_folder,
        recipe::{ChartPlace, ChartRequest, Edit, SetBuilder},
    },
    source::{Root, address::scheme, normalize},
};

pub struct HelmSource<'a> {
    pub source: &'a Source,
    /// The source's spec after the overrides of `.argocd-source.yaml`.
    pub spec: SourceSpec,
    pub place: ChartPlace,
    /// All sources of the Application, in which `$REF/PATH` is looked up.
    pub sources: &'a [Source],
    pub environment: &'a Environment,
}

/// Where a file of values is.
#[derive(Clone)]
enum ValuesPath {
    /// From the folder that the root starts at.
    InSource(Root, String),
    InPackage(String),
}

impl ValuesPath {
    fn identity(&self) -> PathBuf {
        match self {
            Self::InSource(root, path) => normalize(&root.start.join(path)),
            Self::InPackage(path) => normalize(path.as_ref()),
        }
    }
}

impl HelmSource<'_> {
    pub fn request(
        self,
        application: &str,
        builder: &mut SetBuilder,
    ) -> Result<ChartRequest, Problems> {
        let helm = &self.spec.helm;
        let (mut values, values_files) = self.read_files(builder)?;
        let inline = match &helm.values_object {
            Some(object) => Value::Object(object.clone()),
            None => builder.read_values(File::new(
                format!("{}.helm.values", self.source.field),
                helm.values.clone().into(),
            ))?,
        };
        merge_values(&mut values, inline);
        let expand = |text: &str| self.environment.expand(&self.spec, text);
        let typed = set_parameters(&mut values, &helm.parameters, &expand)
            .map_err(|it| self.source.failed(it))?;
        for parameter in &helm.file_parameters {
            let ValuesPath::InSource(root, path) = self.resolve(&parameter.path, builder)? else {
                return Err(self.source.failed(unsupported(
                    "helm.fileParameters with a file inside a packaged chart",
                )));
            };
            let text =
                String::from_utf8_lossy(&files::read(&root, &path)?.bytes).replace('\\', r"\\");
            let set = format!(
                "{}={}",
                parameter.name,
                text.replace(',', r"\,").replace('{', r"\{")
            );
            strvals::set(&mut values, &set, true).map_err(|it| {
                self.source
                    .failed(format_args!("helm.fileParameters: {it}"))
            })?;
        }
        let first_of = |texts: &[&str]| {
            texts
                .iter()
                .find(|it| !it.is_empty())
                .map(|it| it.to_string())
        };
        let without_crds = |files: Vec<File>, _: &_| {
            Ok(files
                .into_iter()
                .filter(|it| !is_from_crds_folder(it))
                .collect())
        };
        Ok(ChartRequest {
            release: first_of(&[&helm.release_name, application]).unwrap_or_default(),
            namespace: first_of(&[&helm.namespace, &self.environment.namespace])
                .unwrap_or("default".into()),
            values,
            typed,
            options: ChartOptions {
                values_files,
                is_template_only: true,
                skips_schema: helm.skip_schema_validation,
                kube_version: first_of(&[&helm.kube_version]),
                api_versions: helm.api_versions.clone(),
                ..ChartOptions::default()
            },
            post_render: helm
                .skip_crds
                .then(|| Edit::of_files(json!("skipCrds"), without_crds)),
            place: self.place,
        })
    }

    /// The values of the files in sources, and the files that are read once the chart is fetched.
    fn read_files(
        &self,
        builder: &mut SetBuilder,
    ) -> Result<(Value, Vec<ChartValuesFile>), Problems> {
        let is_optional = self.spec.helm.ignore_missing_value_files;
        let (mut values, mut in_package) = (None, Vec::new());
        for path in self.value_files(builder)? {
            match path {
                ValuesPath::InSource(root, path) if is_optional && !files::exists(&root, &path) => {
                }
                ValuesPath::InSource(root, path) => {
                    let read = builder.read_values(files::read(&root, &path)?)?;
                    merge_values(values.get_or_insert(json!({})), read);
                }
                ValuesPath::InPackage(path) if values.is_none() => {
                    in_package.push(ChartValuesFile {
                        path: path.trim_start_matches('/').into(),
                        is_optional,
                    });
                }
                ValuesPath::InPackage(_) => {
                    return Err(self.source.failed("helm.valueFiles has a file of the packaged chart after one of another source, which is not supported; list the chart's files first"));
                }
            }
        }
        Ok((values.unwrap_or(json!({})), in_package))
    }

    /// The files of `valueFiles`, with patterns expanded and each file once. A file that is also named in full keeps
    /// that position.
    fn value_files(&self, builder: &SetBuilder) -> Result<Vec<ValuesPath>, Problems> {
        let helm = &self.spec.helm;
        let written: Vec<_> = helm
            .value_files
            .iter()
            .map(|it| self.resolve(it, builder))
            .try_collect()?;
        let named = Vec::from_iter(written.iter().map(ValuesPath::identity));
        let mut paths = Vec::new();
        for (index, path) in written.into_iter().enumerate() {
            let field = format!("helm.valueFiles[{index}]");
            match path {
                ValuesPath::InSource(root, text) if has_wildcard(&text) => {
                    let pattern = Pattern::new(&field, &text, Syntax::Files)
                        .map_err(|it| self.source.failed(it))?;
                    let mut found = files::walk(&root, fixed_folder(&text), usize::MAX)?;
                    found.retain(|it| !it.is_folder && pattern.matches(&it.path));
                    if found.is_empty() && !helm.ignore_missing_value_files {
                        return Err(self
                            .source
                            .failed(format_args!("{field} matches no file; check the pattern")));
                    }
                    // The files of a folder come before those of its subfolders.
                    found.sort_by_key(|it| PathBuf::from(&it.path).parent().map(PathBuf::from));
                    let found = found
                        .into_iter()
                        .map(|it| ValuesPath::InSource(root.clone(), it.path));
                    paths.extend(found.filter(|it| !named.contains(&it.identity())));
                }
                ValuesPath::InPackage(text) if has_wildcard(&text) => {
                    return Err(self.source.failed(unsupported(&format!(
                        "a pattern inside a packaged chart, as in {field},"
                    ))));
                }
                path => paths.push(path),
            }
        }
        Ok(paths.into_iter().unique_by(ValuesPath::identity).collect())
    }

    /// `$REF/PATH` is in another source, and an absolute path starts at the top of this one.
    fn resolve(&self, written: &str, builder: &SetBuilder) -> Result<ValuesPath, Problems> {
        let expand = |text| {
            self.environment
                .expand(&self.spec, text)
                .map_err(|it| self.source.failed(it))
        };
        let from_top = |source, path: &str| {
            Ok(ValuesPath::InSource(
                builder.open(source)?,
                path.trim_start_matches('/').into(),
            ))
        };
        let (first, rest) = written.split_once('/').unwrap_or((written, ""));
        if let Some(name) = first.strip_prefix('$').filter(|it| !it.is_empty()) {
            match self
                .sources
                .iter()
                .find(|it| it.spec.r#ref == name)
                .map(|it| &it.place)
            {
                Some(Place::Files(source)) => return from_top(source, &expand(rest)?),
                _ if expand(first)?.is_empty() => {
                    return Err(self.source.failed(format_args!("a path of its values starts with {first}, and no source has that ref; add one")));
                }
                _ => {}
            }
        }
        let path = expand(written)?;
        match (&self.source.place, &self.place) {
            _ if scheme(&path).is_some() => Err(self.source.failed(unsupported(
                "a URL in helm.valueFiles or helm.fileParameters",
            ))),
            (Place::Files(source), _) if path.starts_with('/') => from_top(source, &path),
            (_, ChartPlace::Folder(folder)) => Ok(ValuesPath::InSource(folder.clone(), path)),
            _ => Ok(ValuesPath::InPackage(path)),
        }
    }
}

/// Applies the parameters as `--set` and then `--set-string` would. Returns only the values that they have set.
fn set_parameters(
    values: &mut Value,
    parameters: &[Parameter],
    expand: &dyn Fn(&str) -> Result<String, String>,
) -> Result<Value, String> {
    let by_name = BTreeMap::from_iter(
        parameters
            .iter()
            .map(|it| ((it.force_string, &it.name), &it.value)),
    );
    let mut typed = json!({});
    for ((is_text, name), value) in by_name {
        let value = expand(value)?;
        let set = match value.starts_with('{') && value.ends_with('}') {
            true => format!("{name}={value}"),
            false => format!(
                "{name}={}",
                value
                    .split(r"\,")
                    .map(|it| it.replace(',', r"\,"))
                    .join(r"\,")
            ),
        };
        for values in [&mut *values, &mut typed] {
            strvals::set(values, &set, is_text)
                .map_err(|it| format!("helm.parameters, at {name}: {it}"))?;
        }
    }
    Ok(typed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::argo::{fields, testing::yaml};

    #[test]
    fn parameters_are_set_as_helm_would() {
        for (parameters, expected) in [
            (
                "{name: a.b, value: '1'}, {name: c, value: 'true', forceString: true}",
                "{a: {b: 1}, c: 'true'}",
            ),
            (r"{name: a, value: 'x,y\,z'}", "{a: 'x,y,z'}"),
            ("{name: a, value: '{x,z}'}", "{a: [x, z]}"),
            (
                "{name: a, value: first}, {name: a, value: last}",
                "{a: last}",
            ),
            (
                "{name: a, value: '1', forceString: true}, {name: a, value: '2'}",
                "{a: '1'}",
            ),
        ] {
            let parameters: Vec<Parameter> =
                fields::read("p", &yaml(&format!("[{parameters}]"))).unwrap();
            let mut values = json!({});
            set_parameters(&mut values, &parameters, &|it| Ok(it.into())).unwrap();
            assert_eq!(values, yaml(expected));
        }
    }
}
