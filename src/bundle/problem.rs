//! What is wrong with the input. [`Findings::mask`] removes secret values before messages leave the load.

use std::fmt;

use derive_more::{Display, From};
use serde::{Deserialize, Serialize};

use super::limits::{self, ExpansionBudget, Limit};
use crate::object::{Key, Origin, path::PathError, secret::Redactor};

/// A mistake in the input and its remedy, without its file and line. Passing a limit also ends the load.
#[derive(Clone, Debug, Display, From, Serialize, Deserialize)]
pub enum Fault {
    #[from(String, &str)]
    Invalid(String),
    #[from]
    Limit(Limit),
}

impl From<PathError> for Fault {
    fn from(error: PathError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Fault {
    pub fn at(self, line: usize) -> LineFault {
        LineFault { line, fault: self }
    }
}

/// A fault on a line of some text.
#[derive(Clone, Debug)]
pub struct LineFault {
    pub line: usize,
    pub fault: Fault,
}

/// Everything that keeps a bundle from loading, displayed one problem on each line.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Problems(Vec<String>);

impl Problems {
    pub fn one(place: impl fmt::Display, message: impl fmt::Display) -> Self {
        let mut problems = Self::default();
        problems.push(place, message);
        problems
    }

    /// Reads the displayed form back: one problem on each line.
    pub fn of_text(text: &str) -> Self {
        Self(text.lines().map(Into::into).collect())
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn push(&mut self, place: impl fmt::Display, message: impl fmt::Display) {
        self.0.push(one_line(format!("{place}: {message}")));
    }

    /// The same problems, under the name of what led to them.
    pub fn inside(self, place: impl fmt::Display) -> Self {
        Self(
            self.0
                .iter()
                .map(|it| one_line(format!("{place}: {it}")))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lines(&self) -> &[String] {
        &self.0
    }
}

/// Names and keys come from the input, and must not break the line or drive the terminal.
fn one_line(text: String) -> String {
    let escape = |char: char| match char.is_control() {
        true => char.escape_default().to_string(),
        false => char.into(),
    };
    text.chars().map(escape).collect()
}

/// The problems and warnings of one load so far, and what is left of its budget for expansion.
#[derive(Debug, Default)]
pub struct Findings {
    pub problems: Problems,
    pub warnings: Vec<String>,
    pub budget: ExpansionBudget,
    /// Knows the Secret values and decrypted ones that have been read.
    pub redactor: Redactor,
    stopped: bool,
}

impl Findings {
    pub fn problem(&mut self, place: impl fmt::Display, fault: impl Into<Fault>) {
        if self.stopped {
            return;
        }
        let fault = fault.into();
        self.stopped = matches!(fault, Fault::Limit(_));
        self.problems.push(&place, fault);
        if self.problems.lines().len() >= limits::MESSAGES {
            self.problems.push(
                place,
                format_args!("stopped at the limit of {} problems", limits::MESSAGES),
            );
            self.stopped = true;
        }
    }

    pub fn in_file(&mut self, file: &str, LineFault { line, fault }: LineFault) {
        self.problem(format_args!("{file}:{line}"), fault);
    }

    pub fn in_object(&mut self, origin: &Origin, key: &Key, fault: impl Into<Fault>) {
        self.problem(format_args!("{origin}: {key}"), fault);
    }

    pub fn warn(&mut self, warning: impl fmt::Display) {
        match self.warnings.len() {
            ..limits::MESSAGES => self.warnings.push(one_line(warning.to_string())),
            limits::MESSAGES => self.warnings.push("further warnings are not shown".into()),
            _ => {}
        }
    }

    /// Masks all that follows each message's place: its file, line and key.
    pub fn mask(&mut self) {
        let lines = Vec::from_iter(self.problems.0.iter_mut().chain(&mut self.warnings));
        let place_length = |line: &str| -> usize {
            let is_place = |it: &&str| it.strip_suffix(": ").is_some_and(|it| !it.contains(' '));
            line.split_inclusive(": ")
                .take_while(is_place)
                .map(str::len)
                .sum()
        };
        let messages = Vec::from_iter(lines.iter().map(|it| &it[place_length(it.as_str())..]));
        let masked = self.redactor.scrub_all(&messages);
        for (line, message) in lines.into_iter().zip(masked) {
            line.replace_range(place_length(line.as_str()).., &message);
        }
    }

    /// `value`, unless a problem was found.
    pub fn into_result<T>(self, value: T) -> Result<T, Problems> {
        match self.problems.is_empty() {
            true => Ok(value),
            false => Err(self.problems),
        }
    }

    /// Whether a limit was passed, so that reading on would only waste time.
    pub fn stopped(&self) -> bool {
        self.stopped
    }
}
