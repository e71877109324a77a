//! What a sample of the traffic shows: hot keys, latency, advice and the audit.
