//! What the command line tells its user: the pages of help, and the next step after a usage error.

mod pages;
mod render;
mod tips;

pub use render::{program, requested_page, short_page};
pub use tips::with_tip;
