//! Signals, health checks, logs and the doctor.
