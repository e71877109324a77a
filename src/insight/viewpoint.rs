//! The connection that is sampled.

use std::sync::Arc;

use crate::{
    config::{Credentials, Settings},
    resp::Protocol,
    topology::Topology,
    upstream::{Link, User},
};

#[derive(Clone, Copy)]
pub struct Viewpoint<'a> {
    pub settings: &'a Settings,
    pub topology: &'a Topology,
    /// `None` until Redis has let it in.
    pub who: Option<Who<'a>>,
    pub protocol: Protocol,
    pub db: u32,
}

#[derive(Clone, Copy)]
pub enum Who<'a> {
    User(&'a User),
    /// These credentials make a user on each node.
    InCluster(&'a Option<Credentials>),
}

impl<'a> Viewpoint<'a> {
    /// Its own user's link to the key's node.
    pub(super) fn link_for(&self, key: &[u8]) -> Option<Arc<Link>> {
        match self.who? {
            Who::User(user) => Some(Arc::clone(user.link())),
            Who::InCluster(credentials) => {
                Some(Arc::clone(self.topology.shard_of(key).node.known_user(credentials)?.link()))
            }
        }
    }

    pub(super) fn user_name(&self) -> Option<&'a [u8]> {
        Some(match self.who? {
            Who::User(user) => user.link().user(),
            Who::InCluster(credentials) => credentials.as_ref().map_or(b"default", |one| &one.user),
        })
    }
}
