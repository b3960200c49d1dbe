//! Logs and exec through the hub. The hub's API server authorizes a request and passes it to the
//! gateway, which calls the target's link: directly, or through the tunnel that its agent holds.

pub(super) mod call_router;
pub mod client;
mod front_proxy;
mod gateway;
mod log_fan_out;
pub mod protocol;
mod proxy_verifier;
pub mod registration;
pub(super) mod server;
pub(super) mod slots;
pub(super) mod splice;
pub(super) mod tunnel;
