//! Other tools' marks that say how an object may be written.
