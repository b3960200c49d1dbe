//! Takes a commit to many clusters in stages, and shows which cluster runs what.

mod clusters;
mod hub;
