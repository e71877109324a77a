//! Accepts clients on one address, up to the limit that all addresses share.

use std::{
    io,
    os::unix::fs::FileTypeExt,
    path::Path,
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, UnixListener},
    sync::Semaphore,
    task::JoinSet,
};

use super::{Drain, METRICS, Stage, connection};
use crate::{
    clock::Time,
    config::{ListenAddr, ListenTls},
    dispatch::{Arrival, Dispatcher, Handler},
    resp::Output,
    socket::Socket,
    telemetry::Throttle,
    tls,
};

const BACKLOG: u32 = 4096;
/// An error such as running out of descriptors lasts until a client leaves.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub struct Listener {
    socket: Accepting,
    /// As bound, so with the real port.
    pub address: ListenAddr,
}

enum Accepting {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub fn bind(address: &ListenAddr) -> io::Result<Self> {
        LazyLock::force(&METRICS);
        match address {
            ListenAddr::Tcp(address) => {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                // Accepted sockets inherit it, so a client whose host vanishes is noticed.
                socket.set_keepalive(true)?;
                socket.bind(*address)?;
                let listener = socket.listen(BACKLOG)?;
                Ok(Self {
                    address: ListenAddr::Tcp(listener.local_addr()?),
                    socket: Accepting::Tcp(listener),
                })
            }
            ListenAddr::Unix(path) => {
                if is_abandoned_socket(path) {
                    std::fs::remove_file(path)?;
                }
                Ok(Self {
                    socket: Accepting::Unix(UnixListener::bind(path)?),
                    address: address.clone(),
                })
            }
        }
    }

    /// Owns its connections: it ends when `drain` has closed them, and they close if it is dropped.
    pub async fn serve(self, dispatcher: Arc<Dispatcher>, room: Arc<Semaphore>, drain: Drain) {
        let (mut connections, log) = (JoinSet::new(), Throttle::default());
        let handshake_log = Arc::<Throttle>::default();
        loop {
            let accepted = tokio::select! {
                accepted = self.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                () = drain.past(Stage::Serving) => break,
            };
            let (socket, arrival) = match accepted {
                Ok(client) => client,
                Err(error) => {
                    if log.allows(Time::now()) {
                        tracing::warn!(listen = %self.address, %error, "cannot accept a client");
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            let tls = arrival.local.and_then(|_| dispatcher.services().settings.listen_tls.clone());
            let handshake_log = Arc::clone(&handshake_log);
            let (dispatcher, place) =
                (Arc::clone(&dispatcher), Arc::clone(&room).try_acquire_owned());
            let drain = drain.clone();
            connections.spawn(async move {
                let Ok(_place) = place else { return refuse(socket, tls.is_some()).await };
                let socket = tokio::select! {
                    biased;
                    socket = secure(socket, tls, &handshake_log) => socket,
                    () = drain.past(Stage::Serving) => None,
                };
                let Some(socket) = socket else { return };
                METRICS.connections.increment(1);
                METRICS.clients.increment(1);
                connection::serve(socket, Handler::new(dispatcher, arrival), drain).await;
                METRICS.clients.decrement(1);
            });
        }
        drop(self);
        while connections.join_next().await.is_some() {}
    }

    async fn accept(&self) -> io::Result<(Socket, Arrival)> {
        match &self.socket {
            Accepting::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                let is_remote = !peer.ip().to_canonical().is_loopback();
                let arrival = Arrival { local: Some(stream.local_addr()?), is_remote };
                Ok((Socket::tcp(stream)?, arrival))
            }
            Accepting::Unix(listener) => {
                Ok((Socket::new(listener.accept().await?.0), Arrival::default()))
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let ListenAddr::Unix(path) = &self.address {
            let _ = std::fs::remove_file(path);
        }
    }
}

async fn secure(socket: Socket, tls: Option<ListenTls>, log: &Throttle) -> Option<Socket> {
    let Some(tls) = tls else { return Some(socket) };
    // Boxed, or every connection's task would have room for a handshake.
    let stream = Box::pin(tls::accept(&tls, socket.into_stream())).await;
    let report = |error: &io::Error| {
        // A load balancer's check only connects and hangs up.
        let is_probe =
            matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset);
        if !is_probe && log.allows(Time::now()) {
            tracing::warn!(%error, "a client's TLS handshake failed");
        }
    };
    Some(Socket::boxed(stream.inspect_err(report).ok()?))
}

/// With Redis's own words, which clients recognise. There is no room to wait for a TLS handshake.
async fn refuse(mut socket: Socket, expects_tls: bool) {
    METRICS.refused_connections.increment(1);
    if expects_tls {
        return;
    }
    let mut output = Output::default();
    output.push(b"-ERR max number of clients reached\r\n");
    let _ = std::future::poll_fn(|cx| socket.poll_write(cx, &mut output)).await;
}

/// Left by a process that was killed. Any other file, and a socket in use, is not ours to remove.
fn is_abandoned_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
