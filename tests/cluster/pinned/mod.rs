//! A pod with `--pinned`.
