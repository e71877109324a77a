//! Builds the parts, owns their tasks, and reloads or stops them on a signal.

mod check;
mod events;
mod health;
mod reload;
mod room;
mod shutdown;
mod summary;

use std::{io, sync::Arc};

pub use check::check;
use events::Events;
pub use health::ask_health;
use room::Room;
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};

use crate::{
    admin,
    config::{Address, Cgroup, Cli, ConfigError, ListenAddr, Settings, UserRole},
    dispatch::Dispatcher,
    doctor::{self, Exposed, Report},
    fill::leases,
    frontend::{Drain, Listener, Stage},
    tls,
};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Settings(#[from] ConfigError),
    #[error(transparent)]
    Exposed(#[from] Exposed),
    #[error("cannot listen on {0}: {1}")]
    Listen(String, io::Error),
    #[error("cannot listen on both {0} and {1}: give each of listen and admin its own address")]
    Clash(ListenAddr, ListenAddr),
    #[error("cannot start: {0}")]
    Runtime(#[from] io::Error),
    #[error(transparent)]
    Leases(#[from] leases::SetupError),
    #[cfg(feature = "kafka")]
    #[error(transparent)]
    Events(#[from] crate::events::SetupError),
}

/// Serves until SIGINT or SIGTERM. On SIGHUP, `cli` gives the settings again.
pub fn run(cli: Cli, settings: &Settings) -> Result<(), StartError> {
    warn_of_doubts(settings);
    let runtime = runtime(settings.threads)?;
    let outcome = runtime.block_on(serve(Arc::new(cli), settings));
    // A consumer may still be blocked on a Kafka that is down.
    runtime.shutdown_background();
    outcome
}

pub fn examine(settings: &Settings, role: Option<UserRole>) -> io::Result<Report> {
    let runtime = runtime(1)?;
    let report = runtime.block_on(doctor::examine(settings, role));
    // A look-up of a host name may still be blocked.
    runtime.shutdown_background();
    Ok(report)
}

fn runtime(threads: usize) -> io::Result<Runtime> {
    // One thread needs no work stealing, and is faster without it.
    let mut runtime =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.worker_threads(threads).enable_all().build()
}

async fn serve(cli: Arc<Cli>, settings: &Settings) -> Result<(), StartError> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut sidecar = Sidecar::start(settings).await?;
    let dispatcher = Arc::clone(&sidecar.dispatcher);
    let life = async {
        let reloads = async {
            while hangup.recv().await.is_some() {
                sidecar.reload(&cli).await;
            }
        };
        tokio::select! {
            () = reloads => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        // Only a second Ctrl-C hurries it, since some supervisors deliver their SIGTERM twice.
        sidecar.shut_down(async { _ = interrupt.recv().await }).await;
    };
    tokio::select! {
        () = dispatcher.tidy() => {}
        () = life => {}
    }
    Ok(())
}

struct Sidecar {
    dispatcher: Arc<Dispatcher>,
    events: Events,
    room: Room,
    drain: watch::Sender<Stage>,
    /// Each ends once it has been drained of its clients.
    listeners: JoinSet<()>,
    /// Answers until the very end.
    _admin: JoinSet<io::Result<()>>,
}

impl Sidecar {
    async fn start(settings: &Settings) -> Result<Self, StartError> {
        doctor::check_exposure(settings).await?;
        let bind = |address: &_| {
            Listener::bind(address).map_err(|error| StartError::Listen(address.to_string(), error))
        };
        let bound = settings.listen.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
        let addresses: Vec<_> = bound.iter().map(|listener| listener.address.to_string()).collect();

        let dispatcher = Dispatcher::start(settings)?;
        let mut events = Events::default();
        events.follow(&dispatcher.services())?;
        let (mut admin, mut admin_address) = (JoinSet::new(), "off".to_owned());
        if let Some(address) = settings.admin {
            let listener = TcpListener::bind(address)
                .await
                .map_err(|error| StartError::Listen(address.to_string(), error))?;
            admin_address = listener.local_addr()?.to_string();
            admin.spawn(admin::serve(listener, Arc::clone(&dispatcher)));
        }
        let mut room = Room::default();
        room.resize(room::client_limit(&settings.limits)?);
        let (drain, draining) = Drain::new();
        let serve = |listener: Listener| {
            listener.serve(Arc::clone(&dispatcher), room.places(), draining.clone())
        };
        let listeners = bound.into_iter().map(serve).collect();
        announce(settings, &addresses.join(","), &admin_address);
        Ok(Self { dispatcher, events, room, drain, listeners, _admin: admin })
    }
}

/// Points out what is allowed, and probably not meant.
fn warn_of_doubts(settings: &Settings) {
    tls::warn_of_dates(settings);
    for variable in Settings::unknown_variables() {
        tracing::warn!(%variable, "no setting has this variable, so it is ignored");
    }
    if let Address::Standalone { size } = settings.upstream.address {
        tracing::warn!(bytes = size, "standalone: there is no Redis, and nothing is saved");
    }
    if let Some(limit) = Cgroup::memory_limit().filter(|limit| settings.l1.size >= *limit) {
        tracing::warn!(limit, "l1.size does not fit in the container's memory limit");
    }
}

fn announce(settings: &Settings, listen: &str, admin: &str) {
    tracing::info!(
        %listen,
        upstream = %settings.upstream,
        %admin,
        l1_bytes = settings.l1.size,
        consistency = %settings.consistency,
        threads = settings.threads,
        "Nearside {} is ready",
        env!("CARGO_PKG_VERSION"),
    );
}
