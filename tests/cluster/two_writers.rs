//! Of two processes that write one set, the later wins.
