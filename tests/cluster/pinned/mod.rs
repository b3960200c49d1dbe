//! A pod with `--pinned`.

mod answers;
mod platform;
mod set;
