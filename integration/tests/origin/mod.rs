//! Reading through to an origin.
