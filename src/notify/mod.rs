//! Tells the receivers of `--notify` what has become of a release.
