//! What a client connection talks to.

use std::{sync::Arc, task::Context};

use super::{Arrival, Dispatcher, Input, Turn, session::Session};
use crate::{config::Limits, resp::Output};

pub struct Handler {
    dispatcher: Arc<Dispatcher>,
    session: Session,
}

impl Handler {
    pub fn new(dispatcher: Arc<Dispatcher>, arrival: Arrival) -> Self {
        Self { session: Session::new(dispatcher.services(), arrival), dispatcher }
    }

    /// Does all that can be done now.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>, input: &mut Input, output: &mut Output) -> Turn {
        if self.session.services.is_replaced() {
            self.session.renew(self.dispatcher.services());
        }
        self.session.poll(cx, input, output)
    }

    pub fn arrival(&self) -> Arrival {
        self.session.arrival()
    }

    pub fn limits(&self) -> &Limits {
        &self.session.services.limits
    }

    /// Whether closing it now would cut no request or transaction short.
    pub fn is_idle(&self) -> bool {
        self.session.is_idle()
    }

    /// Whether its client waits for something that may never come, as in BLPOP.
    pub fn is_blocked(&self) -> bool {
        self.session.is_blocked()
    }
}
