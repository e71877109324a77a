//! Loads a cache key's value from the HTTP service behind Redis.
//!
//! Build one [`Origin`] for each rule that names one, at start-up and in `check`, since it refuses
//! templates that no key could fill safely. [`Origin::load`] makes one call, never retries, and
//! ends within the rule's timeout. Dropping its future abandons the call.
//!
//! The caller does the rest: it checks the client's rights, coalesces, holds the lease, and stores
//! a [`Loaded::Value`] for [`OriginSettings::ttl_of`] and a [`Loaded::NotFound`] for
//! `not_found_ttl`. A [`Loaded::Failed`] is never stored, and counts against a breaker only if
//! [`Failure::is_outage`]. No error holds a key, a URL or a header, so all of them can be logged.

mod json_path;
mod place;
mod request;
#[cfg(test)]
mod tests;

use std::{error::Error, time::Duration};

use bytes::Bytes;
use reqwest::{Client, StatusCode, redirect};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use self::request::RequestTemplate;
use crate::config::{JsonStep, OriginSettings};

#[derive(Debug, PartialEq, Eq)]
pub enum Loaded {
    Value(Bytes),
    /// A 404, or a null at the JSON path.
    NotFound,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing was sent.
    #[error("the key cannot be sent to the origin: {0}")]
    BadKey(&'static str),
    /// Nothing was sent.
    #[error("the origin had as many calls as it may for the whole timeout")]
    Busy,
    #[error("the origin did not answer in time")]
    Timeout,
    #[error("the origin cannot be reached: {0}")]
    Unreachable(String),
    #[error("the origin answered with status {0}")]
    Status(u16),
    #[error("the origin's reply is larger than max_size")]
    TooLarge,
    #[error("the origin's reply is not JSON, or has nothing at json_path")]
    NoSuchPath,
}

impl Failure {
    /// Whether it says that the origin is unwell. A client can cause the others by its choice of key.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Timeout | Self::Unreachable(_) | Self::Status(429 | 500..))
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(root_cause(error))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("origin.{0}")]
    Template(&'static str),
    #[error("the origin's HTTP client cannot start: {0}")]
    Client(String),
}

pub struct Origin {
    client: Client,
    request: RequestTemplate,
    json_path: Option<Vec<JsonStep>>,
    timeout: Duration,
    max_size: usize,
    turns: Semaphore,
}

impl Origin {
    pub fn new(settings: &OriginSettings) -> Result<Self, SetupError> {
        let request = RequestTemplate::new(settings).map_err(SetupError::Template)?;
        // Fails only if there already is a provider.
        #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder()
            .user_agent(concat!("nearside/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .pool_max_idle_per_host(settings.concurrency);
        if !request.uses_tls {
            // Plain HTTP must work on a host that has no CA certificates.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build().map_err(|error| SetupError::Client(root_cause(error)))?,
            request,
            json_path: settings.json_path.clone(),
            timeout: settings.timeout,
            max_size: settings.max_size,
            turns: Semaphore::new(settings.concurrency),
        })
    }

    /// Whether `key` can be sent at all. One that cannot is not worth a lease.
    pub fn accepts(&self, key: &[u8]) -> bool {
        self.request.fill(&self.client, key).is_ok()
    }

    pub async fn load(&self, key: &[u8]) -> Loaded {
        self.try_load(key).await.unwrap_or_else(Loaded::Failed)
    }

    async fn try_load(&self, key: &[u8]) -> Result<Loaded, Failure> {
        let request = self.request.fill(&self.client, key).map_err(Failure::BadKey)?;
        let deadline = Instant::now() + self.timeout;
        let turn = timeout_at(deadline, self.turns.acquire()).await;
        let _turn = turn.ok().filter(|_| Instant::now() < deadline).ok_or(Failure::Busy)?;
        let body = timeout_at(deadline, self.call(request)).await.or(Err(Failure::Timeout))??;
        match (body, &self.json_path) {
            (None, _) => Ok(Loaded::NotFound),
            (Some(body), None) => Ok(Loaded::Value(body.into_boxed_slice().into())),
            (Some(body), Some(path)) => json_path::pick(&body, path).ok_or(Failure::NoSuchPath),
        }
    }

    async fn call(&self, request: reqwest::RequestBuilder) -> Result<Option<Vec<u8>>, Failure> {
        let mut response = request.send().await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(None),
            status => return Err(Failure::Status(status.as_u16())),
        }
        if response.content_length().is_some_and(|length| length > self.max_size as u64) {
            return Err(Failure::TooLarge);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > self.max_size {
                return Err(Failure::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body))
    }
}

fn root_cause(error: reqwest::Error) -> String {
    let mut cause: &dyn Error = &error.without_url();
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
