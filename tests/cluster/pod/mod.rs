//! The long-running process.

pub mod in_process;
pub mod leadership;
pub mod lifecycle;
pub mod observing;
pub mod renewal;
pub mod status;
pub mod watching;
