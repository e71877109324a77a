//! Requests that run alone, since they need several nodes or change what later ones mean.

use bytes::Bytes;

use super::{Lost, lanes::Lanes, layout, parcel::Parcel};
use crate::{
    command::{Command, Kind, Spread},
    dispatch::client::Change,
    resp::{Frame, Request, write},
};

pub struct Job {
    pub kind: Kind,
    pub spread: Spread,
    pub parcel: Parcel,
    pub args: Vec<Bytes>,
    /// Whether it asks for other credentials, another protocol, db or name.
    pub configures: bool,
}

impl Job {
    pub fn new(command: &Command, request: &Request<'_>) -> Self {
        let (kind, parcel) = (command.kind_of(request), Parcel::of(command, request));
        let args =
            (0..request.count()).map(|at| parcel.requests.slice(request.range(at))).collect();
        let configures = kind != Kind::Reset && Change::asked_by(kind, request).is_some();
        Self { kind, spread: command.spread(request), parcel, args, configures }
    }

    pub fn request(&self) -> Bytes {
        self.parcel.requests.clone()
    }

    /// For a command that has no meaning across nodes.
    pub fn refusal(&self) -> Bytes {
        let words = if self.args.len() > 1 && self.kind != Kind::Monitor { 2 } else { 1 };
        let is_word = |arg: &&Bytes| arg.len() < 32 && arg.iter().all(u8::is_ascii_alphabetic);
        let name = self.args[..words].iter().take_while(is_word).map(|word| word.escape_ascii());
        let name = name.map(|word| word.to_string().to_uppercase()).collect::<Vec<_>>().join(" ");
        write::refusal(format!("{name} acts on one node of the cluster; send it to that node"))
    }
}

impl Lanes {
    pub async fn run(&mut self, job: Job) -> Result<Bytes, Lost> {
        if self.transaction.is_some() {
            return self.continue_transaction(job).await;
        }
        if matches!(job.kind, Kind::Subscribe(_) | Kind::Unsubscribe(_)) || self.is_captive() {
            return self.run_as_subscriber(job).await;
        }
        match (job.kind, job.spread) {
            (_, Spread::Refused) => Ok(job.refusal()),
            (_, Spread::Needless) => Ok(Bytes::from_static(write::OK)),
            (_, Spread::Everywhere(merge)) => self.run_everywhere(job, merge).await,
            (_, Spread::Scan) => self.scan(job).await,
            (_, Spread::Layout(question)) => {
                // Redis judges the client's rights and the arguments.
                let home = self.open_for(None);
                let reply = self.call(home, job.request()).await?;
                Ok(layout::answer(question, reply, &self.identity))
            }
            (Kind::Wait, _) => self.wait(job).await,
            (Kind::Multi, _) => self.begin_transaction(job).await,
            (Kind::Watch, _) => self.watch(job).await,
            (Kind::Unwatch, _) => self.unwatch(job).await,
            _ => self.configure(job).await,
        }
    }

    /// One node judges the change, and the other lanes follow.
    async fn configure(&mut self, job: Job) -> Result<Bytes, Lost> {
        let home = self.open_for(None);
        let reply = self.call(home, job.request()).await?;
        let lane = self.lane(home)?;
        if Frame(&reply).is_error() {
            return if lane.is_closed() { Err(Lost) } else { Ok(reply) };
        }
        let client = &lane.session.client;
        let credentials = client.user.as_ref().and_then(|user| user.credentials().cloned());
        self.identity.profile = client.profile.clone();
        let has_logged_in = self.identity.credentials != credentials;
        self.identity.credentials = credentials;

        let (identity, lanes) = self.all();
        let mut pinned = Vec::new();
        for lane in lanes.filter(|lane| lane.session.node.id() != home && !lane.is_closed()) {
            if lane.session.conversation.is_some() {
                pinned.push(Parcel::plain(job.request(), lane.session.node.id()));
                continue;
            }
            lane.session.client.profile.clone_from(&identity.profile);
            lane.session.client.follow_db(&lane.session.node);
            if has_logged_in {
                lane.log_in(identity);
            }
        }
        self.exchange(&mut pinned).await?;
        if pinned.iter().any(|parcel| Frame(&parcel.last_reply()).is_error()) {
            return Err(Lost);
        }
        let messages = self.configure_subscriber(&job).await?;
        Ok([messages, reply].concat().into())
    }
}
