//! A server that answers without looking: what the kernel and the generator alone allow.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use crate::machine::{THIS_THREAD, thread_cpu};

const LISTENER: Token = Token(0);
const STOP: Token = Token(1);
const BUFFER_BYTES: usize = 64 << 10;

pub struct Floor {
    pub addr: SocketAddr,
    proc_directory: PathBuf,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Floor {
    /// Sends `reply` for each `*` received. Keys and values must hold none.
    pub fn start(reply: Vec<u8>) -> Result<Self> {
        let mut listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let addr = listener.local_addr()?;
        let poll = Poll::new()?;
        (poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
        let stop = Waker::new(poll.registry(), STOP)?;

        let (send_directory, directory) = mpsc::channel();
        let thread = thread::spawn(move || {
            let _ = send_directory.send(std::fs::canonicalize(THIS_THREAD));
            serve(poll, &listener, &reply).expect("the floor serves");
        });
        Ok(Self {
            addr,
            proc_directory: directory.recv()??,
            stop,
            thread: Some(thread),
        })
    }

    pub fn cpu(&self) -> Result<Duration> {
        thread_cpu(&self.proc_directory)
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

fn serve(mut poll: Poll, listener: &TcpListener, reply: &[u8]) -> io::Result<()> {
    let replies = reply.repeat(BUFFER_BYTES.div_ceil(reply.len()) + 1);
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut events = Events::with_capacity(1024);
    let mut clients = HashMap::new();
    let mut last_token = STOP;
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            match event.token() {
                STOP => return Ok(()),
                LISTENER => {
                    while let Ok((mut stream, _)) = listener.accept() {
                        last_token.0 += 1;
                        stream.set_nodelay(true)?;
                        let interest = Interest::READABLE | Interest::WRITABLE;
                        (poll.registry()).register(&mut stream, last_token, interest)?;
                        clients.insert(last_token, Client { stream, owed: 0 });
                    }
                }
                token => {
                    if let Some(client) = clients.get_mut(&token)
                        && let Err(error) = client.serve(&mut buffer, &replies, reply.len())
                        && error.kind() != ErrorKind::WouldBlock
                    {
                        clients.remove(&token);
                    }
                }
            }
        }
    }
}

struct Client {
    stream: TcpStream,
    /// Bytes of replies not sent yet.
    owed: usize,
}

impl Client {
    fn serve(&mut self, buffer: &mut [u8], replies: &[u8], reply_size: usize) -> io::Result<()> {
        loop {
            let length = match self.stream.read(buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                outcome => outcome?,
            };
            self.owed += reply_size * memchr::memchr_iter(b'*', &buffer[..length]).count();
            if length < buffer.len() {
                break;
            }
        }
        while self.owed > 0 {
            let already_sent = self.owed.next_multiple_of(reply_size) - self.owed;
            let rest = &replies[already_sent..];
            self.owed -= self.stream.write(&rest[..rest.len().min(self.owed)])?;
        }
        Ok(())
    }
}
