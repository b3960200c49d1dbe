//! What `sync` prints, and what it never does.

pub mod demo;
pub mod masking;
pub mod secrecy;
pub mod terminal;
