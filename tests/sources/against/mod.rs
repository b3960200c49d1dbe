//! `--diff --against`.
