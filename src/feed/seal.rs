//! Seals announcements, so that the right to use a channel is no right to read or move places.
//!
//! A sealed announcement is its author, its stamp, and the patch under ChaCha20-Poly1305. The key
//! comes from the fleet's secret and the author, the nonce is the stamp, which an author never
//! repeats, and the channel's name, with its db and key, is bound in.

use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey},
    hmac,
};
use tokio::time::Instant;

use super::Patch;

/// Drawn at random for each feed.
pub(super) type Author = [u8; 16];
/// Microseconds on Redis's clock, the only one that all sidecars share.
pub(super) type Stamp = u64;

/// Redis's clock was at `time` at some moment between `asked` and `answered`.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub time: Stamp,
    pub asked: Instant,
    pub answered: Instant,
}

pub(super) struct Sealer {
    pub author: Author,
    pub secret: Vec<u8>,
    pub clock: Reading,
    last_stamp: Stamp,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Opened {
    pub author: Author,
    pub stamp: Stamp,
    pub patch: Patch,
}

impl Sealer {
    pub fn new(author: Author, secret: Vec<u8>, clock: Reading) -> Self {
        Self { author, secret, clock, last_stamp: 0 }
    }

    /// The latest that it can be now.
    pub fn latest(&self) -> Stamp {
        self.clock.time + self.clock.asked.elapsed().as_micros() as Stamp
    }

    /// Stamps it with the earliest that it can be now, so before it is published.
    pub fn seal(&mut self, channel: &[u8], Patch(mut text): Patch) -> Option<(Stamp, Vec<u8>)> {
        let earliest = self.clock.time + self.clock.answered.elapsed().as_micros() as Stamp;
        let stamp = earliest.max(self.last_stamp + 1);
        self.last_stamp = stamp;
        let key = self.key(&self.author)?;
        key.seal_in_place_append_tag(nonce(stamp), Aad::from(channel), &mut text).ok()?;
        Some((stamp, [&self.author[..], &stamp.to_le_bytes(), &text].concat()))
    }

    pub fn open(&self, channel: &[u8], sealed: &[u8]) -> Option<Opened> {
        let (&author, rest) = sealed.split_first_chunk()?;
        let (&stamp, text) = rest.split_first_chunk()?;
        let (stamp, mut text) = (Stamp::from_le_bytes(stamp), text.to_vec());
        let key = self.key(&author)?;
        let length = key.open_in_place(nonce(stamp), Aad::from(channel), &mut text).ok()?.len();
        text.truncate(length);
        Some(Opened { author, stamp, patch: Patch(text) })
    }

    fn key(&self, author: &Author) -> Option<LessSafeKey> {
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.secret), author);
        UnboundKey::new(&CHACHA20_POLY1305, derived.as_ref()).ok().map(LessSafeKey::new)
    }
}

fn nonce(stamp: Stamp) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&stamp.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealer(author: u8, secret: &str) -> Sealer {
        let now = Instant::now();
        Sealer::new([author; 16], secret.into(), Reading { time: 1, asked: now, answered: now })
    }

    #[test]
    fn an_announcement_opens_only_whole_with_its_secret_on_its_channel() {
        let patch = Patch(b"a member's name".to_vec());
        let (stamp, sealed) = sealer(1, "secret").seal(b"here", patch.clone()).unwrap();
        assert!(memchr::memmem::find(&sealed, b"member").is_none());

        let reader = sealer(2, "secret");
        assert_eq!(reader.open(b"here", &sealed), Some(Opened { author: [1; 16], stamp, patch }));
        assert_eq!(reader.open(b"there", &sealed), None);
        assert_eq!(sealer(2, "other").open(b"here", &sealed), None);
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] ^= 1;
            assert_eq!(reader.open(b"here", &altered), None);
            assert_eq!(reader.open(b"here", &sealed[..at]), None);
        }
    }
}
