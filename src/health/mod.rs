//! Judges from a live object's status whether it is ready.

mod check;
mod cost;
mod expression;
mod kinds;
mod rule;

pub use check::{UserRules, built_in};
pub use kinds::{generation, has_status, is_awaited, judge, pod_trouble, rollout_trouble};
pub use rule::RuleSpec;
