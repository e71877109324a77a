//! The breaker, and the limits on clients.

mod hiccups;
