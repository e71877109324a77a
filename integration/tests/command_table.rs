//! The command table against what each server says of its commands.
