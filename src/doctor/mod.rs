//! Examines a Redis without changing it, and says what works and how to mend the rest.
