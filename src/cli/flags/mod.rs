//! The flags that several commands share, and their parsers.

mod choices;
pub(super) mod groups;
pub(super) mod parse;
pub(super) mod set;
pub(super) mod source;
pub(super) mod workload;

pub use groups::{
    BundleArgs, ClusterArgs, Format, HistoryArgs, LogFormat, ModeArgs, OutputArgs, PolicyArgs,
    RouterArgs, ServeArgs,
};
