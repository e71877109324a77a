//! The CRC-16 (XMODEM) that gives a key its slot, four bytes at a step. A byte at a time, it
//! takes 4% of a pipelined hit.

const POLYNOMIAL: u16 = 0x1021;

/// What a byte adds to the sum when 0, 1, 2 or 3 more follow it.
static TABLES: [[u16; 256]; 4] = {
    let mut tables = [[0; 256]; 4];
    let mut byte = 0;
    while byte < 256 {
        let (mut sum, mut bits) = ((byte as u16) << 8, 0);
        while bits < 32 {
            sum = (sum << 1) ^ ((sum >> 15) * POLYNOMIAL);
            tables[bits / 8][byte] = sum;
            bits += 1;
        }
        byte += 1;
    }
    tables
};

#[inline]
pub(super) fn crc16(bytes: &[u8]) -> u16 {
    let term = |followers: usize, byte: u8| TABLES[followers][usize::from(byte)];
    let (steps, rest) = bytes.as_chunks();
    let sum = steps.iter().fold(0u16, |sum, &[a, b, c, d]| {
        let [high, low] = sum.to_be_bytes();
        term(3, a ^ high) ^ term(2, b ^ low) ^ term(1, c) ^ term(0, d)
    });
    rest.iter().fold(sum, |sum, &byte| (sum << 8) ^ term(0, byte ^ (sum >> 8) as u8))
}

#[cfg(test)]
mod tests {
    use crate::upstream::slot_of;

    #[test]
    fn slots_agree_with_the_reference_for_any_length_and_braces() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (0..40).cycle().take(20_000) {
            let mut byte = |_| if rng.u8(..8) == 0 { b"{}"[rng.usize(..2)] } else { rng.u8(..) };
            let key: Vec<_> = (0..length).map(&mut byte).collect();
            assert_eq!(slot_of(&key), redis_protocol::redis_keyslot(&key), "{key:?}");
        }
    }
}
