//! Invalidation from Kafka.
