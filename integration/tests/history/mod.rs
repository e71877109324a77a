//! Seeded histories, checked against the promises.
