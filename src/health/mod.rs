//! Judges from a live object's status whether it is ready.

mod awaited;
mod check;
mod condition;
mod cost;
mod counts;
mod diagnosis;
mod expression;
mod general;
mod kinds;
mod observed;
mod offline;
mod route;
mod rule;
mod shipped;
mod steps;
mod trouble;
mod undated;
mod vocabulary;

#[cfg(test)]
mod corpus;
#[cfg(test)]
mod testing;

pub use awaited::{is_awaited, is_awaited_kind, is_workload};
pub use check::{UserRules, built_in, judge};
pub use condition::generation;
pub use diagnosis::{Crash, Diagnosis, PodSurvey};
pub use general::is_one_off;
pub use kinds::has_status;
pub use offline::Verdict;
pub use rule::RuleSpec;
