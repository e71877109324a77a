//! Each id's last position, in db 0.
//!
//! The ids are spread over many small hashes. Redis packs those tightly, and never has to free or
//! move one huge key.

use std::sync::Arc;

use redis_protocol::redis_keyslot;

use crate::{
    config::EventsSettings,
    control::{ControlError, Pool},
    geo::Position,
};

pub struct Places {
    pool: Arc<Pool>,
    /// Each group has its own, since groups get to an event at different times.
    prefix: String,
}

impl Places {
    pub fn new(events: &EventsSettings, pool: &Arc<Pool>) -> Self {
        let prefix = format!("nearside:places:{}:{}:", events.group, events.topic);
        Self { pool: Arc::clone(pool), prefix }
    }

    pub async fn recall(&self, ids: &[&str]) -> Result<Vec<Option<Position>>, ControlError> {
        let mut pipeline = redis::pipe();
        for id in ids {
            pipeline.cmd("HGET").arg(self.hash_of(id)).arg(id);
        }
        let found: Vec<Option<String>> = self.pool.pipeline(&pipeline).await?;
        Ok(found.into_iter().map(|text| parse(&text?)).collect())
    }

    pub async fn remember(&self, places: &[(&str, Option<Position>)]) -> Result<(), ControlError> {
        let mut pipeline = redis::pipe();
        for (id, position) in places {
            let hash = self.hash_of(id);
            match position {
                Some(at) => pipeline.hset(hash, id, format!("{},{}", at.lat, at.lon)),
                None => pipeline.hdel(hash, id),
            };
        }
        self.pool.pipeline(&pipeline).await
    }

    fn hash_of(&self, id: &str) -> String {
        format!("{}{}", self.prefix, redis_keyslot(id.as_bytes()))
    }
}

fn parse(text: &str) -> Option<Position> {
    let (lat, lon) = text.split_once(',')?;
    Some(Position { lat: lat.parse().ok()?, lon: lon.parse().ok()? })
}
