//! The HTTP address for operators.

use std::io;

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use tokio::net::TcpListener;

use crate::telemetry;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn serve(listener: TcpListener) -> io::Result<()> {
    let metrics = async || ([(CONTENT_TYPE, PROMETHEUS_TEXT)], telemetry::prometheus());
    axum::serve(listener, Router::new().route("/metrics", get(metrics))).await
}
