//! A rollback or a fix brings real pods back.
