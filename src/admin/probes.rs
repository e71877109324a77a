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

async fn breaker(State(dispatcher): State<Arc<Dispatcher>>) -> (StatusCode, String) {
    let state = dispatcher.services().topology.home().node.health().state();
    let is_open = state == breaker::State::Open;
    (if is_open { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }, format!("{state}\n"))
}
