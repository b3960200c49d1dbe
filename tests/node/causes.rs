//! The cause that is named for a workload which is not ready.
