//! Creating and updating objects.

pub mod adoption;
pub mod applying;
pub mod checksums;
pub mod controller_fields;
pub mod drift;
pub mod hand_edits;
pub mod isolation;
pub mod openshift;
pub mod other_writers;
pub mod ownership;
pub mod phases;
pub mod preview;
pub mod recreation;
pub mod replacements;
pub mod sharing;
pub mod tool_marks;
