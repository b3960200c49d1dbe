//! The steps that run hooks and clean up after them.

pub(super) mod apply;
pub(super) mod cleanup;
pub(super) mod failure;
pub(super) mod job;
pub(super) mod steps;
