//! The addresses that the sidecar listens on.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use super::Invalid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenAddr {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Default for ListenAddr {
    fn default() -> Self {
        Self::Tcp((Ipv4Addr::LOCALHOST, 6380).into())
    }
}

impl FromStr for ListenAddr {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const EXPECTED: Invalid = Invalid("expected IP:PORT, such as 127.0.0.1:6380, or unix:PATH");
        match text.trim().split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => {
                match path.strip_prefix("//").unwrap_or(path) {
                    "" => Err(EXPECTED),
                    path => Ok(Self::Unix(path.into())),
                }
            }
            _ => socket_addr(text).map(Self::Tcp).ok_or(EXPECTED),
        }
    }
}

impl fmt::Display for ListenAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// `off` lets a flag or a variable undo the file.
pub(super) fn admin(text: &str) -> Result<Option<SocketAddr>, Invalid> {
    const EXPECTED: Invalid = Invalid("expected IP:PORT, such as 127.0.0.1:9380, or off");
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    socket_addr(text).map(Some).ok_or(EXPECTED)
}

/// `localhost` and a bare port mean loopback. Other names are refused, so that what a resolver
/// answers never decides who can reach the sidecar.
pub(super) fn socket_addr(text: &str) -> Option<SocketAddr> {
    let text = text.trim().to_ascii_lowercase();
    match text.strip_prefix("localhost:").unwrap_or(&text).parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_an_address_is_understood() {
        for (text, address) in [
            ("0.0.0.0:6380", "0.0.0.0:6380"),
            ("LocalHost:6380", "127.0.0.1:6380"),
            ("6380", "127.0.0.1:6380"),
            (" [::1]:0 ", "[::1]:0"),
            ("UNIX:/run/Near.sock", "unix:/run/Near.sock"),
            ("unix:///run/near.sock", "unix:/run/near.sock"),
            ("unix:near.sock", "unix:near.sock"),
        ] {
            assert_eq!(text.parse::<ListenAddr>().unwrap().to_string(), address);
        }
    }

    #[test]
    fn incomplete_addresses_and_host_names_are_refused() {
        for text in ["", ":6380", "127.0.0.1", "127.0.0.1:65536", "cache:6380", "unix:"] {
            assert!(text.parse::<ListenAddr>().is_err(), "{text}");
        }
    }
}
