//! Commands that need every primary.

use std::sync::Arc;

use bytes::Bytes;

use super::{Lost, job::Job, lanes::Lanes, merge, parcel::Parcel};
use crate::{
    command::Merge,
    resp::{Frame, Output, write},
    upstream::NodeId,
};

impl Lanes {
    pub async fn run_everywhere(&mut self, job: Job, merge: Merge) -> Result<Bytes, Lost> {
        let primaries = match Arc::clone(self.topology()).census().await {
            Ok(census) => census.primaries,
            Err(unknown) => return Ok(write::refusal(unknown)),
        };
        let nodes = primaries.iter().map(|shard| self.open(&shard.node)).collect();
        self.run_on(nodes, &job, merge).await
    }

    /// Asks each node that has taken a write of this client, and reports the worst.
    pub async fn wait(&mut self, job: Job) -> Result<Bytes, Lost> {
        // Each lane first writes a key on its node, for which that node's slots must be known.
        let _ = Arc::clone(self.topology()).census().await;
        let mut nodes = Vec::new();
        let mut has_lost_writes = std::mem::take(&mut self.has_lost_writes);
        for lane in self.all().1.filter(|lane| lane.has_written) {
            lane.has_written = !lane.is_spent();
            has_lost_writes |= lane.is_spent();
            nodes.push(lane.session.node.id());
        }
        if has_lost_writes {
            return Ok(write::refusal("cannot wait for writes to a node that has since been lost"));
        }
        if nodes.is_empty() {
            nodes.push(self.open_for(None));
        }
        let reply = self.run_on(nodes.clone(), &job, Merge::Least).await?;
        // The client has been told once that a demoted node cannot answer.
        for node in nodes.into_iter().filter(|_| Frame(&reply).is_error()) {
            let is_primary =
                self.topology().shard(node).is_some_and(|one| one.first_slot().is_some());
            self.lane(node)?.has_written &= is_primary;
        }
        Ok(reply)
    }

    async fn run_on(&mut self, nodes: Vec<NodeId>, job: &Job, merge: Merge) -> Result<Bytes, Lost> {
        let parcel = |node| Parcel { node, ..job.parcel.clone() };
        let mut parcels: Vec<_> = nodes.into_iter().map(parcel).collect();
        self.exchange(&mut parcels).await?;
        let replies: Vec<_> = parcels.iter().map(Parcel::last_reply).collect();
        let mut output = Output::default();
        merge::write(merge, &replies, &[], &mut output);
        Ok(output.into_bytes())
    }

    pub async fn scan(&mut self, job: Job) -> Result<Bytes, Lost> {
        let Some(cursor) = job.args.get(1).and_then(|text| number(text)) else {
            let home = self.open_for(None);
            return self.call(home, job.request()).await;
        };
        let census = match Arc::clone(self.topology()).census().await {
            Ok(census) => census,
            Err(unknown) => return Ok(write::refusal(unknown)),
        };
        let mut cursor = Cursor::read(cursor, census.fingerprint, census.primaries.len());
        let inner = cursor.inner.to_string();
        let mut args: Vec<_> = job.args.iter().map(|arg| &arg[..]).collect();
        args[1] = inner.as_bytes();
        let node = self.open(&census.primaries[cursor.primary].node);
        let reply = self.call(node, write::encoded(&args)).await?;

        let mut items = Frame(&reply).items();
        let Some((inner, keys)) =
            items.next().and_then(|one| number(one.text()?)).zip(items.next())
        else {
            return Ok(reply);
        };
        cursor.inner = inner;
        cursor.primary += usize::from(inner == 0);
        let mut is_over = cursor.primary == census.primaries.len();
        if is_over {
            // A cursor that is past the last primary starts again.
            match Arc::clone(self.topology()).fresh_census().await {
                Ok(fresh) => is_over = fresh.fingerprint == census.fingerprint,
                Err(unknown) => return Ok(write::refusal(unknown)),
            }
        }
        let Some(next) = (if is_over { Some(0) } else { cursor.number() }) else {
            return Ok(write::refusal("a node's SCAN cursor is too large to pass on"));
        };
        let mut reply = b"*2\r\n".to_vec();
        write::bulk(&mut reply, next.to_string().as_bytes());
        reply.extend_from_slice(keys.0);
        Ok(reply.into())
    }
}

fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// A node's cursor means nothing to its successor, and keys move with their slots. So when the
/// layout changes a scan starts again: SCAN may repeat a key, but must not miss one.
struct Cursor {
    inner: u64,
    layout: u64,
    primary: usize,
}

impl Cursor {
    const PRIMARIES: u64 = 1 << 10;
    const LAYOUTS: u64 = 1 << 14;

    fn read(number: u64, fingerprint: u64, primaries: usize) -> Self {
        let (rest, primary) = (number / Self::PRIMARIES, (number % Self::PRIMARIES) as usize);
        let layout = fingerprint % Self::LAYOUTS;
        match rest % Self::LAYOUTS == layout && primary < primaries {
            true => Self { inner: rest / Self::LAYOUTS, layout, primary },
            false => Self { inner: 0, layout, primary: 0 },
        }
    }

    fn number(&self) -> Option<u64> {
        let outer = self.layout * Self::PRIMARIES + self.primary as u64;
        self.inner.checked_mul(Self::LAYOUTS * Self::PRIMARIES)?.checked_add(outer)
    }
}
