//! What an orchestrator or a gateway asks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::{breaker, dispatch::Dispatcher};

static IS_DRAINING: AtomicBool = AtomicBool::new(false);

/// Makes `/readyz` answer 503 for the rest of the process's life. Keep serving HTTP meanwhile.
pub fn begin_draining() {
    IS_DRAINING.store(true, Relaxed);
}

pub(super) fn is_draining() -> bool {
    IS_DRAINING.load(Relaxed)
}

pub(super) fn routes() -> Router<Arc<Dispatcher>> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/breaker", get(breaker))
}

/// Redis has no say: every pod shares it, so its outage would take them all out of service at once.
async fn readiness() -> (StatusCode, &'static str) {
    match is_draining() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        false => (StatusCode::OK, "ready\n"),
    }
}

/// The worst state among the primaries and, if there are several, that of each.
async fn breaker(State(dispatcher): State<Arc<Dispatcher>>) -> (StatusCode, String) {
    let primaries = dispatcher.services().topology.primaries();
    let nodes = primaries.iter().map(|(_, shard)| (shard.node.id(), shard.node.health().state()));
    let nodes: Vec<_> = nodes.collect();
    let worst = [breaker::State::Open, breaker::State::HalfOpen]
        .into_iter()
        .find(|bad| nodes.iter().any(|(_, state)| state == bad))
        .unwrap_or_default();
    let mut text = format!("{worst}\n");
    if nodes.len() > 1 {
        text.extend(nodes.iter().map(|(id, state)| format!("node {id}: {state}\n")));
    }
    let is_open = worst == breaker::State::Open;
    (if is_open { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }, text)
}
