//! The flags that several commands share, and their parsers.

mod bundle;
mod choices;
mod cluster;
mod mode;
mod output;
pub(super) mod parse;
mod policy;
mod serve;
pub(super) mod set;
pub(super) mod source;
pub(super) mod workload;

pub use bundle::BundleArgs;
pub use cluster::{ClusterArgs, RouterArgs};
pub use mode::ModeArgs;
pub use output::{Format, LogFormat, OutputArgs};
pub use policy::{HistoryArgs, PolicyArgs};
pub use serve::ServeArgs;
