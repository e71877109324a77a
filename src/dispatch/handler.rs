//! What a client connection talks to: a session, or in front of a cluster, a router.

use std::{sync::Arc, task::Context};

use super::{Arrival, Dispatcher, Input, Turn, cluster::Router, session::Session};
use crate::{config::Limits, insight, resp::Output};

pub struct Handler {
    dispatcher: Arc<Dispatcher>,
    /// Serves a cluster's client only until it has been let in.
    pub(super) session: Session,
    pub(super) router: Option<Box<Router>>,
    pub(super) awaited: Option<Box<insight::Awaited>>,
}

impl Handler {
    pub fn new(dispatcher: Arc<Dispatcher>, arrival: Arrival) -> Self {
        let session = Session::new(dispatcher.services(), arrival);
        Self { session, dispatcher, router: None, awaited: None }
    }

    /// Does all that can be done now.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>, input: &mut Input, output: &mut Output) -> Turn {
        match insight::draw() {
            None if self.awaited.is_none() => self.serve(cx, input, output),
            weight => self.serve_sampled(weight, cx, input, output),
        }
    }

    #[inline]
    pub(super) fn serve(
        &mut self,
        cx: &mut Context<'_>,
        input: &mut Input,
        output: &mut Output,
    ) -> Turn {
        if self.session.services.is_replaced() {
            self.session.renew(self.dispatcher.services());
        }
        loop {
            if let Some(router) = &mut self.router {
                if router.services.is_replaced() {
                    router.renew(self.dispatcher.services());
                }
                let turn = router.poll(cx, input, output);
                let Some(profile) = router.leaves_with() else { return turn };
                self.session.client.profile.clone_from(profile);
                self.router = None;
            }
            self.session.avoid_dead_node();
            let turn = self.session.poll(cx, input, output);
            if !(self.session.needs_a_router() && self.session.is_idle()) {
                return turn;
            }
            let unused = Session::new(self.dispatcher.services(), self.arrival());
            self.router = Some(Router::succeeding(&std::mem::replace(&mut self.session, unused)));
        }
    }

    pub fn arrival(&self) -> Arrival {
        self.session.arrival()
    }

    pub fn limits(&self) -> &Limits {
        &self.session.services.limits
    }

    /// Whether closing it now would cut no request or transaction short.
    pub fn is_idle(&self) -> bool {
        self.router.as_ref().map_or_else(|| self.session.is_idle(), |router| router.is_idle())
    }

    /// Whether its client waits for something that may never come, as in BLPOP.
    pub fn is_blocked(&self) -> bool {
        self.router.as_ref().map_or_else(|| self.session.is_blocked(), |router| router.is_blocked())
    }
}
