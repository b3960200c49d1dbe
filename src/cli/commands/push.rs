//! `sync push`.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use crate::{
    cli::{
        exit::{Fatal, bad_input, failure},
        flags::{
            Format,
            parse::{duration, name},
            source::SourceArgs,
        },
        output::print_as,
    },
    platform,
    set::{BundleSpec, Prepared, PushOptions},
    source::{
        Sources,
        oci::{Reference, Repository},
    },
};

#[derive(Args)]
#[command(mut_arg("filename", |arg| arg.required(true)))]
pub struct PushArgs {
    /// Where to push, with a tag
    #[arg(value_name = "oci://HOST/REPOSITORY:TAG")]
    reference: String,
    /// What the bundle was made from; status and history show it [default: the commit of a Git source]
    #[arg(long, value_name = "TEXT")]
    revision: Option<String>,
    /// Push the output in place of the source, for the image that has no programs
    #[arg(long)]
    render: bool,
    /// The set's name, which a chart sees; only --render pushes it [default: from sync.yaml]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// The set's Namespace, which a chart sees; only --render pushes it [default: from sync.yaml]
    #[arg(short, long, value_name = "NS", value_parser = name)]
    namespace: Option<String>,
    /// Push Secrets that are not encrypted, which whoever can pull the artifact can read
    #[arg(long)]
    allow_plain_secrets: bool,
    /// The bound on the push
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten, next_help_heading = "Bundle")]
    source: SourceArgs,
}

impl PushArgs {
    pub async fn run(&self, format: Format) -> Result<(), Fatal> {
        let reference: Reference = self.reference.parse().map_err(bad_input)?;
        let (Some(tag), None) = (reference.tag.clone(), reference.digest) else {
            return Err(bad_input(
                "a digest follows from the content; push to oci://HOST/REPOSITORY:TAG",
            ));
        };
        let spec = BundleSpec {
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            ..self.source.spec(self.timeout).map_err(bad_input)?
        };
        let options = PushOptions {
            renders: self.render,
            allows_plain_secrets: self.allow_plain_secrets,
        };
        let prepared = platform::prepare_push(&spec, options).await;
        let prepared = prepared.map_err(bad_input)?;
        if !self.render && self.source.values.len() + self.source.set.len() > 0 {
            tracing::warn!(
                "--values and --set are for the check and the hash, and are not pushed; give the pod its own"
            );
        }
        let target = Repository::new(reference, self.source.registry_options(self.timeout));
        let pushed = Box::pin(self.send(&target, &tag, &spec.sources, &prepared)).await?;
        let json = json!({
            "reference": pushed.to_string(),
            "digest": pushed.digest,
            "hash": prepared.hash.map(|it| it.to_string()),
        });
        print_as(format, &json, |out| writeln!(out, "{pushed}"))
    }

    async fn send(
        &self,
        target: &Repository,
        tag: &str,
        sources: &Sources,
        prepared: &Prepared,
    ) -> Result<Reference, Fatal> {
        let revision = self.revision.clone().or_else(|| sources.revision());
        let pushed = match (&prepared.archive, sources.whole_artifact()) {
            (Some(archive), _) => {
                let (revision, start) = (revision.as_deref(), prepared.start.as_deref());
                target.push(tag, archive.clone(), revision, start).await
            }
            (None, Some((origin, artifact))) if revision == artifact.revision => {
                let replica = origin.read_replica(&artifact).await;
                let failed = |error| bad_input(format!("oci://{}: {error}", origin.reference));
                target.write_replica(tag, &replica.map_err(failed)?).await
            }
            (None, _) => {
                return Err(bad_input(
                    "a copy keeps its digest, and so its revision; leave out --revision",
                ));
            }
        };
        pushed.map_err(|error| failure(format!("{}: {error}", self.reference)))
    }
}
