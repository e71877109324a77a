//! Where a command's keys stand among its arguments.

use std::{iter::StepBy, ops::Range};

use crate::resp::{Request, parse_integer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    /// So many arguments from this one on.
    Fixed {
        first: usize,
        count: usize,
    },
    /// Every `step`th argument from `first`, short of the last `trailing` ones.
    Rest {
        first: usize,
        step: usize,
        trailing: usize,
    },
    /// The argument at `at` counts the keys that follow it, one in every `step` arguments.
    Counted {
        at: usize,
        step: usize,
    },
    /// A destination, then a count of the keys that follow.
    DestinationAndCounted,
    /// The first half of what follows the word STREAMS.
    Streams,
}

impl Keys {
    /// The places of the keys. A malformed request gets those that it has.
    #[inline]
    pub fn places(self, request: &Request<'_>) -> impl Iterator<Item = usize> + Clone + use<> {
        let destination = (self == Self::DestinationAndCounted && request.count() > 1).then_some(1);
        destination.into_iter().chain(self.run(request))
    }

    /// The keys themselves.
    #[inline]
    pub fn of<'a>(self, request: &Request<'a>) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let request = *request;
        self.places(&request).map(move |place| request.arg(place))
    }

    #[inline]
    fn run(self, request: &Request<'_>) -> StepBy<Range<usize>> {
        let arguments = request.count();
        let counted = |at: usize, step: usize| {
            let count = parse_integer(request.arg(at)).and_then(|count| count.try_into().ok());
            (at + 1, at + 1 + count.unwrap_or(0).min(arguments) * step, step)
        };
        let (first, end, step) = match self {
            Self::None => (0, 0, 1),
            Self::Fixed { first, count } => (first, first + count, 1),
            Self::Rest { first, step, trailing } => {
                (first, arguments.saturating_sub(trailing), step)
            }
            Self::Counted { at, step } => counted(at, step),
            Self::DestinationAndCounted => counted(2, 1),
            Self::Streams => {
                let first = streams_start(request);
                (first, first + arguments.saturating_sub(first) / 2, 1)
            }
        };
        (first..end.min(arguments)).step_by(step)
    }
}

fn streams_start(request: &Request<'_>) -> usize {
    let mut at = 1;
    while at < request.count() && !request.is_word(at, "streams") {
        // A group or a consumer may itself be called "streams".
        at += if request.is_word(at, "group") { 3 } else { 1 };
    }
    at + 1
}

#[cfg(test)]
mod tests {
    use crate::{command::lookup, resp::Request};

    #[test]
    fn keys_are_found_in_every_layout_and_in_malformed_requests() {
        for (line, expected) in [
            ("get", ""),
            ("mset a 1 b 2", "a b"),
            ("blpop a b 0", "a b"),
            ("zunionstore d 2 a b weights 1 2", "d a b"),
            ("eval script 9223372036854775807 a", "a"),
            ("eval script -1 a", ""),
            ("xreadgroup group streams streams count 1 streams a b > >", "a b"),
            ("xread", ""),
        ] {
            let keys = Request::with_inline(line, |request| {
                lookup(request).keys.of(request).collect::<Vec<_>>().join(&b' ')
            });
            assert_eq!(keys, expected.as_bytes(), "{line}");
        }
    }
}
