//! Each id's last position, in db 0.
//!
//! The ids are spread over many small hashes. Redis packs those tightly, and never has to free or
//! move one huge key.

use crate::{
    config::EventsSettings,
    control::{Call, ControlError, Router},
    geo::Position,
    upstream::slot_of,
};

pub struct Places {
    router: Router,
    /// Each group has its own, since groups get to an event at different times.
    prefix: String,
}

impl Places {
    pub fn new(events: &EventsSettings, router: &Router) -> Self {
        let prefix = format!("nearside:places:{}:{}:", events.group, events.topic);
        Self { router: router.clone(), prefix }
    }

    pub async fn recall(&self, ids: &[&str]) -> Vec<Result<Option<Position>, ControlError>> {
        let calls: Vec<_> =
            ids.iter().map(|id| Call::new("HGET", self.hash_of(id)).arg(id)).collect();
        let found = self.router.ask_all::<Option<String>>(0, &calls).await;
        found.into_iter().map(|text| Ok(text?.as_deref().and_then(parse))).collect()
    }

    pub async fn remember(&self, places: &[(&str, Option<Position>)]) -> Result<(), ControlError> {
        let call = |(id, position): &(&str, Option<Position>)| match position {
            Some(at) => {
                Call::new("HSET", self.hash_of(id)).arg(id).arg(format!("{},{}", at.lat, at.lon))
            }
            None => Call::new("HDEL", self.hash_of(id)).arg(id),
        };
        let calls: Vec<_> = places.iter().map(call).collect();
        self.router.ask_all::<()>(0, &calls).await.into_iter().collect()
    }

    fn hash_of(&self, id: &str) -> String {
        format!("{}{}", self.prefix, slot_of(id.as_bytes()))
    }
}

fn parse(text: &str) -> Option<Position> {
    let (lat, lon) = text.split_once(',')?;
    Some(Position { lat: lat.parse().ok()?, lon: lon.parse().ok()? })
}
