//! What each mode and subcommand does with its flags.

pub(super) mod agent;
pub(super) mod bind;
pub(super) mod exec;
pub(super) mod health;
pub(super) mod history;
pub(super) mod hub;
pub(super) mod link;
pub(super) mod logs;
pub(super) mod offline;
mod one_off;
pub(super) mod online;
pub(super) mod push;
pub(super) mod roles;
pub(super) mod rollback;
pub(super) mod status;
