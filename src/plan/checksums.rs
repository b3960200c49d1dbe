//! Decides which checksums a live pod template gets.
