//! The pod, `--wait` and `sync status` judge readiness alike.
