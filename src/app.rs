//! Builds the parts, owns their tasks, and stops them on a signal.

use std::{io, sync::Arc};

use tokio::{
    net::TcpListener,
    runtime::Builder,
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
    task::JoinSet,
};

use crate::{
    admin,
    config::{Address, Limits, Settings},
    dispatch::Dispatcher,
    fill::leases,
    frontend::Listener,
};

const OWN_DESCRIPTORS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {0}: {1}")]
    Listen(String, io::Error),
    #[error("cannot start: {0}")]
    Runtime(#[from] io::Error),
    #[error(transparent)]
    Leases(#[from] leases::SetupError),
    #[cfg(feature = "kafka")]
    #[error(transparent)]
    Events(#[from] crate::events::SetupError),
    #[cfg(not(feature = "kafka"))]
    #[error("[[events]] needs a build with the Cargo feature kafka")]
    NoKafka,
}

/// Serves until SIGINT or SIGTERM.
pub fn run(settings: &Settings) -> Result<(), StartError> {
    // One thread needs no work stealing, and is faster without it.
    let mut runtime = if settings.threads == 1 {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    let runtime = runtime.worker_threads(settings.threads).enable_all().build()?;
    let outcome = runtime.block_on(serve(settings));
    // A consumer may still be blocked on a Kafka that is down.
    runtime.shutdown_background();
    outcome
}

/// Clients must not take every descriptor, or the sidecar could not reconnect to Redis.
fn client_limit(settings: &Settings) -> io::Result<usize> {
    let Limits { clients, pinned_links, .. } = settings.limits;
    let descriptors =
        rlimit::increase_nofile_limit((clients + pinned_links + OWN_DESCRIPTORS) as u64)? as usize;
    let possible = descriptors.saturating_sub(OWN_DESCRIPTORS).max(descriptors / 2);
    if possible < clients {
        tracing::warn!(descriptors, "the limit on open files allows only {possible} clients");
    }
    Ok(possible.min(clients))
}

async fn serve(settings: &Settings) -> Result<(), StartError> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let bind = |address: &_| {
        Listener::bind(address).map_err(|error| StartError::Listen(address.to_string(), error))
    };
    let listeners = settings.listen.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<_> = listeners.iter().map(|listener| listener.address.to_string()).collect();

    let dispatcher = Dispatcher::start(settings)?;
    let services = dispatcher.services();
    #[cfg(feature = "kafka")]
    let consumers = crate::invalidate::Consumers::start(
        settings,
        &services.topology.home().control,
        services.leases.as_ref(),
    )?;
    #[cfg(not(feature = "kafka"))]
    if !settings.events.is_empty() {
        return Err(StartError::NoKafka);
    }
    let mut tasks = JoinSet::new();
    let mut admin_address = "off".to_owned();
    if let Some(address) = settings.admin {
        let listener = TcpListener::bind(address)
            .await
            .map_err(|error| StartError::Listen(address.to_string(), error))?;
        admin_address = listener.local_addr()?.to_string();
        let serving = admin::serve(listener, Arc::clone(&dispatcher));
        tasks.spawn(async { drop(serving.await) });
    }
    let room = Arc::new(Semaphore::new(client_limit(settings)?));
    for listener in listeners {
        tasks.spawn(listener.serve(Arc::clone(&dispatcher), Arc::clone(&room)));
    }
    if let Address::Standalone { size } = settings.upstream.address {
        tracing::warn!(bytes = size, "standalone: there is no Redis, and nothing is saved");
    }
    tracing::info!(listen = %addresses.join(","),
        upstream = %settings.upstream,
        admin = %admin_address,
        l1_bytes = settings.l1.size,
        consistency = %settings.consistency,
        threads = settings.threads,
        "Nearside {} is ready",
        env!("CARGO_PKG_VERSION"),
    );
    tokio::select! {
        () = dispatcher.tidy() => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if let Some(leases) = &services.leases {
        leases.hand_over().await;
    }
    tasks.shutdown().await;
    #[cfg(feature = "kafka")]
    consumers.stop().await;
    Ok(())
}
