//! The log, on standard error.

use std::{fmt, io::IsTerminal};

use anstyle::AnsiColor;
use tracing::{
    Event, Level, Subscriber,
    field::Field,
    span::{Attributes, Id},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
};

use crate::cli::flags::{LogFormat, OutputArgs};

pub const CLEAR_LINE: &str = "\r\x1b[K";

/// Text lines get a timestamp and a level only in a long-running process.
pub fn start(args: &OutputArgs, long_running: bool) {
    let colour = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .log_internal_errors(false);
    let layer = match args.log_format {
        LogFormat::Json => layer
            .with_ansi(false)
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
        LogFormat::Text if long_running => layer.boxed(),
        LogFormat::Text => layer
            .event_format(Plain {
                clear: is_interactive(),
            })
            .and_then(SetNames)
            .boxed(),
    };
    // Our dependencies' lines are left out: nothing scrubs them of Secret values.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), args.log_level);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer).with(ours),
    );
}

pub fn is_interactive() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Notes on a span which set of a platform its lines are about.
struct SetNames;

struct SetName(String);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SetNames {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        attributes.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if let Some(span) = context.span(id).filter(|_| field.name() == "set") {
                span.extensions_mut().replace(SetName(format!("{value:?}")));
            }
        });
    }
}

struct Plain {
    /// Whether to erase the progress bar before each line.
    clear: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if self.clear {
            writer.write_str(CLEAR_LINE)?;
        }
        for span in context.event_scope().into_iter().flatten() {
            if let Some(SetName(name)) = span.extensions().get() {
                write!(writer, "{name}: ")?;
                break;
            }
        }
        let label = match *event.metadata().level() {
            Level::ERROR => Some(("error", AnsiColor::Red)),
            Level::WARN => Some(("warning", AnsiColor::Yellow)),
            _ => None,
        };
        if let Some((label, colour)) = label {
            let style = if writer.has_ansi_escapes() {
                colour.on_default().bold()
            } else {
                anstyle::Style::new()
            };
            write!(writer, "{style}{label}:{style:#} ")?;
        }
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
