//! A round of a connection that [`crate::insight`] watches.

use std::task::Context;

use super::{Handler, Input, Turn};
use crate::{
    insight::{Sample, Viewpoint, Who},
    resp::Output,
};

impl Handler {
    /// For a round that was drawn with this `weight`, or that may bring the reply to one that was.
    #[cold]
    pub(super) fn serve_sampled(
        &mut self,
        weight: Option<u32>,
        cx: &mut Context<'_>,
        input: &mut Input,
        output: &mut Output,
    ) -> Turn {
        let (offset, written, unstarted) =
            (input.offset(), output.len(), &input.buffer[input.next..]);
        let weight = weight.filter(|_| !unstarted.is_empty());
        let mut sample = weight.map(|weight| Sample::take(weight, unstarted, self.viewpoint()));
        let mut awaited = self.awaited.take();
        if awaited.is_none() && self.is_idle() {
            awaited = sample.as_mut().and_then(Sample::await_first_reply);
        }
        let turn = self.serve(cx, input, output);
        let (added, view) = (output.len().saturating_sub(written), self.viewpoint());
        awaited.take_if(|awaited| awaited.notice(output, added, view));
        if let Some(sample) = sample {
            sample.record(input.offset().saturating_sub(offset) as usize, added > 0, view);
        }
        self.awaited = awaited;
        turn
    }

    fn viewpoint(&self) -> Viewpoint<'_> {
        let (client, router) = (&self.session.client, self.router.as_deref());
        let services = router.map_or(&self.session.services, |router| &router.services);
        let (who, profile) = match router.and_then(|router| router.login()) {
            Some((credentials, profile)) => (Some(Who::InCluster(credentials)), profile),
            None => (client.user.as_deref().map(Who::User), &client.profile),
        };
        let (settings, topology) = (&services.settings, &*services.topology);
        Viewpoint { settings, topology, who, protocol: profile.protocol, db: profile.db }
    }
}
