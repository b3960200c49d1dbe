//! The modes that need no cluster.

use clap::CommandFactory;
use serde_json::json;

use super::{
    Exit, Fatal,
    args::{Cli, Format},
    bad_input,
    output::{print, print_json, print_objects},
};
use crate::{
    object::{Object, secret},
    plan::rbac::Grants,
};

pub fn run(cli: &Cli) -> Result<Exit, Fatal> {
    if let Some(shell) = cli.mode.completions {
        let called = std::env::args_os().next().and_then(|path| {
            Some(
                std::path::Path::new(&path)
                    .file_stem()?
                    .to_str()?
                    .to_owned(),
            )
        });
        let mut script = Vec::new();
        clap_complete::generate(
            shell,
            &mut Cli::command(),
            called.as_deref().unwrap_or("sync"),
            &mut script,
        );
        return print(|out| out.write_all(&script)).map(|()| Exit::Done);
    }
    let bundle = cli.bundle.load(&cli.bundle.source()).map_err(bad_input)?;
    bundle
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    if bundle.objects.is_empty() {
        tracing::warn!("the bundle is empty");
    }
    let (format, show_secrets) = (cli.output.output, cli.output.show_secrets);
    match format {
        _ if cli.mode.print_rbac => {
            let owner = cli.bundle.owner(&bundle).map_err(bad_input)?;
            let grants = Grants::for_bundle(&bundle.objects, &owner);
            grants
                .warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            print_objects(
                format,
                &grants.to_objects(
                    &owner.role_name(),
                    &owner.namespace,
                    &cli.serve.service_account,
                ),
            )
        }
        Format::Text if cli.mode.hash => print(|out| writeln!(out, "{}", bundle.hash)),
        Format::Json if cli.mode.hash => {
            print_json(&json!({"hash": bundle.hash.to_string(), "objects": bundle.objects.len()}))
        }
        Format::Text => print(|mut out| bundle.print(&mut out, show_secrets)),
        Format::Json => {
            let mut objects: Vec<_> = bundle
                .objects
                .iter()
                .map(|object| Object::value(object))
                .collect();
            objects
                .iter_mut()
                .filter(|_| !show_secrets)
                .for_each(secret::redact);
            print_objects(format, &objects)
        }
    }?;
    Ok(Exit::Done)
}
