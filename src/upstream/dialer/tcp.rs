//! A TCP connection to whichever of a host's addresses answers first.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    task::JoinSet,
    time::sleep,
};

/// A pinned link has no heartbeat, so the kernel notices when its peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// How long an address has to itself, so that one that is silent does not hide the others.
const HEAD_START: Duration = Duration::from_millis(250);

/// A host name is resolved anew each time.
pub(super) async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = lookup_host((host, port))
        .await
        .map_err(|error| io::Error::other(format!("cannot resolve {host}: {error}")))?;
    let stream = first_to_answer(addresses, TcpStream::connect).await?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn first_to_answer<T, F>(
    addresses: impl IntoIterator<Item = SocketAddr>,
    connect: impl Fn(SocketAddr) -> F,
) -> io::Result<T>
where
    T: Send + 'static,
    F: Future<Output = io::Result<T>> + Send + 'static,
{
    let (mut addresses, mut attempts) = (addresses.into_iter().peekable(), JoinSet::new());
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    loop {
        attempts.extend(addresses.next().map(&connect));
        tokio::select! {
            attempt = attempts.join_next() => match attempt.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = sleep(HEAD_START), if addresses.peek().is_some() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENT: u16 = 1;
    const REFUSING: u16 = 2;

    async fn reached(ports: &[u16]) -> io::Result<u16> {
        let addresses = ports.iter().map(|port| SocketAddr::from(([127, 0, 0, 1], *port)));
        let connect = |address: SocketAddr| async move {
            match address.port() {
                SILENT => std::future::pending().await,
                REFUSING => Err(io::ErrorKind::ConnectionRefused.into()),
                port => Ok(port),
            }
        };
        first_to_answer(addresses, connect).await
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_that_is_silent_or_refuses_does_not_hide_the_next() {
        assert_eq!(reached(&[SILENT, REFUSING, 3, 4]).await.unwrap(), 3);
        let error = reached(&[REFUSING, REFUSING]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
