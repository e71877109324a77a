//! The HTTP address for operators.

mod probes;

use std::{io, sync::Arc};

use axum::{http::header::CONTENT_TYPE, routing::get};
pub use probes::begin_draining;
use tokio::net::TcpListener;

use crate::{dispatch::Dispatcher, telemetry};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn serve(listener: TcpListener, dispatcher: Arc<Dispatcher>) -> io::Result<()> {
    let metrics = async || ([(CONTENT_TYPE, PROMETHEUS_TEXT)], telemetry::prometheus());
    let routes = probes::routes().route("/metrics", get(metrics));
    axum::serve(listener, routes.with_state(dispatcher)).await
}
