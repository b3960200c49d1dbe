//! An upgrade is checked before its first write.
