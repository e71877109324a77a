//! Shedding fills before Redis runs out of memory or CPU.
