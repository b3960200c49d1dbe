//! `--diff` as a pull request runs it.
