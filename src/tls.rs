//! Certificates and handshakes, towards Redis and on the listener.
