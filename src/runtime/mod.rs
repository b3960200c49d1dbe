//! What every long-running command shares: its port, leader election, stopping, and the log of its engines.

mod journal;
mod leader;
mod listen;
pub mod server;
mod signal;

pub use journal::{Journal, PendingEvent};
pub use leader::{release, while_leading, with_election};
pub use listen::{ListenError, bind, listen};
pub use signal::{CLEANUP_TIMEOUT, stop_signal};
