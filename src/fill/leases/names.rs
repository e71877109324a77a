//! The names of the keys that leases keep in Redis beside a cache key.
//!
//! Each is `nearside:KIND:{TAG}KEY`, where the tag puts it in the key's cluster slot. Sidecars of
//! different versions must agree on them.

use bytes::Bytes;

use crate::upstream::{slot_of, tag_for_slot};

#[derive(Clone, Copy, Debug)]
pub enum Companion {
    /// In db 0 of each lock node.
    Lock {
        db: u32,
    },
    Marker,
    /// A copy of the value that outlives it by the stale window.
    Stale,
}

/// Of every key that the sidecar keeps for itself.
pub const OWN_PREFIX: &[u8] = b"nearside:";
pub const MARKER_PREFIX: &[u8] = b"nearside:fill:";
const STALE_PREFIX: &[u8] = b"nearside:stale:";

/// The key that a marker or a stale copy stands for, if `name` is one.
pub fn accompanied_key(name: &[u8]) -> Option<&[u8]> {
    let tagged = name.strip_prefix(MARKER_PREFIX).or_else(|| name.strip_prefix(STALE_PREFIX))?;
    tagged.splitn(2, |byte| *byte == b'}').nth(1)
}

/// Works the tags out now, so that the first miss does not wait for it.
pub fn prepare() {
    tag_for_slot(0);
}

impl Companion {
    pub fn of(self, key: &[u8]) -> Bytes {
        let kind = match self {
            Self::Lock { db } => format!("lock:{db}"),
            Self::Marker => "fill".to_owned(),
            Self::Stale => "stale".to_owned(),
        };
        let tag = tag_for_slot(slot_of(key));
        [OWN_PREFIX, kind.as_bytes(), b":{", itoa::Buffer::new().format(tag).as_bytes(), b"}", key]
            .concat()
            .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_companion_is_in_its_keys_slot_whatever_braces_that_has() {
        for key in ["", "cache:a", "{user}:1", "a{}b", "a}b{", "{{x}}"] {
            assert_eq!(
                slot_of(&Companion::Marker.of(key.as_bytes())),
                slot_of(key.as_bytes()),
                "{key}"
            );
        }
    }

    #[test]
    fn the_stored_names_stay_as_they_are() {
        assert_eq!(Companion::Lock { db: 2 }.of(b"{7}a"), "nearside:lock:2:{7}{7}a");
        assert_eq!(Companion::Marker.of(b"7"), "nearside:fill:{7}7");
        for companion in [Companion::Marker, Companion::Stale] {
            assert_eq!(accompanied_key(&companion.of(b"{7}a")), Some(&b"{7}a"[..]));
        }
        assert_eq!(Companion::Stale.of(b"7"), "nearside:stale:{7}7");
    }
}
