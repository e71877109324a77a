//! The status page, advice, the audit and the files for monitoring.
