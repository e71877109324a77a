//! The HTTP address for operators.

use std::{io, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::net::TcpListener;

use crate::{breaker::State, dispatch::Dispatcher, telemetry};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn serve(listener: TcpListener, dispatcher: Arc<Dispatcher>) -> io::Result<()> {
    let metrics = async || ([(CONTENT_TYPE, PROMETHEUS_TEXT)], telemetry::prometheus());
    let breaker = async move || {
        let state = dispatcher.services().topology.home().node.health().state();
        let status =
            if state == State::Open { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
        (status, format!("{state}\n"))
    };
    axum::serve(
        listener,
        Router::new().route("/metrics", get(metrics)).route("/breaker", get(breaker)),
    )
    .await
}
