//! Charts, beside Helm itself.
