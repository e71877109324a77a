//! Runs one request at a time, or queues it in a transaction, and orders replies and pushes.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
};

use tokio::sync::Notify;

use super::{
    BUFFER, Next,
    args::Args,
    keyspace::Keyspace,
    observers::ClientId,
    reply::{Done, Error, Out, error},
    session::{Client, Tracking},
    table::{self, Row, Run},
};
use crate::{
    command::{self, Growth, Kind},
    resp::{Frame, Protocol, Request, RequestLimits, RequestScanner, downgrade_into, write},
};

/// How many expired keys are removed while the lock is held once.
const EXPIRY_BATCH: usize = 256;
/// An upper bound on what an argument costs, beyond its bytes, once it is stored.
const ARGUMENT: usize = 128;

#[derive(Default)]
pub(super) struct Server {
    pub keys: Keyspace,
    /// All but the one whose command is running.
    pub clients: HashMap<ClientId, Client>,
    pub calls: BTreeMap<&'static str, u64>,
    last_id: ClientId,
}

#[derive(Default)]
pub(super) struct Transaction {
    requests: Vec<u8>,
    count: usize,
    /// The most that its writes can add.
    growth: usize,
    spoiled: bool,
}

impl Server {
    pub fn new(budget: usize) -> Self {
        let mut server = Self::default();
        server.keys.budget = budget;
        server
    }

    pub fn open(&mut self, pushed: Arc<Notify>) -> ClientId {
        self.last_id += 1;
        self.clients.insert(self.last_id, Client { id: self.last_id, pushed, ..Client::default() });
        self.last_id
    }

    pub fn close(&mut self, id: ClientId) {
        if let Some(mut client) = self.clients.remove(&id) {
            self.reset(&mut client);
        }
    }

    pub fn take_output(&mut self, id: ClientId) -> Vec<u8> {
        self.clients.get_mut(&id).map(|client| mem::take(&mut client.output)).unwrap_or_default()
    }

    /// Whether there may be more to remove.
    pub fn expire_some(&mut self, now: i64) -> bool {
        self.keys.now = now;
        let more = (0..EXPIRY_BATCH).all(|_| self.keys.reap_oldest());
        self.send_invalidations();
        more
    }

    /// `None` if the connection can go straight on to its next request.
    pub fn run(&mut self, id: ClientId, request: &Request<'_>, now: i64) -> Option<Next> {
        let Some(mut client) = self.clients.remove(&id) else { return Some(Next::Close) };
        self.keys.now = now;
        let args: Vec<_> = request.args_from(0).collect();
        if let Err(refusal) = self.admit(&mut client, request, &args) {
            client.transaction.iter_mut().for_each(|open| open.spoiled = true);
            client.output.extend_from_slice(&write::error(&refusal.0));
        }
        let is_full = client.output.len() >= BUFFER;
        let next = if client.quit { Some(Next::Close) } else { is_full.then_some(Next::Answer) };
        self.clients.insert(id, client);
        // A client's own write is answered before its invalidation, and no later reply is.
        self.send_invalidations();
        next
    }

    fn admit(&mut self, client: &mut Client, request: &Request<'_>, args: Args) -> Done {
        let row = table::find(request)?;
        if let Err(refusal) = row.check_arity(args.len()) {
            return Err(if row.name == "exec" { self.abort(client, &refusal) } else { refusal });
        }
        let command = command::lookup(request);
        let growth = match command.growth(request) {
            Growth::Possible => request.raw().len() + ARGUMENT * args.len(),
            _ => 0,
        };
        if growth > 0 {
            self.make_room(growth + client.transaction.as_ref().map_or(0, |open| open.growth))?;
        }
        match &mut client.transaction {
            Some(open) if is_queued(command.kind) => {
                open.requests.extend_from_slice(request.raw());
                (open.count, open.growth) = (open.count + 1, open.growth + growth);
                client.output.extend_from_slice(b"+QUEUED\r\n");
            }
            _ => {
                let caching = client.caching;
                self.execute(client, row, request, args);
                // CLIENT CACHING covers the next command, or the whole of the next transaction.
                if caching && client.transaction.is_none() && row.name != "client|caching" {
                    client.caching = false;
                }
            }
        }
        Ok(())
    }

    fn make_room(&mut self, bytes: usize) -> Done {
        while self.keys.has_room(bytes).is_err() && self.keys.reap_oldest() {}
        self.keys.has_room(bytes)
    }

    fn execute(&mut self, client: &mut Client, row: &Row, request: &Request<'_>, args: Args) {
        *self.calls.entry(row.name).or_default() += 1;
        let command = command::lookup(request);
        self.keys.db = client.db;
        command.keys.of(request).for_each(|key| self.keys.reap(client.db, key));
        let mut out = Out::default();
        let done = match row.run {
            Run::Keys(run) => run(&mut self.keys, args, &mut out),
            Run::Session(run) => run(self, client, args, &mut out),
        };
        match done {
            Err(refusal) => client.output.extend_from_slice(&write::error(&refusal.0)),
            Ok(()) if client.protocol == Protocol::Resp3 => client.output.append(&mut out.0),
            Ok(()) => downgrade_into(&mut client.output, Frame(&out.0), command.shape_of(request)),
        }
        let tracks = match client.tracking {
            Tracking::Off | Tracking::Broadcast => false,
            Tracking::All => true,
            Tracking::OptIn => client.caching,
        };
        if tracks && matches!(command.kind_of(request), Kind::Read(_) | Kind::Query) {
            command.keys.of(request).for_each(|key| self.keys.observers.track(client.id, key));
        }
    }

    fn send_invalidations(&mut self) {
        let observers = &mut self.keys.observers;
        for (id, key) in observers.invalidations.drain(..) {
            self.clients.get_mut(&id).into_iter().for_each(|client| client.invalidate(Some(&key)));
        }
        if mem::take(&mut observers.flushed) {
            self.clients.values_mut().for_each(|client| client.invalidate(None));
        }
    }

    pub fn multi(&mut self, client: &mut Client, _: Args, out: &mut Out) -> Done {
        if client.transaction.is_some() {
            return Err(error("ERR MULTI calls can not be nested"));
        }
        client.transaction = Some(Transaction::default());
        out.ok()
    }

    /// Each reply goes straight to the client, since each has its own RESP2 form.
    pub fn exec(&mut self, client: &mut Client, _: Args, out: &mut Out) -> Done {
        let open = client.transaction.take().ok_or(error("ERR EXEC without MULTI"))?;
        client.watched.iter().for_each(|(db, key)| self.keys.reap(*db, key));
        let disturbed = self.end_watch(client);
        if open.spoiled {
            return Err(error("EXECABORT Transaction discarded because of previous errors."));
        }
        if open.growth > 0 {
            self.make_room(open.growth).map_err(|refusal| self.abort(client, &refusal))?;
        }
        if disturbed {
            return out.null();
        }
        write::header(&mut client.output, b'*', open.count);
        RequestScanner::for_each(&open.requests, RequestLimits::NONE, |request, _| {
            let args: Vec<_> = request.args_from(0).collect();
            table::find(request).map(|row| self.execute(client, row, request, &args)).is_ok()
        });
        Ok(())
    }

    pub fn discard(&mut self, client: &mut Client, _: Args, out: &mut Out) -> Done {
        client.transaction.take().ok_or(error("ERR DISCARD without MULTI"))?;
        self.end_watch(client);
        out.ok()
    }

    pub fn watch(&mut self, client: &mut Client, args: Args, out: &mut Out) -> Done {
        if client.transaction.is_some() {
            return Err(error("ERR WATCH inside MULTI is not allowed"));
        }
        for &key in &args[1..] {
            if self.keys.observers.watch(client.id, client.db, key) {
                client.watched.push((client.db, key.into()));
            }
        }
        out.ok()
    }

    pub fn unwatch(&mut self, client: &mut Client, _: Args, out: &mut Out) -> Done {
        self.end_watch(client);
        out.ok()
    }

    pub fn end_watch(&mut self, client: &mut Client) -> bool {
        self.keys.observers.unwatch(client.id, mem::take(&mut client.watched))
    }

    fn abort(&mut self, client: &mut Client, cause: &Error) -> Error {
        client.transaction = None;
        self.end_watch(client);
        let cause = cause.0.trim_start_matches("ERR ");
        format!("EXECABORT Transaction discarded because of: {cause}").into()
    }
}

/// Whether a transaction keeps it for EXEC.
fn is_queued(kind: Kind) -> bool {
    use Kind::*;
    !matches!(kind, Multi | Exec | Discard | Watch | Reset | Quit)
}
