//! What may differ between two servers that were sent the same commands.

use harness::Value;

/// Rewrites the reply to a command so that allowed differences vanish.
pub type Normaliser = fn(command: &[Vec<u8>], reply: &mut Value);

/// A hash keeps insertion order up to this many fields, and is a seeded hash table beyond.
pub const ORDERED_HASH_FIELDS: usize = 512;

/// Removes hash-table order, clock readings and connection ids. Frame types are never touched.
pub fn twin_differences(command: &[Vec<u8>], reply: &mut Value) {
    use Value::{Array, Int, Map, Set};

    match (command[0].to_ascii_uppercase().as_slice(), reply) {
        (b"SMEMBERS" | b"SINTER" | b"SUNION" | b"SDIFF" | b"KEYS", Array(items) | Set(items)) => {
            items.sort();
        }
        (b"HKEYS" | b"HVALS", Array(items)) if items.len() > ORDERED_HASH_FIELDS => items.sort(),
        (b"HGETALL", Array(items) | Map(items)) if items.len() > 2 * ORDERED_HASH_FIELDS => {
            items.as_chunks_mut::<2>().0.sort();
        }
        // The number of digits still tells seconds from milliseconds, and one TTL from another.
        (b"TTL" | b"PTTL" | b"EXPIRETIME" | b"PEXPIRETIME", Int(time)) if *time > 0 => {
            *time = 10_i64.pow(time.ilog10());
        }
        (b"HELLO", Array(fields) | Map(fields)) => {
            for [name, value] in fields.as_chunks_mut().0 {
                if let (true, Int(id)) = (*name == "id", value) {
                    *id = 0;
                }
            }
        }
        _ => {}
    }
}
