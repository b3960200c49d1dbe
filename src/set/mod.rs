//! One set.

pub mod pod;
