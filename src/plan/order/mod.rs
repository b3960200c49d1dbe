//! The order of writes and deletes: phases, waves and what is needed first.

pub(super) mod phase;
pub(super) mod prerequisites;
pub(super) mod rollout;
pub mod teardown;
pub mod waves;
