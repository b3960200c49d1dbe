//! Progress of a one-off run: one line that updates on a terminal, a line for each phase in a pipe.

use std::{collections::BTreeSet, io::Write};

use parking_lot::Mutex;

use super::{
    log::{CLEAR_LINE, is_interactive},
    set_progress::{SetProgress, state_line},
};
use crate::{
    cli::flags::{LogFormat, OutputArgs},
    plan::Phase,
    reconcile::Notice,
    report::SetRow,
    set::Progress,
};

/// Wrapping is turned off for the bar, because [`CLEAR_LINE`] erases only one row.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const BAR: usize = 24;

pub struct ProgressLine {
    draws: bool,
    state: Mutex<ProgressState>,
    sets: Mutex<SetProgress>,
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
            && args.log_format == LogFormat::Text
            && args.log_level >= tracing::Level::INFO;
        Self {
            draws,
            state: Mutex::default(),
            sets: Mutex::default(),
        }
    }

    fn draw(&self, line: &str) {
        if self.draws {
            let _ = std::io::stderr()
                .write_all(format!("{CLEAR_LINE}{WRAP_OFF}{line}{WRAP_ON}").as_bytes());
        }
    }

    fn draw_sets(&self, sets: &SetProgress) {
        let (ended, all) = sets.counts();
        self.draw(&format!("{} {}", bar(ended, all), sets.line()));
    }
}

fn bar(done: usize, all: usize) -> String {
    format!("[{:<BAR$}]", "=".repeat((done * BAR / all.max(1)).min(BAR)))
}

/// What a pass does or waits for, if the notice says so.
fn activity(notice: &Notice) -> Option<String> {
    Some(match notice {
        Notice::Phase { phase, .. } => format!("phase {}, {}", phase.number(), phase.title()),
        Notice::Wave(wave) => format!("wave {wave}"),
        Notice::Hook { event, key } => format!("{event} hook {key}"),
        Notice::Stalled(stall) if stall.halt.is_none() => stall.to_string(),
        Notice::Deleting { first, objects } => {
            format!("waiting for the finalizers of {objects}: {first}")
        }
        Notice::WaitingForWebhook(kind) => format!("waiting for the webhook of {kind} to answer"),
        Notice::Waiting(kind) => format!("waiting for the cluster to serve {kind}"),
        Notice::NotReady([first, rest @ ..]) => format!("waiting for {}: {first}", rest.len() + 1),
        _ => return None,
    })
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
        match (&notice, activity(&notice)) {
            (&Notice::Phase { phase, objects }, Some(line)) => {
                state.current = state.begun.insert(phase).then_some((phase, objects));
                state.tried = 0;
                if state.current.is_some() && !self.draws {
                    tracing::info!("{line}: {objects} to check");
                }
            }
            (&Notice::Wave(wave), Some(line)) => {
                if state.waves.insert(wave) {
                    state.begun.clear();
                    tracing::info!("{line}");
                }
                return;
            }
            (Notice::Stalled(_), Some(line)) => {
                state.current = None;
                return show(line);
            }
            (Notice::Tried, _) => state.tried += 1,
            (Notice::Waiting(_), Some(line)) => tracing::info!("{line}"),
            (Notice::NotReady(_), Some(line)) if !self.draws => return tracing::info!("{line}"),
            (_, Some(line)) => return show(line),
            (_, None) => return,
        }
        if let Some((phase, objects)) = state.current.filter(|(_, objects)| {
            state.tried.is_multiple_of(objects / 200 + 1) || state.tried == *objects
        }) {
            self.draw(&format!(
                "{} phase {}, {}: {}/{objects}",
                bar(state.tried, objects),
                phase.number(),
                phase.title(),
                state.tried
            ));
        }
    }

    fn note_sets(&self, rows: &[SetRow]) {
        let mut sets = self.sets.lock();
        let changed = sets.update(rows);
        if self.draws {
            return self.draw_sets(&sets);
        }
        for row in changed {
            let span = tracing::error_span!(parent: None, "set", set = %row.name);
            span.in_scope(|| tracing::info!("{}", state_line(row)));
        }
    }

    fn note_of_set(&self, set: &str, notice: Notice) {
        if let Some(line) = self.draws.then(|| activity(&notice)).flatten() {
            let mut sets = self.sets.lock();
            sets.note(set, line);
            self.draw_sets(&sets);
        }
    }

    fn finish(&self) {
        self.draw("");
    }
}
