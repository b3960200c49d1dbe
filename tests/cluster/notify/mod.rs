//! Triggers and notifications.

mod files;
mod messages;
mod triggers;
