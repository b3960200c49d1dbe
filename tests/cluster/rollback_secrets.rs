//! A rollback restores Secrets in every Namespace.
