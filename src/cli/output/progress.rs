//! Progress of a one-off run: one line that updates on a terminal, a line for each phase in a pipe.

use std::{collections::BTreeSet, io::Write};

use parking_lot::Mutex;

use super::log::{CLEAR_LINE, is_interactive};
use crate::{
    cli::flags::{Format, OutputArgs},
    plan::Phase,
    reconcile::Notice,
    set::Progress,
};

/// Wrapping is turned off for the bar, because [`CLEAR_LINE`] erases only one row.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const BAR: usize = 24;

pub struct ProgressLine {
    draws: bool,
    state: Mutex<ProgressState>,
}

#[derive(Default)]
struct ProgressState {
    /// The phases that have been shown. A retry repeats them, and they are not shown again.
    begun: BTreeSet<Phase>,
    current: Option<(Phase, usize)>,
    tried: usize,
    waves: BTreeSet<i32>,
    /// The last line about a wait.
    shown: Option<String>,
}

impl ProgressLine {
    pub fn new(args: &OutputArgs) -> Self {
        let draws = is_interactive()
            && args.log_format == Format::Text
            && args.log_level >= tracing::Level::INFO;
        Self {
            draws,
            state: Mutex::default(),
        }
    }

    fn draw(&self, line: &str) {
        if self.draws {
            let _ = std::io::stderr()
                .write_all(format!("{CLEAR_LINE}{WRAP_OFF}{line}{WRAP_ON}").as_bytes());
        }
    }
}

impl Progress for ProgressLine {
    fn note(&self, notice: Notice) {
        let state = &mut *self.state.lock();
        let mut show = |line: String| {
            if self.draws {
                self.draw(&line);
            } else if state.shown.as_ref() != Some(&line) {
                tracing::info!("{line}");
            }
            state.shown = Some(line);
        };
        match notice {
            Notice::Phase { phase, objects } => {
                state.current = state.begun.insert(phase).then_some((phase, objects));
                state.tried = 0;
                if state.current.is_some() && !self.draws {
                    tracing::info!(
                        "phase {}, {}: {objects} to check",
                        phase.number(),
                        phase.title()
                    );
                }
            }
            Notice::Wave(wave) => {
                if state.waves.insert(wave) {
                    state.begun.clear();
                    tracing::info!("wave {wave}");
                }
                return;
            }
            Notice::Hook { event, key } => return show(format!("{event} hook {key}")),
            Notice::Stalled(stall) if stall.halt.is_none() => {
                state.current = None;
                return show(stall.to_string());
            }
            Notice::Deleting { first, objects } => {
                return show(format!("waiting for the finalizers of {objects}: {first}"));
            }
            Notice::WaitingForWebhook(kind) => {
                return show(format!("waiting for the webhook of {kind} to answer"));
            }
            Notice::Tried => state.tried += 1,
            Notice::Waiting(kind) => tracing::info!("waiting for the cluster to serve {kind}"),
            Notice::NotReady([first, rest @ ..]) => {
                let line = format!("waiting for {}: {first}", rest.len() + 1);
                return if self.draws {
                    self.draw(&line)
                } else {
                    tracing::info!("{line}")
                };
            }
            _ => return,
        }
        if let Some((phase, objects)) = state.current.filter(|(_, objects)| {
            state.tried.is_multiple_of(objects / 200 + 1) || state.tried == *objects
        }) {
            let done = (state.tried * BAR / objects.max(1)).min(BAR);
            self.draw(&format!(
                "[{:<BAR$}] phase {}, {}: {}/{objects}",
                "=".repeat(done),
                phase.number(),
                phase.title(),
                state.tried
            ));
        }
    }

    fn finish(&self) {
        self.draw("");
    }
}
