//! A server inside this process, which a link reaches in place of Redis. Nothing is saved.
//!
//! Make one [`Standalone`], run [`Standalone::expire_keys`] as a task, and give each link a socket
//! from [`Standalone::connect`]. Everything above the socket, L1 included, works as it does with
//! Redis 8: the replies are its bytes, and tracked keys are invalidated in its order.
//!
//! It has the commands in `table.rs`. Any other, scripts and blocking commands among them, gets an
//! error that starts `ERR unknown command`. It has no passwords. INFO reports the budget as
//! `maxmemory` under `noeviction`, and a write that would pass it gets Redis's OOM error.

mod args;
mod geo;
mod hashes;
mod keys;
mod keyspace;
mod lists;
mod numbers;
mod observers;
mod reply;
mod server;
mod session;
mod strings;
mod table;
#[cfg(test)]
mod tests;
mod value;
mod zsets;

use std::{
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::Notify,
};

use self::{observers::ClientId, server::Server};
use crate::resp::{RequestLimits, RequestScanner, Scan, write};

/// The size of a pipe, and how much of its replies a connection gathers before it writes them.
const BUFFER: usize = 64 * 1024;
const EXPIRY_PERIOD: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Standalone(Arc<Mutex<Server>>);

impl Standalone {
    /// `budget` is in bytes, and covers keys, values and an estimate of their overhead.
    pub fn new(budget: usize) -> Self {
        Self(Arc::new(Mutex::new(Server::new(budget))))
    }

    /// Removes expired keys that nobody asks for. Never returns.
    pub async fn expire_keys(self) {
        loop {
            while self.0.lock().expire_some(unix_millis()) {
                tokio::task::yield_now().await;
            }
            tokio::time::sleep(EXPIRY_PERIOD).await;
        }
    }

    /// A new connection. The task that serves it ends when the pipe is dropped.
    pub fn pipe(&self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(BUFFER);
        let (this, pushed) = (self.clone(), Arc::new(Notify::new()));
        let id = self.0.lock().open(Arc::clone(&pushed));
        tokio::spawn(async move {
            // The only error is that the other end has gone.
            let _ = this.serve(id, far, &pushed).await;
            this.0.lock().close(id);
        });
        near
    }

    async fn serve(&self, id: ClientId, mut pipe: DuplexStream, pushed: &Notify) -> io::Result<()> {
        let (mut input, mut scanner) = (BytesMut::new(), RequestScanner::default());
        loop {
            let (output, next) = self.answer(id, &mut input, &mut scanner);
            pipe.write_all(&output).await?;
            match next {
                Next::Close => return Ok(()),
                Next::Answer => continue,
                Next::Read if input.is_empty() && input.try_reclaim(4 * BUFFER) => {
                    input = BytesMut::new();
                    scanner.shrink();
                }
                Next::Read => {}
            }
            input.reserve(BUFFER / 16);
            tokio::select! {
                read = pipe.read_buf(&mut input) => if read? == 0 { return Ok(()) },
                () = pushed.notified() => {}
            }
        }
    }

    /// Runs the requests that have arrived, and takes the replies and pushes that are due.
    fn answer(
        &self,
        id: ClientId,
        input: &mut BytesMut,
        scanner: &mut RequestScanner,
    ) -> (Vec<u8>, Next) {
        let mut server = self.0.lock();
        let now = unix_millis();
        let next = loop {
            let (used, next) = match scanner.scan(input, RequestLimits::NONE) {
                Ok(Scan::Request(request)) => (request.wire_len(), server.run(id, &request, now)),
                Ok(Scan::Blank(len)) => (len, None),
                Ok(Scan::Incomplete) => break Next::Read,
                Err(error) => {
                    let reply = write::error(&format!("ERR Protocol error: {error}"));
                    return ([&server.take_output(id), &reply[..]].concat(), Next::Close);
                }
            };
            input.advance(used);
            if let Some(next) = next {
                break next;
            }
        };
        (server.take_output(id), next)
    }
}

/// What a connection does once it has written its output.
enum Next {
    Read,
    Answer,
    Close,
}

/// The wall clock, since EXPIREAT and TIME speak of it.
fn unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
