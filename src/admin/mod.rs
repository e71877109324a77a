//! The HTTP address for operators.

mod history;
mod page;
mod probes;
mod status;
mod viewer;

use std::{io, net::SocketAddr, sync::Arc};

use axum::{http::header::CONTENT_TYPE, routing::get};
pub use probes::begin_draining;
use tokio::net::TcpListener;

use crate::{dispatch::Dispatcher, telemetry};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn serve(listener: TcpListener, dispatcher: Arc<Dispatcher>) -> io::Result<()> {
    let history = Arc::new(history::History::default());
    let metrics = async || ([(CONTENT_TYPE, PROMETHEUS_TEXT)], telemetry::prometheus());
    let routes = probes::routes()
        .route("/metrics", get(metrics))
        .merge(page::routes())
        .merge(status::routes(Arc::clone(&history)))
        .with_state(dispatcher);
    tokio::select! {
        served = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()) => served,
        () = history.record() => Ok(()),
    }
}
