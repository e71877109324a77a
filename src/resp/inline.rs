//! Splits an inline request into words, with the quoting that Redis accepts.

/// `None` if a quote is left open, or is closed in the middle of a word.
pub fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    while let Some(start) = line.iter().position(|&byte| !is_space(byte)) {
        let mut word = Vec::new();
        line = take_word(&line[start..], &mut word)?;
        words.push(word);
    }
    Some(words)
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn take_word<'a>(mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        match rest {
            [] | [b' ' | b'\t' | b'\r' | b'\n', ..] => return Some(rest),
            [quote @ (b'"' | b'\''), tail @ ..] => return take_quoted(tail, *quote, word),
            [byte, tail @ ..] => {
                word.push(*byte);
                rest = tail;
            }
        }
    }
}

fn take_quoted<'a>(mut rest: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, tail) = match (quote, rest) {
            (_, []) => return None,
            (b'"', [b'\\', b'x', high, low, tail @ ..])
                if let Some(byte) = hex_pair(*high, *low) =>
            {
                (byte, tail)
            }
            (b'"', [b'\\', letter, tail @ ..]) => (unescape(*letter), tail),
            (b'\'', [b'\\', b'\'', tail @ ..]) => (b'\'', tail),
            (_, [byte, tail @ ..]) if *byte == quote => {
                return tail.first().is_none_or(|&next| is_space(next)).then_some(tail);
            }
            (_, [byte, tail @ ..]) => (*byte, tail),
        };
        word.push(byte);
        rest = tail;
    }
}

fn hex_pair(high: u8, low: u8) -> Option<u8> {
    let digit = |byte| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn quotes_and_escapes_make_one_word() {
        let words = split(br#" a"b c" 'it\'s \n' "\x41\xZZ\n" """#).unwrap();
        assert_eq!(words, [&b"ab c"[..], br"it's \n", b"AxZZ\n", b""]);
    }

    #[test]
    fn a_quote_must_close_at_the_end_of_a_word() {
        assert_eq!(split(br#""a"b"#), None);
        assert_eq!(split(b"'a"), None);
    }
}
