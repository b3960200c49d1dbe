//! What belongs to the process and not to a set: its connection, port, Lease, stop signal and log.

mod connector;
mod journal;
mod leader;
mod listen;
mod process;
pub mod server;
mod signal;
mod threads;
mod trigger;
mod webhook;

pub use connector::Connector;
pub use journal::{Journal, PendingEvent};
pub use leader::while_leading;
pub use listen::bind;
pub use process::{Process, ProcessOptions};
pub use signal::{CLEANUP_TIMEOUT, stop_signal};
pub use threads::{blocking, resume_panic};
pub use trigger::{PollRequests, PollTrigger, poll_interval};
