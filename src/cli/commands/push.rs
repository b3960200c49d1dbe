//! `sync push`.

use std::{collections::BTreeMap, path::Path, time::Duration};

use clap::Args;
use serde_json::json;

use crate::{
    bundle::{File, Problems},
    cli::{
        exit::{Fatal, bad_input, failure},
        flags::{Format, parse::duration, source::SourceArgs},
        output::print_as,
    },
    render::plain_secrets,
    set::InputError,
    source::{
        archive, is_manifest,
        oci::{Reference, Repository},
    },
};

#[derive(Args)]
#[command(mut_arg("filename", |arg| arg.required(true)))]
pub struct PushArgs {
    /// Where to push, with a tag
    #[arg(value_name = "oci://HOST/REPOSITORY:TAG")]
    reference: String,
    /// What the bundle was made from, such as a commit; status and history show it
    #[arg(long, value_name = "TEXT")]
    revision: Option<String>,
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
        let spec = self.source.spec(self.timeout).map_err(bad_input)?;
        let (bundle, files) = spec.load_with_files().await.map_err(bad_input)?;
        spec.check(&bundle).map_err(|error| match error {
            InputError::Empty => bad_input("the bundle is empty; check -f"),
            other => bad_input(other),
        })?;
        if let Some(pipe) = &bundle.empty_pipe {
            return Err(bad_input(format!(
                "{pipe} is an empty pipe; check the command that feeds it"
            )));
        }
        bundle.log_warnings();
        if self.source.values.len() + self.source.set.len() > 0 {
            tracing::warn!(
                "--values and --set are for the check and the hash, and are not pushed; give the pod its own"
            );
        }
        if !self.allow_plain_secrets {
            refuse_each(plain_secrets(&bundle, &files)).map_err(bad_input)?;
        }
        let content = archive::pack(&by_path(&files)?).map_err(bad_input)?;
        let repository = Repository::new(reference, self.source.registry_options(self.timeout));
        let pushed = repository
            .push(&tag, content, self.revision.as_deref())
            .await;
        let pushed = pushed.map_err(|error| failure(format!("{}: {error}", self.reference)))?;
        let json = json!({
            "reference": pushed.to_string(),
            "digest": pushed.digest,
            "hash": bundle.hash.to_string(),
        });
        print_as(format, &json, |out| writeln!(out, "{pushed}"))
    }
}

/// A file that was named by itself, or piped in, gets a name under which a folder would load it.
fn by_path(files: &[File]) -> Result<BTreeMap<String, &[u8]>, Fatal> {
    let mut by_path = BTreeMap::new();
    for file in files {
        let name = file
            .base_name()
            .trim_start_matches(['.', '<'])
            .trim_end_matches('>');
        let extension = if is_manifest(Path::new(name)) {
            ""
        } else {
            ".yaml"
        };
        let path = format!("{}{name}{extension}", file.folder);
        if by_path.insert(path.clone(), &*file.bytes).is_some() {
            return Err(bad_input(format!(
                "{}: another file would be {path} in the artifact too; rename one, or push the folder above both",
                file.name
            )));
        }
    }
    Ok(by_path)
}

fn refuse_each(plain_secrets: Vec<String>) -> Result<(), Problems> {
    let mut problems = Problems::default();
    for secret in plain_secrets {
        problems.push(
            format_args!("{secret} is not encrypted"),
            "whoever can pull the artifact could read it, so nothing was pushed; encrypt it with sops, or give --allow-plain-secrets",
        );
    }
    problems.is_empty().then_some(()).ok_or(problems)
}
