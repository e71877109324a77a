//! The sidecar in front of a primary that Sentinel watches.
