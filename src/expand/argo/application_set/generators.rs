//! The list and matrix generators, and the way from any generator to its parameters.

use serde_json::{Value, json};

use super::{
    git,
    parameters::Parameters,
    spec::{Generator, GitGenerator, ListGenerator, MatrixGenerator, Template},
    template::Templates,
};
use crate::{
    bundle::{File, Problems, read_documents},
    object::json::{entries, merge_values},
    source::Root,
};

/// Bounds a matrix, since each Application that it gives becomes a set.
const MOST_APPLICATIONS: usize = 5000;

/// The one kind of generator that an entry of `generators` holds.
pub enum Choice<'a> {
    List(&'a ListGenerator),
    Git(&'a GitGenerator),
    Matrix(&'a Generator, &'a Generator),
}

impl Generator {
    pub fn choice(&self) -> Result<Choice<'_>, &'static str> {
        match (&self.list, &self.git, &self.matrix) {
            (Some(list), None, None) => Ok(Choice::List(list)),
            (None, Some(git), None) if git.directories.is_empty() && git.files.is_empty() => {
                Err("a Git generator has no directories and no files; add one")
            }
            (None, Some(git), None) => Ok(Choice::Git(git)),
            (None, None, Some(MatrixGenerator { generators, .. })) => match &generators[..] {
                [first, second] => Ok(Choice::Matrix(first, second)),
                _ => Err("a matrix needs exactly two generators; correct it"),
            },
            _ => Err("an entry needs exactly one of list, git and matrix; correct it"),
        }
    }

    pub fn template(&self) -> Option<&Template> {
        let (list, git) = (
            self.list.as_ref().map(|it| &it.template),
            self.git.as_ref().map(|it| &it.template),
        );
        list.or(git).or(self.matrix.as_ref().map(|it| &it.template))
    }
}

pub struct Generation<'a> {
    /// Of the generator, for messages.
    pub field: &'a str,
    pub templates: Templates,
    pub open: &'a dyn Fn(&GitGenerator) -> Result<Root, Problems>,
}

impl Generation<'_> {
    fn failed(&self, message: impl std::fmt::Display) -> Problems {
        Problems::one(self.field, message)
    }

    /// `outer` is from the first generator of a matrix, if this is the second.
    pub fn generate(
        &self,
        generator: &Generator,
        outer: &Parameters,
    ) -> Result<Vec<Parameters>, Problems> {
        let mut generated = match generator.choice().map_err(|it| self.failed(it))? {
            Choice::List(list) => {
                from_list(list, self.templates.are_go).map_err(|it| self.failed(it))?
            }
            Choice::Git(git) => self.with_values(
                git,
                git::generate(git, &(self.open)(git)?, self.templates.are_go)?,
                outer,
            )?,
            Choice::Matrix(first, second) => self.multiply(first, second)?,
        };
        generated.retain(|it| generator.selector.matches(it));
        Ok(generated)
    }

    fn with_values(
        &self,
        git: &GitGenerator,
        mut generated: Vec<Parameters>,
        outer: &Parameters,
    ) -> Result<Vec<Parameters>, Problems> {
        if git.values.is_empty() {
            return Ok(generated);
        }
        let known = generated
            .iter()
            .map(|own| outer.clone().into_iter().chain(own.clone()).collect());
        let rendered = self
            .templates
            .render(&json!(git.values), &Vec::from_iter(known));
        for (own, values) in generated
            .iter_mut()
            .zip(rendered.map_err(|it| self.failed(it))?)
        {
            match self.templates.are_go {
                true => own.extend([("values".into(), values)]),
                false => own.extend(
                    entries(&values).map(|(key, it)| (format!("values.{key}"), it.clone())),
                ),
            }
        }
        Ok(generated)
    }

    /// The second generator is a template for the parameters of the first.
    fn multiply(&self, first: &Generator, second: &Generator) -> Result<Vec<Parameters>, Problems> {
        let outer = self.generate(first, &Parameters::new())?;
        let mut second = second.clone();
        // A Git generator's `values` may use its own parameters, so they are rendered after it has run.
        let values = second.git.as_mut().map(|it| std::mem::take(&mut it.values));
        let copies = self
            .templates
            .render(&json!(second), &outer)
            .map_err(|it| self.failed(it))?;
        let mut generated = Vec::new();
        for (outer, copy) in outer.iter().zip(copies) {
            let copy = serde_json::from_value::<Generator>(copy);
            let mut copy = copy.map_err(|_| {
                self.failed(
                    "a matrix's second generator is not valid once it is rendered; correct it",
                )
            })?;
            if let Some(git) = &mut copy.git {
                git.values = values.clone().unwrap_or_default();
            }
            for inner in self.generate(&copy, outer)? {
                generated.push(
                    combine(outer, inner, self.templates.are_go).map_err(|it| self.failed(it))?,
                );
            }
            if generated.len() > MOST_APPLICATIONS {
                return Err(self.failed(format_args!("a matrix gives more than the limit of {MOST_APPLICATIONS} Applications; narrow it")));
            }
        }
        Ok(generated)
    }
}

pub fn from_list(list: &ListGenerator, is_go: bool) -> Result<Vec<Parameters>, String> {
    let mut generated = list.elements.clone();
    for element in generated.iter_mut().filter(|_| !is_go) {
        if let Some(Value::Object(values)) = element.remove("values") {
            element.extend(
                values
                    .into_iter()
                    .map(|(key, it)| (format!("values.{key}"), it)),
            );
        }
        if let Some((key, _)) = element.iter().find(|(_, it)| !it.is_string()) {
            return Err(format!(
                "{key} in the elements of a list is not text; quote it, or set goTemplate"
            ));
        }
    }
    let documents = read_documents(&File::new(
        "elementsYaml",
        list.elements_yaml.clone().into(),
    ))
    .ok();
    let more = documents.and_then(|it| {
        serde_json::from_value::<Option<Vec<Parameters>>>(it.into_iter().next().unwrap_or_default())
            .ok()
    });
    generated.extend(
        more.ok_or("elementsYaml is not a list of maps; correct it")?
            .unwrap_or_default(),
    );
    Ok(generated)
}

/// With Go templates the first generator wins. Without them the two have to agree.
fn combine(outer: &Parameters, mut inner: Parameters, is_go: bool) -> Result<Parameters, String> {
    for (key, value) in outer {
        if !is_go && inner.get(key).is_some_and(|it| it != value) {
            return Err(format!(
                "both generators of a matrix give {key}, with different values; rename one, or set pathParamPrefix"
            ));
        }
        merge_values(inner.entry(key).or_insert(Value::Null), value.clone());
    }
    Ok(inner)
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use itertools::Itertools;

    use super::*;
    use crate::expand::argo::{fields, testing::yaml};

    /// The text, rendered for each set of parameters.
    fn generated(are_go: bool, generator: &str, text: &str) -> Result<String, String> {
        let root = Root::empty("repository").unwrap();
        for (path, content) in [
            ("apps/A_b/deep/c.yaml", "[{n: 1000000}, {n: 2}]"),
            (
                "apps/web/c.yaml",
                "{n: x, more: {list: [p, q]}, inner: '[{e: i}, {e: j}]'}",
            ),
            ("apps/.hidden/c.txt", ""),
        ] {
            fs::create_dir_all(root.start.join(path).parent().unwrap()).unwrap();
            fs::write(root.start.join(path), content.replace("{n:", "{'n':")).unwrap();
        }
        let templates = Templates {
            are_go,
            missing_key_fails: false,
            timeout: Duration::ZERO,
        };
        let generation = Generation {
            field: "g",
            templates,
            open: &|_| Ok(root.clone()),
        };
        let generated =
            generation.generate(&fields::read("g", &yaml(generator))?, &Parameters::new());
        let texts = templates.render(&json!(text), &generated.map_err(|it| it.to_string())?)?;
        Ok(texts.iter().filter_map(Value::as_str).join(" "))
    }

    #[test]
    fn each_generator_gives_the_parameters_of_argo_cd() {
        let (folders, web) = (
            "{git: {directories: [{path: apps/*}]}}",
            "{git: {files: [{path: apps/web/c.yaml}]}}",
        );
        let matrix =
            |first: &str, second: &str| format!("{{matrix: {{generators: [{first}, {second}]}}}}");
        let two = "{list: {elements: [{a: web, values: {v: '1'}}, {a: A_b, values: {v: '2'}}]}}";
        for (are_go, generator, text, expected) in [
            (false, two, "{{a}}{{values.v}}", "web1 A_b2"),
            (
                false,
                "{list: {elements: [{a: b}], elementsYaml: '- a: c'}}",
                "{{a}}",
                "b c",
            ),
            (
                false,
                folders,
                "{{path}}:{{path[0]}}:{{path.basenameNormalized}}",
                "apps/A_b:apps:a-b apps/web:apps:web",
            ),
            (
                true,
                "{git: {directories: [{path: apps/w*, exclude: true}, {path: '*/*'}]}}",
                "{{.path.path}}",
                "apps/A_b",
            ),
            (
                true,
                "{git: {directories: [{path: gone/*}]}}",
                "{{.path.path}}",
                "",
            ),
            (
                false,
                "{git: {files: [{path: 'apps/*/c.yaml'}]}}",
                "{{n}}:{{path.basename}}",
                "1e+06:deep 2:deep x:web",
            ),
            (
                false,
                "{git: {files: [{path: '**/c.yaml'}, {path: '*/deep/*', exclude: true}]}}",
                "{{more.list.1}}{{path.filename}}",
                "qc.yaml",
            ),
            (
                true,
                "{git: {directories: [{path: apps/web}], pathParamPrefix: p, values: {v: '{{.p.path.basename}}!'}}}",
                "{{.values.v}}",
                "web!",
            ),
            (
                false,
                "{git: {directories: [{path: apps/*}]}, selector: {matchLabels: {path: apps/web}}}",
                "{{path}}",
                "apps/web",
            ),
            (
                true,
                "{list: {elements: [{a: {b: c}}, {a: {b: d}}]}, selector: {matchExpressions: [{key: a.b, operator: NotIn, values: [c]}]}}",
                "{{.a.b}}",
                "d",
            ),
            (
                false,
                &matrix(two, folders),
                "{{values.v}}{{path.basename}}",
                "1A_b 1web 2A_b 2web",
            ),
            (
                true,
                &matrix(
                    two,
                    "{git: {directories: [{path: 'apps/{{.a}}'}], values: {w: '{{.a}}={{.path.path}}'}}}",
                ),
                "{{.values.v}}{{.values.w}}",
                "1web=apps/web 2A_b=apps/A_b",
            ),
            (
                true,
                &matrix(web, "{list: {elementsYaml: '{{.inner}}'}}"),
                "{{.n}}{{.e}}",
                "xi xj",
            ),
            (
                true,
                &matrix("{list: {elements: [{a: first}]}}", two),
                "{{.a}}",
                "first first",
            ),
        ] {
            assert_eq!(
                generated(are_go, generator, text).as_deref(),
                Ok(expected),
                "{generator}"
            );
        }
    }

    #[test]
    fn a_generator_that_argo_cd_would_refuse_is_refused() {
        for (generator, expected) in [
            ("{clusters: {}}", "g.clusters is not supported"),
            (
                "{matrix: {generators: [{list: {}}, {merge: {}}]}}",
                "g.matrix.generators[1].merge is not supported",
            ),
            ("{matrix: {generators: [{list: {}}]}}", "exactly two"),
            (
                "{matrix: {generators: [{list: {elements: [{a: b}]}}, {list: {elements: [{a: c}]}}]}}",
                "both generators of a matrix give a",
            ),
            ("{}", "exactly one of"),
            (
                "{list: {elements: [{a: 1}]}}",
                "a in the elements of a list is not text",
            ),
            (
                "{list: {elementsYaml: 'a: b'}}",
                "elementsYaml is not a list",
            ),
            ("{git: {}}", "no directories and no files"),
        ] {
            let error = generated(false, generator, "").unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
