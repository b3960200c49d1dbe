//! When a set counts as ready.

pub mod awaited;
pub mod judgement;
pub mod readiness;
pub mod routes;
pub mod set_status;
pub mod waiting;
