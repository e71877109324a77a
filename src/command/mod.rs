//! What each command needs from the sidecar. No other module tests a command's name.

mod fills;
mod geo;
mod growth;
mod keys;
mod lookup;
mod spread;
mod table;

pub use fills::{Probe, Store};
pub use geo::Geo;
pub use growth::{Growth, script_can_grow};
pub use keys::Keys;
pub use lookup::lookup;
pub use spread::{Layout, Merge, Spread};
pub use table::TABLE;

use crate::resp::{Request, Shape};

#[derive(Debug)]
pub struct Command {
    /// Lower case; a subcommand is `container|name`, as COMMAND lists it.
    pub name: &'static str,
    /// Its place in the table, which tells its replies from others in L1.
    pub id: u16,
    pub kind: Kind,
    pub keys: Keys,
    pub shape: Shape,
    pub geo: Option<Geo>,
    is_subcommand: bool,
    /// Words that make it another kind of command.
    exception: Option<Exception>,
}

#[derive(Clone, Copy, Debug)]
struct Exception {
    words: &'static [&'static str],
    /// The first argument that can be one of them.
    from: usize,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Its reply depends on its arguments and its keys' values alone, so L1 may keep it.
    Read(Reading),
    /// Changes no key, but its reply cannot be kept.
    Query,
    /// Changes no keys but those that the table names.
    Write,
    /// May change any key.
    Script,
    /// Needs a link to itself, and leaves it clean.
    Exclusive,
    /// Like `Exclusive`, and may wait for as long as it likes.
    Blocking,
    /// Like `Exclusive`, and may change replies with no invalidation.
    Unannounced,
    /// Tells which connection it ran on, or may change it, so the client keeps that link.
    Personal,
    /// Changes how the connection treats every later command, so all of them follow it.
    Takeover,
    /// A takeover whose stream shows every command, the sidecar's own too.
    Monitor,
    /// WAIT and WAITAOF, which count only the writes of their own connection.
    Wait,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Subscribe(Channels),
    Unsubscribe(Channels),
    Select,
    Auth,
    Hello,
    /// Gives the connection a name, or its library's, in its last argument.
    Label,
    Reset,
    Quit,
    Info,
    /// A line of HTTP. Redis hangs up, so that a web page cannot drive it.
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// One reply, which depends on every key.
    Whole,
    /// An array with one item for each key.
    PerKey,
    /// One reply, which also depends on the TTLs of these fields of a hash.
    Hash(Fields),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fields {
    /// The arguments after the key.
    Named,
    /// All fields, which are the keys of the reply's map.
    MapKeys,
    /// All fields, which are the reply's items.
    Listed,
    /// All fields, which the reply does not name.
    Unlisted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    Named,
    Patterns,
    Sharded,
}

impl Command {
    /// The kind of this command with these arguments. A value that happens to equal an option's
    /// word only makes it take a more careful path.
    #[inline]
    pub fn kind_of(&self, request: &Request<'_>) -> Kind {
        match self.exception {
            Some(Exception { words, from, kind })
                if words.iter().any(|word| request.has_word(from, word)) =>
            {
                kind
            }
            _ => self.kind,
        }
    }

    pub fn shape_of(&self, request: &Request<'_>) -> Shape {
        self.shape.given(request.count())
    }
}

impl Kind {
    /// Whether it changes what later commands on its connection mean.
    #[inline]
    pub fn sets_state(self) -> bool {
        use Kind::*;
        matches!(self, Select | Auth | Hello | Multi | Watch | Takeover | Monitor | Subscribe(_))
    }

    /// Whether it may change the keys that the table names.
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Script | Self::Blocking)
    }

    /// Whether it leaves a connection as it was, answers at once, and has a known RESP2 form.
    pub fn can_share_a_link(self) -> bool {
        matches!(self, Self::Read(_) | Self::Query | Self::Write | Self::Script)
    }
}
