//! Keys, certificates and credentials are read again when they change.
