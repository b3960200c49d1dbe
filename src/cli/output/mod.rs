//! What a command prints: results on standard output, warnings in the log.

pub(super) mod log;
pub(super) mod progress;
mod set_progress;
pub(super) mod terminal;

use std::io::{self, BufWriter, IsTerminal, Write};

use anstream::AutoStream;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    exit::{Fatal, failure},
    flags::{Format, OutputArgs},
};
use crate::{
    bundle::to_yaml,
    object::json::escape_for_yaml,
    report::{Comment, Comparison, PlatformReport, Report},
};

/// Output that is not a terminal is usually kept, as in a CI log. No mask recognises a value that
/// a program has transformed, so containers' logs go there only on request.
pub fn shows_logs(args: &OutputArgs) -> bool {
    args.logs || io::stdout().is_terminal()
}

/// A broken pipe is not an error: `head` closes its input early.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Fatal> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(failure(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints `json` or runs `text`, as `format` says.
pub fn print_as(
    format: Format,
    json: &impl Serialize,
    text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Fatal> {
    match format {
        Format::Json => print(|out| {
            let json = serde_json::to_string_pretty(json)?;
            writeln!(out, "{}", escape_for_yaml(json))
        }),
        Format::Text | Format::Markdown => print(text),
    }
}

pub fn print_objects(format: Format, objects: &[Value]) -> Result<(), Fatal> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    print_as(format, &list, |out| {
        write!(out, "{}", objects.iter().map(to_yaml).format("---\n"))
    })
}

pub fn print_report(format: Format, report: &Report) -> Result<(), Fatal> {
    print_coloured(format, report, |text| report.write_text(text))
}

pub fn print_platform_report(format: Format, report: &PlatformReport) -> Result<(), Fatal> {
    print_coloured(format, report, |text| report.write_text(text))
}

pub fn print_comparison(format: Format, report: &Comparison) -> Result<(), Fatal> {
    print_coloured(format, report, |text| report.write_text(text))
}

pub fn print_comment(comment: &Comment) -> Result<(), Fatal> {
    print(|out| out.write_all(comment.to_markdown().as_bytes()))
}

/// Like [`print_as`], but colours are dropped where standard output does not take them.
fn print_coloured<'a>(
    format: Format,
    report: impl Serialize + Into<Comment<'a>>,
    write: impl FnOnce(&mut AutoStream<Vec<u8>>) -> io::Result<()>,
) -> Result<(), Fatal> {
    if format == Format::Markdown {
        return print_comment(&report.into());
    }
    print_as(format, &report, |out| {
        let mut text = AutoStream::new(Vec::new(), AutoStream::choice(&io::stdout()));
        write(&mut text)?;
        out.write_all(&text.into_inner())
    })
}

pub fn log_warnings<'a>(warnings: impl IntoIterator<Item = &'a String>) {
    for warning in warnings {
        tracing::warn!("{warning}");
    }
}
