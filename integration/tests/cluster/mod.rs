//! The sidecar in front of Redis Cluster.
