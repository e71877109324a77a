//! The same commands go through the sidecar and to a twin server, and the replies must be equal.
//!
//! [`Twins`] starts the servers, a [`Pair`] is one client's two connections, and [`random::run`]
//! plays seeded sequences on any arrangement of them.

mod catalogue;
mod cluster;
mod forms;
mod generator;
pub mod normalise;
mod pair;
pub mod random;
mod standalone;
mod twins;

pub use pair::Pair;
pub use twins::{Twins, in_every_setting};

/// A command's arguments, its name first.
pub type Args = Vec<Vec<u8>>;

/// A command as a person would type it.
fn show(args: &[Vec<u8>]) -> String {
    let words = args.iter().map(|arg| match arg.escape_ascii().to_string() {
        word if word.is_empty() || word.contains([' ', '\\']) => format!("\"{word:.200}\""),
        word => format!("{word:.200}"),
    });
    words.collect::<Vec<_>>().join(" ")
}
