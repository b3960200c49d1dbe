//! `--print-install` for sources that need programs.
