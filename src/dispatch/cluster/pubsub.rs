//! A client's subscriptions, on lanes of their own whose frames go straight to it.
//!
//! A cluster passes ordinary messages to every node, so one lane has those channels. A sharded
//! channel needs its slot's owner, and keyspace notifications need every primary.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::{Interval, interval};

use super::{
    Lost,
    job::Job,
    lane::{Identity, Lane},
    lanes::Lanes,
};
use crate::{
    command::{Channels, Kind},
    dispatch::subscriptions::{Notice, Subscriptions},
    resp::{Frame, Output, Protocol, write},
    topology::{Redirect, Topology},
    upstream::{KeySlot, Node, slot_of},
};

const NOTIFICATIONS: [&[u8]; 2] = [b"__keyspace@", b"__keyevent@"];
const MAX_REDIRECTS: usize = 4;
const COVERAGE_CHECK_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Subscriber {
    posts: Vec<Post>,
    /// A node that has left the cluster, or a new primary, keeps messages from it without a sign.
    coverage_check: Option<Interval>,
}

struct Post {
    lane: Box<Lane>,
    /// Its confirmations of channels and patterns are the client's. Other posts only repeat them.
    is_main: bool,
    hears_events: bool,
    sharded: BTreeSet<(KeySlot, Bytes)>,
}

impl Post {
    fn is_subscribed(&self) -> bool {
        self.lane.session.conversation.as_ref().is_some_and(|one| one.is_subscribed())
    }

    fn has_slot(&self, slot: KeySlot) -> bool {
        self.sharded.range((slot, Bytes::new())..).next().is_some_and(|(first, _)| *first == slot)
    }

    fn is_on(&self, node: &Arc<Node>) -> bool {
        Arc::ptr_eq(&self.lane.session.node, node)
    }
}

impl Subscriber {
    /// Passes on the messages that have arrived, until `output` holds `room` bytes.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        topology: &Topology,
        output: &mut Output,
        room: usize,
    ) -> Result<(), Lost> {
        for at in 0..self.posts.len() {
            self.posts[at].lane.poll(cx);
            while output.len() < room
                && let Some(frame) = self.posts[at].lane.frame(cx)
            {
                self.pass_on(at, &frame, output);
            }
        }
        let mut is_intact = !self.posts.iter().any(|post| post.lane.is_closed());
        while self.coverage_check.as_mut().is_some_and(|check| check.poll_tick(cx).is_ready()) {
            is_intact &= self.hears_all(topology);
        }
        is_intact.then_some(()).ok_or(Lost)
    }

    fn hears_all(&self, topology: &Topology) -> bool {
        let is_heard = |node| self.posts.iter().any(|one| one.is_on(node) && one.hears_events);
        let mut main = self.posts.iter().filter(|post| post.is_main);
        main.all(|post| topology.may_be_member(&post.lane.session.node))
            && (self.posts.iter().all(|post| !post.hears_events)
                || topology.primaries().iter().all(|(_, shard)| is_heard(&shard.node)))
    }

    fn pass_on(&mut self, at: usize, frame: &Bytes, output: &mut Output) {
        let Some(Notice::Confirmation(kind)) = Subscriptions::default().read(Frame(frame)) else {
            return output.push_shared(frame);
        };
        let post = &mut self.posts[at];
        let (Kind::Subscribe(Channels::Sharded) | Kind::Unsubscribe(Channels::Sharded)) = kind
        else {
            return output.push(if post.is_main { frame } else { &[] });
        };
        let channel = Frame(frame).items().nth(1).and_then(Frame::text).unwrap_or_default();
        let channel = (slot_of(channel), Bytes::copy_from_slice(channel));
        match kind {
            Kind::Subscribe(_) => post.sharded.insert(channel),
            _ => post.sharded.remove(&channel),
        };
        // The node has counted only its own.
        let count_len = Frame(frame).items().last().map_or(0, |count| count.0.len());
        output.push(&frame[..frame.len() - count_len]);
        write::header(output.tail(), b':', self.posts.iter().map(|post| post.sharded.len()).sum());
    }

    fn post_on(&mut self, node: &Arc<Node>, identity: &Identity) -> usize {
        self.posts.iter().position(|post| post.is_on(node)).unwrap_or_else(|| {
            let (is_main, hears_events, sharded) = Default::default();
            self.posts.push(Post {
                lane: Lane::open(identity, node),
                is_main,
                hears_events,
                sharded,
            });
            self.posts.len() - 1
        })
    }

    /// Passes on confirmations and messages, and gives any other reply.
    async fn ask(
        &mut self,
        at: usize,
        request: &[u8],
        output: &mut Output,
    ) -> Result<Option<Bytes>, Lost> {
        self.posts[at].lane.send(request, 0);
        let mut reply = None;
        poll_fn(|cx| {
            self.posts[at].lane.poll(cx);
            while let Some(frame) = self.posts[at].lane.frame(cx) {
                match Subscriptions::default().read(Frame(&frame)) {
                    Some(_) => self.pass_on(at, &frame, output),
                    None => reply = Some(frame),
                }
            }
            match &self.posts[at].lane {
                lane if lane.is_closed() => Poll::Ready(Err(Lost)),
                lane if lane.is_quiet() => Poll::Ready(Ok(reply.take())),
                _ => Poll::Pending,
            }
        })
        .await
    }

    async fn run(
        &mut self,
        job: &Job,
        identity: &Identity,
        output: &mut Output,
    ) -> Result<(), Lost> {
        let reply = match job.kind {
            Kind::Subscribe(Channels::Sharded) | Kind::Unsubscribe(Channels::Sharded) => {
                self.run_sharded(job, identity, output).await?
            }
            Kind::Subscribe(_) | Kind::Unsubscribe(_) => {
                self.run_plain(job, identity, output).await?
            }
            _ => {
                let at = self.posts.iter().position(Post::is_subscribed).ok_or(Lost)?;
                let reply = self.ask(at, &job.request(), output).await?;
                // A node redirects a command before it sees that a subscriber may not run it.
                reply.map(|reply| Redirect::in_reply(&reply).map_or(reply, |_| out_of_context(job)))
            }
        };
        reply.inspect(|reply| output.push(reply));
        Ok(())
    }

    async fn run_sharded(
        &mut self,
        job: &Job,
        identity: &Identity,
        output: &mut Output,
    ) -> Result<Option<Bytes>, Lost> {
        let (topology, request) = (&identity.services.topology, job.request());
        let Some(slot) = job.parcel.slot else {
            let mut holders: Vec<_> =
                (0..self.posts.len()).filter(|at| !self.posts[*at].sharded.is_empty()).collect();
            if holders.is_empty() || matches!(job.kind, Kind::Subscribe(_)) {
                holders = vec![self.post_on(&topology.home().node, identity)];
            }
            for at in holders {
                if let Some(refusal) = self.ask(at, &request, output).await? {
                    return Ok(Some(refusal));
                }
            }
            return Ok(None);
        };
        // A demoted primary goes on serving the channels that it has.
        let holder = self.posts.iter().position(|post| post.has_slot(slot));
        let mut at =
            holder.unwrap_or_else(|| self.post_on(&topology.shard_of_slot(slot).node, identity));
        for _ in 0..MAX_REDIRECTS {
            let reply = self.ask(at, &request, output).await?;
            let Some(redirect) = reply.as_deref().and_then(Redirect::in_reply) else {
                return Ok(reply);
            };
            let shard = topology.follow(&redirect, self.posts[at].lane.session.node.dialer());
            at = self.post_on(&shard.node, identity);
        }
        Ok(Some(write::error("TRYAGAIN nearside: the channel's slot is moving")))
    }

    async fn run_plain(
        &mut self,
        job: &Job,
        identity: &Identity,
        output: &mut Output,
    ) -> Result<Option<Bytes>, Lost> {
        let topology = &identity.services.topology;
        let mut events: Vec<&[u8]> = vec![&job.args[0]];
        events.extend(
            job.args[1..].iter().map(|one| &one[..]).filter(|one| names_notifications(one)),
        );
        // Awaited in any case: until then, the only node known may go by another name in the cluster.
        let wants_events = matches!(job.kind, Kind::Subscribe(_)) && events.len() > 1;
        let others = match topology.census().await {
            Ok(census) if wants_events => census.primaries,
            Err(unknown) if wants_events => return Ok(Some(write::refusal(unknown))),
            _ => Vec::new(),
        };
        let main = self.posts.iter().position(|post| post.is_main);
        let main = main.unwrap_or_else(|| self.post_on(&topology.home().node, identity));
        self.posts[main].is_main = true;
        self.coverage_check.get_or_insert_with(|| interval(COVERAGE_CHECK_EVERY));
        if let Some(refusal) = self.ask(main, &job.request(), output).await? {
            return Ok(Some(refusal));
        }
        for shard in others {
            let at = self.post_on(&shard.node, identity);
            self.posts[at].hears_events = true;
        }
        if events.len() > 1 || job.args.len() == 1 {
            for at in (0..self.posts.len()).filter(|at| *at != main) {
                let is_refused = self.posts[at].hears_events
                    && self.ask(at, &write::encoded(&events), output).await?.is_some();
                if is_refused {
                    return Err(Lost);
                }
            }
        }
        Ok(None)
    }
}

/// Whether a channel or a pattern is meant for keyspace notifications.
fn names_notifications(name: &[u8]) -> bool {
    let before_wildcard = memchr::memchr3(b'*', b'?', b'[', name).map(|end| &name[..end]);
    let opens = |prefix: &[u8]| {
        before_wildcard
            .is_some_and(|start| start.starts_with(b"__key") && prefix.starts_with(start))
    };
    NOTIFICATIONS.into_iter().any(|prefix| name.starts_with(prefix) || opens(prefix))
}

fn out_of_context(job: &Job) -> Bytes {
    let name = job.args[0].to_ascii_lowercase();
    let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
    let name = name.escape_ascii();
    write::error(&format!("ERR Can't execute '{name}': only {allowed} are allowed in this context"))
}

impl Lanes {
    /// Whether Redis would take nothing but pub/sub commands from this client.
    #[inline]
    pub fn is_captive(&self) -> bool {
        self.identity.profile.protocol == Protocol::Resp2
            && self.subscriber.as_ref().is_some_and(|one| one.posts.iter().any(Post::is_subscribed))
    }

    pub async fn run_as_subscriber(&mut self, job: Job) -> Result<Bytes, Lost> {
        let (subscriber, mut output) = (self.subscriber.get_or_insert_default(), Output::default());
        subscriber.run(&job, &self.identity, &mut output).await?;
        self.subscriber.take_if(|subscriber| !subscriber.posts.iter().any(Post::is_subscribed));
        Ok(output.into_bytes())
    }

    /// Repeats an accepted change of the connection, and gives the messages that came meanwhile.
    pub async fn configure_subscriber(&mut self, job: &Job) -> Result<Bytes, Lost> {
        let mut output = Output::default();
        if let Some(subscriber) = &mut self.subscriber {
            for at in 0..subscriber.posts.len() {
                let reply = subscriber.ask(at, &job.request(), &mut output).await?;
                reply.filter(|reply| !Frame(reply).is_error()).ok_or(Lost)?;
            }
        }
        Ok(output.into_bytes())
    }
}
