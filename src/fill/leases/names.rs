//! The names of the keys that leases keep in Redis beside a cache key.
//!
//! Each is `nearside:KIND:{TAG}KEY`, where the tag puts it in the key's cluster slot. Sidecars of
//! different versions must agree on them.

use std::sync::LazyLock;

use bytes::Bytes;
use redis_protocol::redis_keyslot;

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
        let tag = tag_for_slot(redis_keyslot(key));
        [
            b"nearside:",
            kind.as_bytes(),
            b":{",
            itoa::Buffer::new().format(tag).as_bytes(),
            b"}",
            key,
        ]
        .concat()
        .into()
    }
}

/// The smallest number whose digits fall in `slot`. The key itself cannot serve: it may hold braces.
fn tag_for_slot(slot: u16) -> u32 {
    const SLOTS: usize = 16384;
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![u32::MAX; SLOTS], SLOTS);
        for number in 0.. {
            let tag = &mut tags
                [usize::from(redis_keyslot(itoa::Buffer::new().format(number).as_bytes()))];
            missing -= usize::from(*tag == u32::MAX);
            *tag = number.min(*tag);
            if missing == 0 {
                break;
            }
        }
        tags
    });
    TAGS[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_companion_is_in_its_keys_slot_whatever_braces_that_has() {
        for key in ["", "cache:a", "{user}:1", "a{}b", "a}b{", "{{x}}"] {
            assert_eq!(
                redis_keyslot(&Companion::Marker.of(key.as_bytes())),
                redis_keyslot(key.as_bytes()),
                "{key}"
            );
        }
    }

    #[test]
    fn the_stored_names_stay_as_they_are() {
        assert_eq!(Companion::Lock { db: 2 }.of(b"{7}a"), "nearside:lock:2:{7}{7}a");
        assert_eq!(Companion::Marker.of(b"7"), "nearside:fill:{7}7");
        assert_eq!(Companion::Stale.of(b"7"), "nearside:stale:{7}7");
    }
}
