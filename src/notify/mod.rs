//! `--notify`: what has become of each release, told once to each receiver.

mod event;
mod ledger;
mod message;
mod notifier;
mod outbox;
mod receiver;

pub use event::{CurrentEvents, needs_a_person};
pub use notifier::Notifier;
