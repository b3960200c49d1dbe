//! What each mode and subcommand does with its flags.

pub(super) mod against;
pub(super) mod agent;
pub(super) mod bind;
pub(super) mod exec;
mod grants;
pub(super) mod health;
pub(super) mod history;
pub(super) mod hub;
pub(super) mod link;
mod loaded;
pub(super) mod logs;
pub(super) mod offline;
mod one_off;
pub(super) mod online;
mod platform_sets;
pub(super) mod push;
pub(super) mod retry;
mod return_to;
pub(super) mod roles;
pub(super) mod rollback;
pub(super) mod rollout;
pub(super) mod status;
mod status_wait;
