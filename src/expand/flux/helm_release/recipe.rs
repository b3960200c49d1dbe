//! Renders a HelmRelease's chart as Flux does.

use crate::{
    expand::flux::{helm_chart::Chart, helm_output::Output, helm_values::Values},
    object::Digest,
    render::{
        ChartOptions, RenderError,
        recipe::{ChartRequest, Recipe, SetBuilder, SourceRef},
    },
};

#[derive(Debug)]
pub struct Release {
    pub chart: Chart,
    pub name: String,
    pub namespace: String,
    pub storage_namespace: String,
    pub values: Values,
    pub skips_schema: bool,
    pub output: Output,
    pub warnings: Vec<String>,
}

impl Recipe for Release {
    fn digest(&self) -> Digest {
        Digest::of_bytes(format!("{self:?}"))
    }

    fn sources(&self) -> Vec<SourceRef> {
        self.chart.sources()
    }

    fn build(&self, builder: &mut SetBuilder) -> Result<(), RenderError> {
        self.warnings.iter().for_each(|it| builder.warn(it.clone()));
        self.values.add_secret_values_to(&mut builder.secrets);
        builder.edit(self.output.edit());
        let (place, options) = self.chart.open(builder)?;
        builder.add_chart(ChartRequest {
            place,
            release: self.name.clone(),
            namespace: self.namespace.clone(),
            values: self.values.merged.clone(),
            typed: self.values.typed.clone(),
            options: ChartOptions {
                skips_schema: self.skips_schema,
                storage_namespace: Some(self.storage_namespace.clone())
                    .filter(|it| *it != self.namespace),
                ..options
            },
            post_render: self.output.post_render(),
        })
    }
}
