//! The census's connection to one primary.

use std::{convert::Infallible, future::poll_fn, io, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::{mpsc, oneshot},
    time::{interval, timeout},
};

use super::Book;
use crate::{
    fill::leases::MARKER_PREFIX,
    resp::Frame,
    upstream::{LinkError, Wire},
};

/// Redis serves nobody else during one SCAN, and this many keys take it about half a millisecond.
const KEYS_PER_SCAN: &[u8] = b"1000";
/// Keeps Redis's `timeout` from closing the connection.
const KEEP_ALIVE: Duration = Duration::from_millis(500);

pub(super) struct Ear<'a> {
    pub wire: Wire,
    pub book: &'a Book,
    /// How long Redis may take to answer.
    pub patience: Duration,
}

impl Ear<'_> {
    /// Tracking comes first, so that each key is either listed or announced.
    pub async fn list(&mut self) -> Result<(), LinkError> {
        let Book { prefix, db, .. } = self.book;
        self.confirm_role().await?;
        if *db != 0 {
            // No lack of the right to track or to scan: the deletes are going to fail too.
            let selected = self.ask(&[b"SELECT", db.to_string().as_bytes()]).await;
            selected.map_err(|cause| io::Error::other(format!("events.db is {db}: {cause}")))?;
        }
        let mut tracking: Vec<&[u8]> =
            vec![b"CLIENT", b"TRACKING", b"ON", b"BCAST", b"PREFIX", prefix];
        // Redis refuses prefixes that overlap.
        if !MARKER_PREFIX.starts_with(prefix) {
            tracking.extend([b"PREFIX", MARKER_PREFIX]);
        }
        self.ask(&tracking).await?;
        // A marker's or a stale copy's name ends with its key's.
        let escaped = prefix.iter().flat_map(|&byte| [b'\\', byte]);
        let pattern: Vec<_> = [b'*'].into_iter().chain(escaped).chain([b'*']).collect();
        let mut cursor = b"0".to_vec();
        loop {
            let reply =
                self.ask(&[b"SCAN", &cursor, b"MATCH", &pattern, b"COUNT", KEYS_PER_SCAN]).await?;
            let mut parts = Frame(&reply).items();
            cursor = parts.next().and_then(Frame::text).unwrap_or(b"0").to_vec();
            self.book.note(parts.flat_map(Frame::items).filter_map(Frame::text));
            if cursor == b"0" {
                return Ok(());
            }
        }
    }

    pub async fn listen(
        &mut self,
        questions: &mut mpsc::Receiver<oneshot::Sender<()>>,
    ) -> Result<Infallible, LinkError> {
        let mut beats = interval(KEEP_ALIVE);
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let question = tokio::select! {
                question = questions.recv() => Some(question.ok_or(LinkError::Closed)?),
                _ = beats.tick() => None,
                unasked = self.reply() => return Err(unasked.map_or_else(|error| error, LinkError::Refused)),
            };
            self.confirm_role().await?;
            question.into_iter().for_each(|question| _ = question.send(()));
        }
    }

    /// The reply comes behind all that Redis has announced. A replica announces writes late, or never.
    async fn confirm_role(&mut self) -> Result<(), LinkError> {
        let greeting = self.ask(&[b"HELLO", b"3"]).await?;
        let mut fields = Frame(&greeting).items().map(Frame::text);
        match fields.find(|field| *field == Some(b"role")).and(fields.next()) {
            Some(Some(b"master")) => Ok(()),
            _ => Err(io::Error::other("it is not a primary").into()),
        }
    }

    async fn ask(&mut self, command: &[&[u8]]) -> Result<Bytes, LinkError> {
        let patience = self.patience;
        self.wire.queue(command);
        let reply =
            timeout(patience, self.reply()).await.or(Err(LinkError::Silent(patience)))??;
        if Frame(&reply).is_error() { Err(LinkError::Refused(reply)) } else { Ok(reply) }
    }

    /// Takes note of the announcements ahead of it.
    async fn reply(&mut self) -> Result<Bytes, LinkError> {
        poll_fn(|cx| self.wire.poll_flush(cx)).await?;
        loop {
            match self.wire.next_frame()? {
                Some(frame) if Frame(&frame).is_push() => {
                    let names = Frame(&frame).items().nth(1).filter(|names| !names.is_null());
                    self.book
                        .note(names.into_iter().flat_map(Frame::items).filter_map(Frame::text));
                }
                Some(frame) => return Ok(frame),
                None => poll_fn(|cx| self.wire.poll_fill(cx)).await?,
            }
        }
    }
}
