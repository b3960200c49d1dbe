//! A bundle whose chart is still to be rendered. It can be built from any render, or from stored objects.

use std::{collections::BTreeSet, sync::Arc, thread};

use serde_json::{Value, json};

use super::{
    RenderError, RenderOptions, Repeatability,
    differences::Differences,
    helm::{Chart, HelmRun},
    kustomize::Kustomization,
    recipe::Edit,
};
use crate::{
    bundle::{Bundle, File, Input, Problems},
    inventory::{Owner, RenderStamp},
    object::{Digest, Object, is_dns_label, json::entries, secret},
};

/// A renderer that runs Helm, and so may give different objects at each run.
pub enum Generator {
    Chart(Chart),
    /// One with `helmCharts`.
    Kustomization(Kustomization),
}

pub struct Rendering<'a> {
    /// All but the generator's output.
    pub input: Input,
    pub generator: Generator,
    pub options: &'a RenderOptions,
    pub name: Option<String>,
    pub namespace: String,
    pub values: Value,
    /// The settings that change the generator's objects.
    pub edits: Value,
    /// A recipe's edits. `post_render` runs only on a new render, and `later_edits` also on a release that Helm has
    /// stored.
    pub post_render: Option<Edit>,
    pub later_edits: Vec<Edit>,
}

impl Generator {
    pub fn name(&self) -> &str {
        match self {
            Self::Chart(chart) => chart.name(),
            Self::Kustomization(kustomization) => &kustomization.name,
        }
    }

    /// The error for a second generator, called `name`, in the same set.
    pub fn beside(&self, name: &str) -> Problems {
        let message = format!(
            "a set renders charts in one place, and {} has one too; give each a set of its own",
            self.name()
        );
        Problems::one(name, message)
    }
}

impl Rendering<'_> {
    /// `None` if the set lacks a valid name, which its caller reports.
    pub fn owner(&self) -> Option<Owner> {
        if let Some(member) = &self.options.member {
            return Some(member.owner.clone());
        }
        let name = self.name.as_deref().filter(|it| is_dns_label(it))?;
        is_dns_label(&self.namespace).then(|| Owner::new(name, &self.namespace))
    }

    /// Records store it, so a change of its form would render every chart again.
    pub fn input_digest(&self) -> String {
        self.input_digest_with(&self.edits)
    }

    /// The digests that the same input may have had under another set, with or without a `sync.yaml`.
    pub fn earlier_digests(&self) -> Vec<String> {
        let mut edits = vec![self.edits.clone()];
        if entries(&self.edits).all(|(_, it)| it.is_null()) {
            edits = vec![
                Value::Null,
                json!({"translations": null, "namespaces": null}),
            ];
        }
        edits.iter().map(|it| self.input_digest_with(it)).collect()
    }

    fn input_digest_with(&self, edits: &Value) -> String {
        let (content, values) = match &self.generator {
            Generator::Chart(chart) => (chart.digest(), self.values.clone()),
            // Here only translations read the values.
            Generator::Kustomization(it) => {
                let values = self.input.values_for_chart(&mut Default::default());
                (it.digest(), values.unwrap_or_default().into())
            }
        };
        let ignore_waves = self.input.ignore_waves;
        let all = json!([
            content.to_string(),
            values,
            self.name,
            self.namespace,
            edits,
            ignore_waves
        ]);
        Digest::of(&all).to_string()
    }

    pub fn chart(&self) -> Option<&Chart> {
        match &self.generator {
            Generator::Chart(chart) => Some(chart),
            Generator::Kustomization(_) => None,
        }
    }

    /// Whether this load is for `--diff`. Of the loads that ask a cluster, only that one notes unrepeatable fields.
    pub fn is_preview(&self) -> bool {
        self.options.repeatability == Repeatability::Noted
    }

    /// Fetches what only a render needs.
    pub fn prepare(&mut self) -> Result<(), Problems> {
        match &mut self.generator {
            Generator::Chart(chart) => chart.fetch(self.options),
            Generator::Kustomization(_) => Ok(()),
        }
    }

    pub fn run(&self, run: HelmRun) -> Result<Vec<File>, RenderError> {
        let files = match &self.generator {
            Generator::Chart(chart) => chart.template(run, self.options)?,
            Generator::Kustomization(it) => vec![it.build(self.options)?],
        };
        match &self.post_render {
            Some(edit) => Ok(edit.apply(files, self.options)?),
            None => Ok(files),
        }
    }

    /// Whether a load that only lists sets has to render this.
    pub fn is_needed_for_listing(&self) -> bool {
        self.chart().is_none_or(Chart::is_needed_for_listing)
    }

    pub fn render(&self, run: HelmRun) -> Result<Bundle, RenderError> {
        Ok(self.build(self.run(run)?)?)
    }

    /// As `helm template` renders it.
    pub fn offline(&mut self) -> Result<Bundle, RenderError> {
        self.prepare()?;
        let run = HelmRun::default();
        let reads_clock = self.chart().is_some_and(|it| it.facts().reads_clock);
        let (mut bundle, again) = thread::scope(|scope| {
            let is_checked = self.options.repeatability != Repeatability::Unchecked;
            let beside = (is_checked && !reads_clock).then(|| scope.spawn(|| self.render(run)));
            (self.render(run), beside.and_then(|it| it.join().ok()))
        });
        if let Ok(bundle) = &mut bundle {
            self.check_repeatability(bundle, || again.unwrap_or_else(|| self.render(run.later())))?;
            bundle.source.render.take_if(|_| !self.options.keeps_stamp);
        }
        bundle
    }

    /// Refuses or notes the fields in which a second render differs.
    pub fn check_repeatability(
        &self,
        bundle: &mut Bundle,
        again: impl FnOnce() -> Result<Bundle, RenderError>,
    ) -> Result<(), RenderError> {
        if self.options.repeatability == Repeatability::Unchecked {
            return Ok(());
        }
        let (name, mut problems) = (self.generator.name(), Problems::default());
        for (key, fields) in Differences::between(bundle, &again()?).lines() {
            bundle
                .notes
                .push(format!("{key}: new on every render: {fields}"));
            problems.push(
                format_args!("{name}: {key}"),
                format_args!("new on every render: {fields}"),
            );
        }
        if problems.is_empty() || self.options.repeatability == Repeatability::Noted {
            return Ok(());
        }
        problems.push(name, "this render cannot be repeated, so its hash would mean nothing; give those fields values");
        Err(problems.into())
    }

    pub fn build(&self, mut rendered: Vec<File>) -> Result<Bundle, Problems> {
        for edit in &self.later_edits {
            rendered = edit.apply(rendered, self.options)?;
        }
        let names = BTreeSet::from_iter(rendered.iter().map(|file| file.name.clone()));
        let mut input = self.input.clone();
        input.files.extend(rendered);
        self.finish(input, |object| {
            let origin = object.origin.as_ref();
            origin.is_some_and(|origin| names.contains(&origin.file))
        })
    }

    /// Builds the bundle with the generator's objects from an earlier render.
    pub fn build_with(&self, kept: Vec<Arc<Object>>) -> Result<Bundle, Problems> {
        let keys = BTreeSet::from_iter(kept.iter().map(|it| it.key.clone()));
        let input = Input {
            kept: Some(kept),
            ..self.input.clone()
        };
        self.finish(input, |object| keys.contains(&object.key))
    }

    fn finish(
        &self,
        input: Input,
        is_generated: impl Fn(&Object) -> bool,
    ) -> Result<Bundle, Problems> {
        let mut bundle = Bundle::build(input)?;
        bundle.has_generator = true;
        let others = bundle.objects.iter().enumerate();
        let others = others.filter(|(_, object)| !is_generated(object));
        bundle.source.render = Some(RenderStamp {
            input: self.input_digest(),
            others: others.map(|(index, _)| index).collect(),
            ..RenderStamp::default()
        });
        if let Some(chart) = self.chart() {
            bundle.source.has_version_range = chart.has_version_range();
            bundle.uses_lookup = chart.facts().uses_lookup;
            bundle
                .names_in_secrets
                .extend(names_in_secrets(&self.values, &bundle));
        }
        Ok(bundle)
    }
}

/// The top-level values of which some text is in a Secret.
fn names_in_secrets(values: &Value, bundle: &Bundle) -> Vec<String> {
    fn occurs(value: &Value, held: &str) -> bool {
        match value {
            Value::Object(map) => map.values().any(|it| occurs(it, held)),
            Value::Array(items) => items.iter().any(|it| occurs(it, held)),
            Value::String(text) => text.len() >= 4 && held.contains(text),
            Value::Number(number) => held.lines().any(|line| line == number.to_string()),
            _ => false,
        }
    }
    let mut held = String::new();
    for object in bundle
        .objects
        .iter()
        .filter(|it| it.key.kind_str() == "Secret")
    {
        for (_, encoded) in entries(&object.value()["data"]) {
            let bytes = encoded.as_str().and_then(secret::decode);
            held += &String::from_utf8_lossy(&bytes.unwrap_or_default());
            held.push('\n');
        }
    }
    let names = entries(values).filter(|(_, value)| occurs(value, &held));
    names.map(|(name, _)| name.to_string()).collect()
}
