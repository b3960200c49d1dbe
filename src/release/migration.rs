//! Finds the ordinary Jobs that an automatic rollback must not go back past.
