//! Helm's hooks follow Helm's rules.
