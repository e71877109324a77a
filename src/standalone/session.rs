//! A connection's own state, and the commands that are about it or about the server.

use std::{fmt::Write, sync::Arc};

use tokio::sync::Notify;

use super::{
    args::{self, Args, quoted, word},
    observers::ClientId,
    reply::{Done, Error, Out, SYNTAX, error, unavailable, wrong_arity},
    server::{Server, Transaction},
};
use crate::resp::{Protocol, parse_integer, write};

/// The release whose replies these are. Clients choose their commands by it.
const REDIS_VERSION: &str = "8.0.0";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tracking {
    #[default]
    Off,
    All,
    OptIn,
    Broadcast,
}

#[derive(Default)]
pub(super) struct Client {
    pub id: ClientId,
    /// Replies and pushes, in the order in which they happened.
    pub output: Vec<u8>,
    pub pushed: Arc<Notify>,
    pub protocol: Protocol,
    pub db: usize,
    pub name: Vec<u8>,
    pub tracking: Tracking,
    pub caching: bool,
    pub transaction: Option<Transaction>,
    pub watched: Vec<(usize, Box<[u8]>)>,
    pub quit: bool,
}

impl Client {
    /// `None` stands for every key.
    pub fn invalidate(&mut self, key: Option<&[u8]>) {
        if self.tracking == Tracking::Off || self.protocol == Protocol::Resp2 {
            return;
        }
        self.output.extend_from_slice(b">2\r\n$10\r\ninvalidate\r\n");
        match key {
            Some(key) => write::command(&mut self.output, &[key]),
            None => self.output.extend_from_slice(self.protocol.null()),
        }
        self.pushed.notify_one();
    }
}

impl Server {
    pub fn reset(&mut self, client: &mut Client) {
        self.end_watch(client);
        self.stop_tracking(client);
        (client.protocol, client.db, client.transaction, client.name) = Default::default();
    }

    fn stop_tracking(&mut self, client: &mut Client) {
        if std::mem::take(&mut client.tracking) != Tracking::Off {
            self.keys.observers.untrack(client.id);
        }
        client.caching = false;
    }

    pub fn tracking(&mut self, client: &mut Client, args: Args, out: &mut Out) -> Done {
        let (mut mode, mut prefixes, mut options) = (Tracking::All, Vec::new(), args[3..].iter());
        while let Some(option) = options.next() {
            match word(option).as_str() {
                "optin" => mode = Tracking::OptIn,
                "bcast" => mode = Tracking::Broadcast,
                "prefix" => prefixes.push(*options.next().ok_or(SYNTAX)?),
                "optout" | "redirect" | "noloop" => {
                    return Err(unavailable(
                        "any CLIENT TRACKING option but OPTIN, BCAST and PREFIX",
                    ));
                }
                _ => return Err(SYNTAX),
            }
        }
        match word(args[2]).as_str() {
            "on" if mode != Tracking::Broadcast && !prefixes.is_empty() => {
                return Err(error("ERR PREFIX option requires BCAST mode to be enabled"));
            }
            "on" if mode == Tracking::Broadcast => {
                self.stop_tracking(client);
                prefixes.resize(prefixes.len().max(1), b"");
                prefixes
                    .iter()
                    .for_each(|prefix| self.keys.observers.track_prefix(client.id, prefix));
                client.tracking = mode;
            }
            "on" => client.tracking = mode,
            "off" => self.stop_tracking(client),
            _ => return Err(SYNTAX),
        }
        out.ok()
    }

    pub fn info(&mut self, _: &mut Client, args: Args, out: &mut Out) -> Done {
        let asked: Vec<_> = args[1..].iter().map(|name| word(name)).collect();
        let asks = |name: &str| asked.iter().any(|asked| asked.eq_ignore_ascii_case(name));
        let mut sections = Vec::new();
        for name in ["Server", "Clients", "Memory", "Persistence", "Stats", "Replication"]
            .into_iter()
            .chain(["Commandstats", "Cluster", "Keyspace"])
        {
            let by_default = (asked.is_empty() || asks("default")) && name != "Commandstats";
            if by_default || asks(name) || asks("all") || asks("everything") {
                sections.push(format!("# {name}\n{}", self.section(name)));
            }
        }
        let text = format!("txt:{}", sections.join("\n").replace('\n', "\r\n"));
        out.header(b'=', text.len());
        out.raw(text.as_bytes())?;
        out.raw(b"\r\n")
    }

    fn section(&self, name: &str) -> String {
        let (keys, mut text) = (&self.keys, String::new());
        // Writing to a `String` cannot fail.
        let _ = match name {
            "Server" => writeln!(text, "redis_version:{REDIS_VERSION}\nredis_mode:standalone"),
            "Clients" => writeln!(text, "connected_clients:{}", self.clients.len() + 1),
            "Memory" => writeln!(
                text,
                "used_memory:{}\nmaxmemory:{}\nmaxmemory_policy:noeviction",
                keys.used(),
                keys.budget
            ),
            "Persistence" => writeln!(text, "loading:0\naof_enabled:0"),
            "Stats" => writeln!(
                text,
                "total_commands_processed:{}\nevicted_keys:0\ntracking_total_keys:{}",
                self.calls.values().sum::<u64>(),
                keys.observers.tracked_keys()
            ),
            "Replication" => writeln!(text, "role:master\nconnected_slaves:0"),
            "Commandstats" => (self.calls.iter())
                .try_for_each(|(name, calls)| writeln!(text, "cmdstat_{name}:calls={calls}")),
            "Cluster" => writeln!(text, "cluster_enabled:0"),
            _ => (0..).zip(keys.sizes()).filter(|(_, (all, _))| *all > 0).try_for_each(
                |(db, (all, expiring))| writeln!(text, "db{db}:keys={all},expires={expiring}"),
            ),
        };
        text
    }
}

pub(super) fn hello(_: &mut Server, client: &mut Client, args: Args, out: &mut Out) -> Done {
    let protocol = match args.get(1).map(|version| parse_integer(version)) {
        None => client.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(error("NOPROTO unsupported protocol version")),
        Some(None) => return Err(error("ERR Protocol version is not an integer or out of range")),
    };
    let (mut rest, mut name) = (args.get(2..).unwrap_or_default(), None);
    while let [option, operands @ ..] = rest {
        rest = match (word(option).as_str(), operands) {
            ("auth", [user, _, rest @ ..]) => log_in(user).map(|()| rest)?,
            ("setname", [new, rest @ ..]) => {
                name = Some(label("Client names", new)?);
                rest
            }
            _ => Err(format!("ERR Syntax error in HELLO option '{}'", quoted(option)))?,
        };
    }
    client.protocol = protocol;
    client.name = name.unwrap_or(&client.name).to_vec();
    out.header(b'%', 7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().try_for_each(|s| out.bulk(s))?;
    out.int(if protocol == Protocol::Resp3 { 3 } else { 2 })?;
    out.bulk("id")?;
    out.int(client.id)?;
    ["mode", "standalone", "role", "master", "modules"].iter().try_for_each(|s| out.bulk(s))?;
    out.raw(b"*0\r\n")
}

pub(super) fn auth(_: &mut Server, _: &mut Client, args: Args, out: &mut Out) -> Done {
    match args {
        [_, _] => Err(error(
            "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?",
        )),
        [_, user, _] => log_in(user).and_then(|()| out.ok()),
        _ => Err(SYNTAX),
    }
}

fn log_in(user: &[u8]) -> Done {
    let unknown = error("WRONGPASS invalid username-password pair or user is disabled.");
    if user == b"default" { Ok(()) } else { Err(unknown) }
}

fn label<'a>(what: &str, text: &'a [u8]) -> Result<&'a [u8], Error> {
    match text.iter().all(u8::is_ascii_graphic) {
        true => Ok(text),
        false => Err(format!("ERR {what} cannot contain spaces, newlines or special characters."))?,
    }
}

pub(super) fn set_name(_: &mut Server, client: &mut Client, args: Args, out: &mut Out) -> Done {
    client.name = label("Client names", args[2])?.to_vec();
    out.ok()
}

/// No command here shows a library's name, so it is only checked.
pub(super) fn set_info(_: &mut Server, _: &mut Client, args: Args, out: &mut Out) -> Done {
    match word(args[2]).as_str() {
        "lib-name" | "lib-ver" => label(&quoted(args[2]), args[3]).and_then(|_| out.ok()),
        _ => Err(format!("ERR Unrecognized option '{}'", quoted(args[2])))?,
    }
}

pub(super) fn caching(_: &mut Server, client: &mut Client, args: Args, out: &mut Out) -> Done {
    match (client.tracking, word(args[2]).as_str()) {
        (Tracking::Off, _) => Err(error(
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
        )),
        (Tracking::OptIn, "yes") => {
            client.caching = true;
            out.ok()
        }
        (_, "yes") => Err(error(
            "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
        )),
        (_, "no") => Err(error(
            "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
        )),
        _ => Err(SYNTAX),
    }
}

pub(super) fn select(_: &mut Server, client: &mut Client, args: Args, out: &mut Out) -> Done {
    client.db = args::db_index(args[1])?;
    out.ok()
}

pub(super) fn reset(server: &mut Server, client: &mut Client, _: Args, out: &mut Out) -> Done {
    server.reset(client);
    out.raw(write::RESET)
}

pub(super) fn quit(_: &mut Server, client: &mut Client, _: Args, out: &mut Out) -> Done {
    client.quit = true;
    out.ok()
}

pub(super) fn ping(_: &mut Server, _: &mut Client, args: Args, out: &mut Out) -> Done {
    match args {
        [_] => out.status("PONG"),
        [_, text] => out.bulk(text),
        _ => Err(wrong_arity("ping")),
    }
}

pub(super) fn time(server: &mut Server, _: &mut Client, _: Args, out: &mut Out) -> Done {
    let now = server.keys.now;
    out.array([now / 1000, now % 1000 * 1000].map(|part| part.to_string()), Out::bulk)
}
