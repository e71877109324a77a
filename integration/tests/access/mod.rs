//! Restricted users, managed services, and who may reach the sidecar.

mod doctor;
