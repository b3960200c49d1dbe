//! `sync push` for sources that are rendered.
