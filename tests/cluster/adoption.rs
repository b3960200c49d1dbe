//! Adopting a workload, and what its pod template reveals.
