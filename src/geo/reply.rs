//! The pieces of RESP that GEO replies are made of.

pub(super) fn array(len: usize, out: &mut Vec<u8>) {
    header(b'*', len, out);
}

#[inline]
pub(super) fn bulk(text: &[u8], out: &mut Vec<u8>) {
    header(b'$', text.len(), out);
    line(text, out);
}

pub(super) fn integer(value: u64, out: &mut Vec<u8>) {
    out.push(b':');
    line(itoa::Buffer::new().format(value).as_bytes(), out);
}

/// A bulk string with four decimals, in both protocols.
pub(super) fn distance(metres: f64, unit: f64, out: &mut Vec<u8>) {
    // Doubles this large have no fraction, so adding one rounds half to even.
    const ROUNDER: f64 = (1u64 << 52) as f64;
    let scaled = (metres / unit * 10_000.0 + ROUNDER).to_bits() - ROUNDER.to_bits();
    let mut digits = itoa::Buffer::new();
    let whole = digits.format(scaled / 10_000).as_bytes();
    let decimal = |place: u64| b'0' + (scaled % 10_000 / place % 10) as u8;
    header(b'$', whole.len() + 5, out);
    match whole {
        [digit] => out.push(*digit),
        _ => out.extend_from_slice(whole),
    }
    out.extend_from_slice(&[
        b'.',
        decimal(1000),
        decimal(100),
        decimal(10),
        decimal(1),
        b'\r',
        b'\n',
    ]);
}

#[inline]
pub(super) fn coordinates(pair: [&[u8]; 2], resp3: bool, out: &mut Vec<u8>) {
    array(2, out);
    for text in pair {
        if resp3 {
            out.push(b',');
            line(text, out);
        } else {
            bulk(text, out);
        }
    }
}

/// Nearly every length has one or two digits, and a write of fixed size needs no call.
#[inline(always)]
fn header(kind: u8, len: usize, out: &mut Vec<u8>) {
    let digit = |value: usize| b'0' + value as u8;
    match len {
        0..10 => out.extend_from_slice(&[kind, digit(len), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(len / 10), digit(len % 10), b'\r', b'\n']),
        _ => {
            out.push(kind);
            line(itoa::Buffer::new().format(len).as_bytes(), out);
        }
    }
}

#[inline]
fn line(text: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(text);
    out.extend_from_slice(b"\r\n");
}
