//! Who may see key names, which can be secrets such as login tokens.

use std::net::IpAddr;

use axum::http::{
    HeaderMap,
    header::{AUTHORIZATION, HOST},
    uri::Authority,
};

use crate::config::Token;

/// A proxy on this host makes anyone's request come from loopback.
const PROXY_HEADERS: [&str; 5] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Names {
    Shown,
    NeedToken,
    NeedLoopback,
}

impl Names {
    /// Once there is a token, loopback needs it too: that may be shared with other tenants.
    pub fn for_request(token: Option<&Token>, peer: IpAddr, headers: &HeaderMap) -> Self {
        match token {
            Some(token) if bearer(headers).as_ref() == Some(token) => Self::Shown,
            Some(_) => Self::NeedToken,
            None if is_local(peer, headers) => Self::Shown,
            None => Self::NeedLoopback,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Shown => "shown",
            Self::NeedToken => "need_token",
            Self::NeedLoopback => "need_loopback",
        }
    }
}

fn bearer(headers: &HeaderMap) -> Option<Token> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Token::of(token))
}

/// Any web page can have its own domain resolve to 127.0.0.1, but it cannot choose its Host header.
fn is_local(peer: IpAddr, headers: &HeaderMap) -> bool {
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let names_loopback = |host: Authority| {
        host.host().eq_ignore_ascii_case("localhost")
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    };
    is_loopback(peer)
        && headers
            .get(HOST)
            .and_then(|host| host.as_bytes().try_into().ok())
            .is_some_and(names_loopback)
        && !PROXY_HEADERS.iter().any(|name| headers.contains_key(*name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_host_cannot_pass_for_loopback_by_its_host_header() {
        let headers = HeaderMap::from_iter([(HOST, "localhost:9380".parse().unwrap())]);
        let names = |peer: &str| Names::for_request(None, peer.parse().unwrap(), &headers);
        assert_eq!(["127.0.0.1", "::1", "::ffff:127.0.0.1"].map(names), [Names::Shown; 3]);
        assert_eq!(["192.0.2.7", "::ffff:192.0.2.7"].map(names), [Names::NeedLoopback; 2]);
    }
}
