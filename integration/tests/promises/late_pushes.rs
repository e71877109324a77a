//! A hop that pauses before an invalidation, as a lost packet might.
//!
//! Redis sends a write's reply and its invalidation together, which hides a sidecar that relies on
//! the invalidation. The relay delays whole reads and cannot part them. Order is kept.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::relayed::LAG;

const INVALIDATION: &[u8] = b">2\r\n$10\r\ninvalidate\r\n";

pub struct LatePushes {
    pub addr: SocketAddr,
    stopped: Arc<AtomicBool>,
}

impl LatePushes {
    pub fn start(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap();
        let stopped = Arc::new(AtomicBool::new(false));
        let stop = Arc::clone(&stopped);
        thread::spawn(move || {
            let arrivals = listener.incoming().flatten();
            for sidecar in arrivals.take_while(|_| !stop.load(Ordering::SeqCst)) {
                let Ok(redis) = TcpStream::connect(target) else {
                    continue;
                };
                let (sidecar, redis) = (Arc::new(sidecar), Arc::new(redis));
                for (from, to) in [(sidecar.clone(), redis.clone()), (redis, sidecar)] {
                    thread::spawn(move || {
                        let _ = carry(&from, &to);
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        Self { addr, stopped }
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        let mut chunk = &buffer[..length];
        if let Some(push) = memchr::memmem::find(chunk, INVALIDATION) {
            to.write_all(&chunk[..push])?;
            thread::sleep(LAG);
            chunk = &chunk[push..];
        }
        to.write_all(chunk)?;
    }
    Ok(())
}

impl Drop for LatePushes {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that is accepting.
        let _ = TcpStream::connect(self.addr);
    }
}
