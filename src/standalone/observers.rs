//! Who must hear of a change to a key: clients that track it, and clients that WATCH it.

use std::collections::{HashMap, HashSet};

use smallvec::SmallVec;

pub(super) type ClientId = u64;

#[derive(Default)]
pub(super) struct Observers {
    /// By name alone, whatever the db, as in Redis.
    tracked: HashMap<Box<[u8]>, SmallVec<[ClientId; 2]>>,
    /// Clients that hear of every key with a prefix, read or not.
    prefixes: Vec<(ClientId, Box<[u8]>)>,
    watched: HashMap<Box<[u8]>, Vec<(ClientId, usize)>>,
    /// Clients whose next EXEC fails.
    disturbed: HashSet<ClientId>,
    /// To send once the running command has been answered.
    pub invalidations: Vec<(ClientId, Box<[u8]>)>,
    /// Whether every client that tracks must then be told to forget everything.
    pub flushed: bool,
}

impl Observers {
    pub fn changed(&mut self, db: usize, key: &[u8]) {
        if let Some((key, clients)) = self.tracked.remove_entry(key) {
            self.invalidations.extend(clients.into_iter().map(|client| (client, key.clone())));
        }
        let listeners = self.prefixes.iter().filter(|(_, prefix)| key.starts_with(prefix));
        self.invalidations.extend(listeners.map(|(client, _)| (*client, key.into())));
        let watchers = self.watched.get(key).into_iter().flatten();
        self.disturbed.extend(watchers.filter(|(_, its)| *its == db).map(|(client, _)| client));
    }

    /// `is_lost` tells whether the flush removes a key of some db.
    pub fn flush(&mut self, is_lost: impl Fn(usize, &[u8]) -> bool) {
        (self.tracked, self.flushed) = (HashMap::new(), true);
        for (key, watchers) in &self.watched {
            let lost = watchers.iter().filter(|(_, db)| is_lost(*db, key));
            self.disturbed.extend(lost.map(|(client, _)| client));
        }
    }

    pub fn track(&mut self, client: ClientId, key: &[u8]) {
        let clients = self.tracked.entry(key.into()).or_default();
        if !clients.contains(&client) {
            clients.push(client);
        }
    }

    pub fn track_prefix(&mut self, client: ClientId, prefix: &[u8]) {
        self.prefixes.push((client, prefix.into()));
    }

    pub fn untrack(&mut self, client: ClientId) {
        self.prefixes.retain(|(other, _)| *other != client);
        self.tracked.retain(|_, clients| {
            clients.retain(|other| *other != client);
            !clients.is_empty()
        });
    }

    pub fn tracked_keys(&self) -> usize {
        self.tracked.len()
    }

    /// Whether the client was not watching it already.
    pub fn watch(&mut self, client: ClientId, db: usize, key: &[u8]) -> bool {
        let watchers = self.watched.entry(key.into()).or_default();
        let is_new = !watchers.contains(&(client, db));
        watchers.extend(is_new.then_some((client, db)));
        is_new
    }

    /// Ends the client's watch on all its `keys`, and tells whether any of them changed.
    pub fn unwatch(&mut self, client: ClientId, keys: Vec<(usize, Box<[u8]>)>) -> bool {
        for (_, key) in keys {
            let Some(watchers) = self.watched.get_mut(&key) else { continue };
            watchers.retain(|(other, _)| *other != client);
            if watchers.is_empty() {
                self.watched.remove(&key);
            }
        }
        self.disturbed.remove(&client)
    }
}
