//! Argo CD's hooks follow Argo CD's rules.
