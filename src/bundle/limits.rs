//! Bounds on input. They lie far above real use, and passing one ends the load at once.

use serde::{Deserialize, Serialize};
use serde_json::Value;

const MIB: usize = 1 << 20;

/// Bytes in all files together.
pub const INPUT: usize = 256 * MIB;
/// serde_json reads 128 levels, and the API server wraps an object in a few more.
pub const DEPTH: usize = 100;
/// The [`Size::weight`] of one object, or of one document that is not a list of objects.
pub const OBJECT: usize = 16 * MIB;
/// The weight that aliases and translations may add to any bundle...
const EXPANSION: usize = 32 * MIB;
/// ...and how much more for each unit that is written out, so that large bundles can use them too.
const EXPANSION_RATIO: usize = 4;
/// MiniJinja's fuel for one template: a unit is an instruction, or 64 bytes produced.
pub const FUEL: u64 = 100_000;
/// Bytes in one template or expression.
pub const TEMPLATE: usize = 64 << 10;
/// The most problems, and the most warnings, that one load reports.
pub const MESSAGES: usize = 1000;

/// The time for one template, which bounds work that uses no fuel. Using all of [`FUEL`] takes far less.
pub const TEMPLATE_TIME: std::time::Duration =
    std::time::Duration::from_millis(if cfg!(debug_assertions) { 8000 } else { 1500 });

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Limit {
    #[error("the input is larger than the limit of {} MiB; split the bundle into several sets", INPUT / MIB)]
    Input,
    #[error("nesting is deeper than the limit of {DEPTH} levels; flatten it")]
    Depth,
    #[error("one object is larger than the limit of {} MiB, aliases expanded; split it", OBJECT / MIB)]
    Object,
    #[error(
        "aliases and translations expand past the limit of {} MiB plus {EXPANSION_RATIO} times the input; \
         repeat less",
        EXPANSION / MIB
    )]
    Expansion,
    #[error("the template does more work than the limit of {FUEL} steps; simplify it")]
    Fuel,
    #[error("this template, or one before it, ran past the limit of {} ms; simplify it", TEMPLATE_TIME.as_millis())]
    Time,
    #[error(
        "the process that renders templates was killed, probably at the limit of memory; simplify this one"
    )]
    Resources,
    #[error("the template is longer than the limit of {} KiB; move its text into a value", TEMPLATE >> 10)]
    Template,
}

/// What a value costs to hold and to walk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    /// The bytes of its text, plus 64 for each key and value.
    pub weight: usize,
    /// Levels of lists and maps.
    pub depth: usize,
}

impl Size {
    pub const COLLECTION: Self = Self {
        weight: 64,
        depth: 1,
    };

    pub fn scalar(text: &str) -> Self {
        Self {
            weight: 64 + text.len(),
            depth: 0,
        }
    }

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Array(items) => items
                .iter()
                .map(Self::of)
                .fold(Self::COLLECTION, Self::holding),
            Value::Object(map) => map
                .iter()
                .flat_map(|(key, value)| [Self::scalar(key), Self::of(value)])
                .fold(Self::COLLECTION, Self::holding),
            scalar => Self::scalar(scalar.as_str().unwrap_or_default()),
        }
    }

    pub fn holding(self, child: Self) -> Self {
        Self {
            weight: self.weight + child.weight,
            depth: self.depth.max(child.depth + 1),
        }
    }
}

/// Whether a value of this weight and depth may be one object.
pub fn check(weight: usize, depth: usize) -> Result<(), Limit> {
    if depth > DEPTH {
        Err(Limit::Depth)
    } else if weight > OBJECT {
        Err(Limit::Object)
    } else {
        Ok(())
    }
}

/// The weight that may still be made by copying, shared by the whole load.
#[derive(Debug)]
pub struct ExpansionBudget(usize);

impl Default for ExpansionBudget {
    fn default() -> Self {
        Self(EXPANSION)
    }
}

impl ExpansionBudget {
    pub fn earn(&mut self, weight: usize) {
        self.0 = self
            .0
            .saturating_add(weight.saturating_mul(EXPANSION_RATIO));
    }

    /// Pays for a value that is put this deep into a document.
    pub fn spend_at(&mut self, depth: usize, value: &Value) -> Result<(), Limit> {
        let size = Size::of(value);
        self.spend(size.weight)?;
        check(size.weight, depth + size.depth)
    }

    pub fn spend(&mut self, weight: usize) -> Result<(), Limit> {
        self.0 = self.0.checked_sub(weight).ok_or(Limit::Expansion)?;
        Ok(())
    }
}
