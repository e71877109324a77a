//! The URL of the Redis behind the sidecar.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

use bytes::Bytes;
use percent_encoding::percent_decode_str;

use super::Invalid;

const DEFAULT_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub address: Address,
    pub uses_tls: bool,
    /// For the sidecar's own housekeeping; never lent to a client.
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// An IPv6 host has no brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
    /// Whichever server the sentinels name.
    Sentinel(Box<Sentinels>),
    /// A server inside this process, with so many bytes for its keys.
    Standalone {
        size: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sentinels {
    pub addresses: Vec<Address>,
    /// What they call the primary.
    pub name: String,
    /// With none, a sentinel that asks for a password gets the upstream's.
    pub credentials: Option<Credentials>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: Bytes,
    pub password: Bytes,
}

impl Address {
    /// The host names and IP addresses in it.
    pub fn hosts(&self) -> Vec<&str> {
        match self {
            Self::Tcp { host, .. } => vec![host],
            Self::Sentinel(sentinels) => sentinels.addresses.iter().flat_map(Self::hosts).collect(),
            Self::Unix(_) | Self::Standalone { .. } => Vec::new(),
        }
    }
}

impl Credentials {
    pub const DEFAULT_USER: &str = "default";
}

// A general URL parser will not do: it refuses `unix://user:password@/path`, and it takes a `/`,
// `?` or `#` in a pasted password for the end of the host.
impl FromStr for Upstream {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            return Err(Invalid("expected a URL, such as redis://127.0.0.1:6379"));
        };
        let (login, location) = match rest.rsplit_once('@') {
            Some(parts) if !rest.starts_with('/') => parts,
            _ => ("", rest),
        };
        let (location, query) = location.split_once('?').unwrap_or((location, ""));
        let (address, uses_tls) = match scheme.to_ascii_lowercase().as_str() {
            "redis" => (tcp_address(location)?, false),
            "rediss" => (tcp_address(location)?, true),
            "unix" => (unix_address(location)?, false),
            "redis+sentinel" => (sentinel_address(location)?, false),
            "rediss+sentinel" => (sentinel_address(location)?, true),
            _ => {
                return Err(Invalid(
                    "unsupported scheme; use redis://, rediss://, unix://, redis+sentinel:// or rediss+sentinel://",
                ));
            }
        };
        match query.strip_prefix("db=") {
            Some(db) => refuse_db(db)?,
            None if query.is_empty() => {}
            None => return Err(Invalid("options after ? are not supported")),
        }
        let credentials = credentials(login)?;
        Ok(Self { address, uses_tls, credentials })
    }
}

fn tcp_address(location: &str) -> Result<Address, Invalid> {
    let (authority, db) = location.split_once('/').unwrap_or((location, ""));
    let address = host_and_port(authority, DEFAULT_PORT)?;
    refuse_db(db.trim_end_matches('/'))?;
    Ok(address)
}

fn sentinel_address(location: &str) -> Result<Address, Invalid> {
    let (authorities, path) = location.split_once('/').unwrap_or((location, ""));
    let (name, db) = path.split_once('/').unwrap_or((path, ""));
    let mut addresses = Vec::new();
    for authority in authorities.split(',') {
        let address = host_and_port(authority.trim(), SENTINEL_PORT)?;
        if addresses.contains(&address) {
            return Err(Invalid("names a sentinel twice"));
        }
        addresses.push(address);
    }
    let name = match percent_decode_str(name).decode_utf8() {
        Ok(name) if !name.is_empty() => name.into_owned(),
        _ => return Err(Invalid("needs the primary's name, as in redis+sentinel://host/mymaster")),
    };
    refuse_db(db.trim_end_matches('/'))?;
    Ok(Address::Sentinel(Box::new(Sentinels { addresses, name, credentials: None })))
}

fn host_and_port(authority: &str, default_port: u16) -> Result<Address, Invalid> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => match port.parse() {
            Ok(port @ 1..) => (host, port),
            _ => return Err(Invalid("the port must be a number from 1 to 65535")),
        },
        _ => (authority, default_port),
    };
    let host = host_name(host).ok_or(Invalid(
        "the host must be a name, an IPv4 address or an IPv6 address in [brackets]",
    ))?;
    Ok(Address::Tcp { host, port })
}

fn host_name(host: &str) -> Option<String> {
    if let Some(bracketed) = host.strip_prefix('[') {
        let address: Ipv6Addr = bracketed.strip_suffix(']')?.parse().ok()?;
        return Some(address.to_string());
    }
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    (!host.is_empty() && host.chars().all(in_name)).then(|| host.to_ascii_lowercase())
}

fn unix_address(path: &str) -> Result<Address, Invalid> {
    match percent_decode_str(path).decode_utf8() {
        Ok(path) if path.len() > 1 && path.starts_with('/') => Ok(Address::Unix((*path).into())),
        _ => Err(Invalid("expected a full path, as in unix:///run/redis.sock")),
    }
}

fn refuse_db(db: &str) -> Result<(), Invalid> {
    match db {
        "" | "0" => Ok(()),
        _ => Err(Invalid("must not name a db; apps SELECT their own, so put it in the app's URL")),
    }
}

fn credentials(login: &str) -> Result<Option<Credentials>, Invalid> {
    if matches!(login, "" | ":") {
        return Ok(None);
    }
    // redis-cli takes a lone word for the password, and most libraries for the user.
    let (user, password) = login
        .split_once(':')
        .ok_or(Invalid("one word before the @ is ambiguous; write :password@ or user:password@"))?;
    let decode = |text| percent_decode_str(text).collect();
    Ok(Some(Credentials {
        user: decode(if user.is_empty() { Credentials::DEFAULT_USER } else { user }),
        password: decode(password),
    }))
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.address {
            Address::Tcp { .. } if self.uses_tls => "rediss://",
            Address::Tcp { .. } => "redis://",
            Address::Sentinel(_) if self.uses_tls => "rediss+sentinel://",
            Address::Sentinel(_) => "redis+sentinel://",
            Address::Unix(_) => "unix://",
            Address::Standalone { .. } => "",
        })?;
        if let Some(credentials) = &self.credentials {
            write!(f, "{credentials:?}@")?;
        }
        self.address.fmt(f)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
            Self::Sentinel(sentinels) => {
                let addresses: Vec<_> = sentinels.addresses.iter().map(Self::to_string).collect();
                write!(f, "{}/{}", addresses.join(","), sentinels.name.escape_debug())
            }
            Self::Standalone { .. } => f.write_str("standalone"),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:***", self.user.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream(url: &str) -> Upstream {
        url.parse().unwrap()
    }

    #[test]
    fn urls_are_shown_in_full_but_for_the_password() {
        for (url, shown) in [
            ("redis://cache", "redis://cache:6379"),
            (" REDIS://Cache:7000/0\r", "redis://cache:7000"),
            ("Rediss://:secret@cache", "rediss://default:***@cache:6379"),
            ("redis+sentinel://A, [::1]:7/Main/0", "redis+sentinel://a:26379,[::1]:7/Main"),
            ("rediss+sentinel://:secret@a/m%61in", "rediss+sentinel://default:***@a:26379/main"),
            ("redis://[::1]", "redis://[::1]:6379"),
            ("redis://[::1]:7000/", "redis://[::1]:7000"),
            ("redis://:@cache", "redis://cache:6379"),
            ("redis://:secret@cache", "redis://default:***@cache:6379"),
            ("unix:///run/redis@1.sock?db=0", "unix:///run/redis@1.sock"),
            ("unix://app:secret@/a%20b.sock", "unix://app:***@/a b.sock"),
        ] {
            assert_eq!(upstream(url).to_string(), shown);
            assert!(!format!("{:?}", upstream(url)).contains("secret"));
        }
    }

    #[test]
    fn an_ipv6_host_is_stored_without_brackets() {
        let (host, port) = ("::1".to_owned(), 7000);
        assert_eq!(upstream("redis://[::1]:7000").address, Address::Tcp { host, port });
    }

    #[test]
    fn passwords_work_percent_encoded_or_pasted() {
        for (written, password) in [("p%40s%ff", &b"p@s\xff"[..]), ("a/b#c?d@e:f", b"a/b#c?d@e:f")]
        {
            let credentials =
                upstream(&format!("redis://m%65:{written}@cache")).credentials.unwrap();
            assert_eq!(credentials.user, "me");
            assert_eq!(credentials.password, password);
        }
    }

    #[test]
    fn a_wrong_url_is_refused_with_its_cause() {
        for (url, cause) in [
            ("127.0.0.1:6379", "expected a URL"),
            ("http://cache", "scheme"),
            ("redis+sentinel://a,b", "primary's name"),
            ("redis+sentinel://a,/main", "host"),
            ("redis+sentinel://a,a:26379/main", "twice"),
            ("redis+sentinel://a/main/2", "db"),
            ("redis://cache/2", "db"),
            ("unix:///redis.sock?db=2", "db"),
            ("redis://cache?password=secret", "options"),
            ("redis://cache:0", "port"),
            ("redis://cache:65536", "port"),
            ("redis://", "host"),
            ("redis://::1", "host"),
            ("redis://secret@cache", "ambiguous"),
            ("unix://redis.sock", "full path"),
        ] {
            let error = url.parse::<Upstream>().unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
