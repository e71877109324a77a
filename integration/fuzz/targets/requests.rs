//! Clients share a link, so Redis must read what is forwarded exactly as the sidecar did.

#![no_main]

use fuzz::Reply;
use libfuzzer_sys::fuzz_target;
use nearside::command::lookup;
use nearside::feed::Patch;
use nearside::geo::{Form, Query};
use nearside::resp::{ProtocolError, Request, RequestLimits, RequestScanner, Scan};

type Arguments = Vec<Vec<u8>>;

fuzz_target!(|input: &[u8]| {
    let limits = RequestLimits {
        argument_size: 512,
        authenticated: input.len() % 8 != 7,
    };
    let whole = scan(input, limits, input.len());
    for step in [1, 7] {
        assert_eq!(scan(input, limits, step), whole, "in pieces of {step}");
    }
    // Any words at all come through both ways of writing a request.
    let words: Arguments = input.split(|&byte| byte == b' ').map(Vec::from).collect();
    for wire in [array_of(&words).encoded(), quoted(&words)] {
        let found = scan(&wire, RequestLimits::NONE, wire.len());
        assert_eq!(found, (vec![(words.clone(), wire.len())], None));
    }
});

/// Each request with where it ends, and then any error, as bytes arrive `step` at a time.
fn scan(
    input: &[u8],
    limits: RequestLimits,
    step: usize,
) -> (Vec<(Arguments, usize)>, Option<ProtocolError>) {
    let (mut scanner, mut requests) = (RequestScanner::default(), Vec::new());
    let (mut start, mut arrived) = (0, 0);
    loop {
        match scanner.scan(&input[start..arrived], limits) {
            Ok(Scan::Request(request)) => {
                let arguments: Arguments = request.args_from(0).map(Vec::from).collect();
                if step == input.len() {
                    check(&request, &arguments, &input[start..], limits);
                }
                start += request.wire_len();
                requests.push((arguments, start));
            }
            Ok(Scan::Blank(length)) => start += length,
            Ok(Scan::Incomplete) if arrived == input.len() => return (requests, None),
            Ok(Scan::Incomplete) => arrived = input.len().min(arrived + step),
            Err(error) => return (requests, Some(error)),
        }
    }
}

fn check(request: &Request<'_>, arguments: &Arguments, wire: &[u8], limits: RequestLimits) {
    assert!(!arguments.is_empty());
    assert_eq!(request.raw(), array_of(arguments).encoded());
    if wire[0] == b'*' {
        assert_eq!(request.raw(), &wire[..request.wire_len()]);
        assert!(arguments.iter().all(|a| a.len() <= limits.argument_size));
        assert!(limits.authenticated || arguments.len() <= 10);
    }
    let command = lookup(request);
    command.kind_of(request);
    command.shape_of(request);
    let places: Vec<_> = command.keys.places(request).collect();
    assert!(places.is_sorted_by(|a, b| a < b));
    assert!(places.iter().all(|at| (1..arguments.len()).contains(at)));
    for form in [Form::Search, Form::Radius, Form::RadiusByMember] {
        Query::parse(form, request.args_from(2));
    }
    assert!(Patch::adding(request).is_none_or(|patch| !patch.removes()));
    assert!(Patch::removing(request).is_none_or(|patch| patch.removes()));
}

fn array_of(arguments: &Arguments) -> Reply {
    let bulk = |argument: &Vec<u8>| Reply::Blob(b'$', argument.clone());
    Reply::Aggregate(b'*', arguments.iter().map(bulk).collect())
}

fn quoted(words: &Arguments) -> Vec<u8> {
    let escaped = |byte: &u8| match byte {
        b'\'' => "'".to_owned(),
        _ => byte.escape_ascii().to_string(),
    };
    let quoted = |word: &Vec<u8>| format!("\"{}\" ", word.iter().map(escaped).collect::<String>());
    (words.iter().map(quoted).collect::<String>() + "\r\n").into()
}
