//! Reaching an API server, and living with its faults.

pub mod connecting;
pub mod connections;
pub mod credentials;
pub mod faults;
pub mod kubeconfigs;
pub mod polling;
pub mod restoring;
pub mod throttling;
