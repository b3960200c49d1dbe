//! Git repositories and downloads as sources.
