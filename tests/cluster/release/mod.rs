//! Revisions, their hooks and waves, and rollbacks.

pub mod argo_hooks;
pub mod checked_revision;
pub mod helm_hooks;
pub mod hooks;
pub mod record;
pub mod revisions;
pub mod rollback;
pub mod rollback_secrets;
pub mod two_writers;
pub mod waves;
