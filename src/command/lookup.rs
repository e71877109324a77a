//! Finds a request's row, in any letter case, through an index built at compile time.

use super::{Command, TABLE, table::UNKNOWN};
use crate::resp::Request;

const SLOTS: usize = 2048;
const EMPTY: u16 = u16::MAX;
/// No row's name is longer.
const MAX_NAME: usize = 32;

static INDEX: [u16; SLOTS] = {
    let mut index = [EMPTY; SLOTS];
    let mut row = 0;
    while row < TABLE.len() {
        let mut slot = first_slot(TABLE[row].name.as_bytes());
        while index[slot] != EMPTY {
            slot = (slot + 1) % SLOTS;
        }
        index[slot] = row as u16;
        row += 1;
    }
    index
};

/// The row for `request`. A command that the table has never heard of gets a cautious one.
#[inline]
pub fn lookup(request: &Request<'_>) -> &'static Command {
    let name = request.arg(0);
    match find(name) {
        Some(command) if !command.is_subcommand => command,
        _ => subcommand(name, request.arg(1)),
    }
}

#[cold]
fn subcommand(container: &[u8], name: &[u8]) -> &'static Command {
    // Redis may read a name only up to a NUL.
    if container.len() > MAX_NAME || name.contains(&0) {
        return &UNKNOWN;
    }
    let row = |name: &[u8]| find(&[container, b"|", name].concat());
    (name.len() <= MAX_NAME).then(|| row(name)).flatten().or_else(|| row(b"*")).unwrap_or(&UNKNOWN)
}

#[inline]
fn find(name: &[u8]) -> Option<&'static Command> {
    if name.len() > MAX_NAME {
        return None;
    }
    let mut slot = first_slot(name);
    loop {
        let command = TABLE.get(usize::from(INDEX[slot]))?;
        if command.name.as_bytes().eq_ignore_ascii_case(name) {
            return Some(command);
        }
        slot = (slot + 1) % SLOTS;
    }
}

#[inline]
const fn first_slot(name: &[u8]) -> usize {
    let (mut hash, mut at) = (0usize, 0);
    while at < name.len() {
        hash = hash.wrapping_mul(33).wrapping_add((name[at] | 0x20) as usize);
        at += 1;
    }
    hash % SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row_for(line: &str) -> &'static str {
        Request::with_inline(line, |request| lookup(request).name)
    }

    #[test]
    fn every_row_is_found_in_upper_case() {
        for command in TABLE {
            assert_eq!(row_for(&command.name.replace('|', " ").to_uppercase()), command.name);
        }
    }

    #[test]
    fn names_outside_the_table_get_a_cautious_row() {
        assert_eq!(row_for("client future"), "client|*");
        assert_eq!(row_for("client"), "client|*");
        assert_eq!(row_for("client|setname x y"), UNKNOWN.name);
        assert_eq!(row_for("json.get k"), UNKNOWN.name);
    }
}
