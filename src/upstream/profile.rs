//! The settings of a client's connection that any link must take on to stand in for it.

use bytes::Bytes;

use crate::resp::Protocol;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub protocol: Protocol,
    pub db: u32,
    /// By [`Label`]; empty when not set.
    pub labels: [Bytes; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Name,
    LibraryName,
    LibraryVersion,
}

impl Label {
    pub const ALL: [Self; 3] = [Self::Name, Self::LibraryName, Self::LibraryVersion];

    pub fn command(self, value: &[u8]) -> Vec<&[u8]> {
        match self {
            Self::Name => vec![b"CLIENT", b"SETNAME", value],
            Self::LibraryName => vec![b"CLIENT", b"SETINFO", b"LIB-NAME", value],
            Self::LibraryVersion => vec![b"CLIENT", b"SETINFO", b"LIB-VER", value],
        }
    }

    /// What a shared link calls itself.
    pub fn of_the_sidecar(self) -> &'static [u8] {
        match self {
            Self::Name | Self::LibraryName => b"nearside",
            Self::LibraryVersion => env!("CARGO_PKG_VERSION").as_bytes(),
        }
    }
}
