//! What the printed install and roles do to a cluster.
