//! The steps that run hooks and that delete them.
