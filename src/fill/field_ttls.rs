//! Learns when a hash's fields expire. PTTL does not tell, and Redis announces it late.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;

use super::{
    Read,
    load::{Expiries, Load, MISSING, expiry},
};
use crate::{
    cache::Loaded,
    clock::Time,
    command::{Fields, Reading},
    resp::{Frame, write},
    upstream::Link,
};

/// Which fields' TTLs a load must ask for, if any.
#[derive(Clone, Copy, Debug)]
pub(super) struct FieldTtls(Option<Fields>);

impl FieldTtls {
    pub fn needed_by(read: &Read<'_>, link: &Link) -> Self {
        match read.reading {
            Reading::Hash(fields) if link.has_field_ttls.load(Relaxed) => Self(Some(fields)),
            _ => Self(None),
        }
    }

    /// How many commands go ahead of the read.
    pub fn probes(self) -> usize {
        usize::from(matches!(self.0, Some(Fields::Named | Fields::Unlisted)))
    }

    pub fn write_probe(self, out: &mut Vec<u8>, read: &Read<'_>) {
        let key = read.request.arg(1);
        match self.0 {
            Some(Fields::Named) => {
                write_hpttl(out, key, &read.request.args_from(2).collect::<Vec<_>>())
            }
            Some(Fields::Unlisted) => write::command(out, &[b"HKEYS", key]),
            _ => {}
        }
    }

    /// Commits the load, at once or when the TTLs of the fields that it found are known.
    pub fn finish(self, load: Load, probe: Option<Frame<'_>>, reply: &Bytes, expiries: Expiries) {
        let (listing, stride) = match (self.0, probe) {
            (Some(Fields::Named), Some(ttls)) => {
                return commit(&load, reply, expiries, ttls, false);
            }
            (Some(Fields::Unlisted), Some(names)) if !load.is_granted(names, reply) => {
                return load.commit(reply, &[None].into());
            }
            (Some(Fields::Unlisted), Some(names)) => (names, 1),
            (Some(Fields::MapKeys), _) => (Frame(reply), 2),
            (Some(Fields::Listed), _) => (Frame(reply), 1),
            _ => return load.commit(reply, &expiries),
        };
        let fields: Vec<_> = listing.items().step_by(stride).filter_map(Frame::text).collect();
        if fields.is_empty() {
            return load.commit(reply, &expiries);
        }
        let link = Arc::clone(&load.link);
        if !link.l1.can_hold(reply.len()) {
            return load.commit(reply, &[None].into());
        }
        let unusable = Loaded { reply: reply.clone(), expires: Time::default() };
        let Some(mut sender) =
            load.is_wanted().then(|| link.sender(load.ticket.tag.db()).ok()).flatten()
        else {
            return load.abandon(unusable);
        };
        let mut hpttl = Vec::new();
        write_hpttl(&mut hpttl, load.first_key(), &fields);
        sender.send_group(
            1,
            |out| out.extend_from_slice(&hpttl),
            move |ttls| match ttls {
                Ok(ttls) => commit(&load, &unusable.reply, expiries, Frame(&ttls[0]), true),
                Err(_) => load.abandon(unusable),
            },
        );
    }
}

fn write_hpttl(out: &mut Vec<u8>, key: &[u8], fields: &[&[u8]]) {
    let count = fields.len().to_string();
    write::command(out, &[&[b"HPTTL", key, b"FIELDS", count.as_bytes()], fields].concat());
}

/// A field that the read shows and HPTTL calls missing has expired, or is in its last millisecond.
/// With `after_read`, the read showed them all.
fn commit(load: &Load, reply: &Bytes, mut expiries: Expiries, ttls: Frame<'_>, after_read: bool) {
    if ttls.is_error_starting("ERR unknown command") {
        load.link.has_field_ttls.store(false, Relaxed);
    } else if !load.is_granted(ttls, reply) {
        expiries[0] = None;
    }
    // Each named field has its item in the reply, or the whole of it.
    let mut values = Frame(reply).items();
    for ttl in ttls.items() {
        let value = values.next().unwrap_or(Frame(reply));
        let was_shown = after_read || !(value.is_null() || value.integer() == Some(0));
        let gone = was_shown && ttl.integer() == Some(MISSING);
        expiries[0] = expiries[0].min(expiry(ttl, load.sent()).filter(|_| !gone));
    }
    load.commit(reply, &expiries);
}
