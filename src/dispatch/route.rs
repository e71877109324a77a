//! Where a request goes, from its kind and the state of its connection alone.

use crate::command::{Kind, Reading};

/// A larger request takes a pinned link. It would hold up everyone on the shared one, and Redis
/// closes a connection that passes its limits, which can be set as low as 1 MiB.
pub const MAX_SHARED_REQUEST: usize = 512 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pin {
    None,
    /// The client has a pinned link, with nothing on its way.
    Idle,
    /// Likewise, but only reads may go elsewhere: its writes or its messages must stay in order.
    ReadsOnly,
    /// Replies are on their way, which later commands must not overtake.
    Busy,
    /// In a transaction, taken over, or idle and subscribed in RESP2: every command is different.
    Captive,
}

#[derive(Clone, Copy, Debug)]
pub struct State {
    /// Redis has let this client in.
    pub admitted: bool,
    pub pin: Pin,
    /// It may have written on another link than its pinned one.
    pub wrote_elsewhere: bool,
    /// The gate has accepted this very request.
    pub vetted: bool,
    /// The request must come behind ASKING.
    pub asking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Read(Reading),
    Forward,
    /// On the shared link as one unit, if all of it has arrived.
    Transaction,
    Pinned,
    /// Carry the client's earlier writes over to its pinned link first.
    Fence,
    /// Ask Redis whether the client may come in without a password first.
    Admit,
    Gate,
    Select,
    Reset,
    Quit,
    HangUp,
}

#[inline]
pub fn route(kind: Kind, size: usize, state: State) -> Route {
    use Kind::*;
    match (kind, state.pin) {
        _ if state.asking && state.admitted => Route::Pinned,
        (Read(reading), Pin::None | Pin::Idle | Pin::ReadsOnly)
            if state.admitted && size <= MAX_SHARED_REQUEST =>
        {
            Route::Read(reading)
        }
        (Wait | Takeover, pin)
            if pin != Pin::Captive && state.admitted && state.wrote_elsewhere =>
        {
            Route::Fence
        }
        // Only the gate can tell for sure that Redis has refused a password.
        (Auth | Hello, pin) if pin != Pin::Captive && !state.vetted => Route::Gate,
        (_, Pin::Busy | Pin::Captive) => Route::Pinned,
        (Http, _) => Route::HangUp,
        (Quit, _) => Route::Quit,

        (Reset, Pin::None) => Route::Reset,
        (Auth | Hello | Reset, _) => Route::Pinned,
        _ if !state.admitted => Route::Admit,
        _ if size > MAX_SHARED_REQUEST => Route::Pinned,
        (Info, _) | (Query | Write | Script, Pin::None | Pin::Idle) => Route::Forward,
        // With no transaction to end, these change nothing.
        (Label | Exec | Discard | Unwatch, Pin::None) => Route::Forward,
        (Multi, Pin::None) => Route::Transaction,
        (Select, Pin::None) => Route::Select,
        _ => Route::Pinned,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::TABLE;

    fn state(admitted: bool, pin: Pin) -> State {
        State { admitted, pin, wrote_elsewhere: true, vetted: false, asking: false }
    }

    #[test]
    fn a_client_that_is_not_admitted_reaches_neither_l1_nor_a_shared_link() {
        for command in TABLE {
            let route = route(command.kind, 10, state(false, Pin::None));
            let allowed = [Route::Admit, Route::Gate, Route::Reset, Route::Quit, Route::HangUp];
            assert!(allowed.contains(&route), "{}: {route:?}", command.name);
        }
    }

    #[test]
    fn nothing_leaves_a_captive_connection() {
        assert!(
            TABLE
                .iter()
                .all(|command| route(command.kind, 10, state(true, Pin::Captive)) == Route::Pinned)
        );
    }

    #[test]
    fn an_idle_pinned_link_costs_no_hits() {
        let read = Kind::Read(Reading::Whole);
        assert_eq!(route(read, 10, state(true, Pin::ReadsOnly)), Route::Read(Reading::Whole));
        assert_eq!(route(read, MAX_SHARED_REQUEST + 1, state(true, Pin::None)), Route::Pinned);
    }
}
