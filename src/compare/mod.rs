//! Compares two sources without a cluster, for `--diff --against`.
