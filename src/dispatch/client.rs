//! Who a client is and how it has set its connection up, and the requests that change that.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;

use crate::{
    command::Kind,
    config::Credentials,
    resp::{Frame, Protocol, Request, parse_integer},
    upstream::{Label, Node, Profile, User},
};

/// How a client came in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// The address that it connected to, unless that is a Unix socket.
    pub local: Option<SocketAddr>,
    /// It came from another host.
    pub is_remote: bool,
}

#[derive(Default)]
pub struct Client {
    pub arrival: Arrival,
    /// Set once Redis has let this connection in.
    pub user: Option<Arc<User>>,
    pub profile: Profile,
}

/// What a request does to its connection if Redis accepts it. Redis alone judges that.
#[derive(Debug, Default)]
pub struct Change {
    pub reset: bool,
    pub credentials: Option<Credentials>,
    pub protocol: Option<Protocol>,
    pub db: Option<u32>,
    pub label: Option<(Label, Bytes)>,
}

impl Change {
    /// `None` for kinds that change none of this.
    pub fn asked_by(kind: Kind, request: &Request<'_>) -> Option<Box<Self>> {
        let arg = |index| Bytes::copy_from_slice(request.arg(index));
        let is = |index, word: &str| request.is_word(index, word);
        let mut change = Self::default();
        match (kind, request.count()) {
            (Kind::Reset, _) => change.reset = true,
            (Kind::Select, 2) => {
                change.db = parse_integer(request.arg(1)).and_then(|db| db.try_into().ok())
            }
            (Kind::Auth, 2) => {
                change.credentials = Some(Credentials { user: "default".into(), password: arg(1) })
            }
            (Kind::Auth, 3) => {
                change.credentials = Some(Credentials { user: arg(1), password: arg(2) })
            }
            (Kind::Label, 3) => change.label = Some((Label::Name, arg(2))),
            (Kind::Label, 4) if is(2, "lib-name") => {
                change.label = Some((Label::LibraryName, arg(3)))
            }
            (Kind::Label, 4) if is(2, "lib-ver") => {
                change.label = Some((Label::LibraryVersion, arg(3)))
            }
            (Kind::Hello, count) => {
                change.protocol = [Protocol::Resp2, Protocol::Resp3]
                    .into_iter()
                    .find(|one| one.version() == request.arg(1));
                let mut at = 2;
                while at < count {
                    if is(at, "auth") {
                        change.credentials =
                            Some(Credentials { user: arg(at + 1), password: arg(at + 2) });
                        at += 1;
                    } else if is(at, "setname") {
                        change.label = Some((Label::Name, arg(at + 1)));
                    }
                    at += 2;
                }
            }
            _ => return None,
        }
        Some(Box::new(change))
    }
}

impl Client {
    /// Makes the change unless `reply` refuses it, and tells which.
    pub fn apply(&mut self, change: Change, reply: &[u8], node: &Node) -> bool {
        if Frame(reply).is_error() {
            return false;
        }
        if change.reset {
            self.user = None;
            (self.profile.protocol, self.profile.db) = Default::default();
            self.profile.labels[Label::Name as usize] = Bytes::new();
        }
        if change.credentials.is_some() {
            self.user = Some(node.user(change.credentials));
        }
        if let Some((label, value)) = change.label {
            self.profile.labels[label as usize] = value;
        }
        self.profile.protocol = change.protocol.unwrap_or(self.profile.protocol);
        self.profile.db = change.db.unwrap_or(self.profile.db);
        self.follow_db(node);
        true
    }

    /// Moves to the links for its profile's db.
    pub fn follow_db(&mut self, node: &Node) {
        self.user = self.user.take().map(|user| node.in_db(user, self.profile.db));
    }
}
