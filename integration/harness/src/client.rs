//! A raw connection that sends only what the test tells it to.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use rustls::{ClientConnection, Stream};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::{Info, PATIENCE, Request, Tls, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Resp2,
    Resp3,
}

impl Protocol {
    pub const BOTH: [Self; 2] = [Self::Resp2, Self::Resp3];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl From<SocketAddr> for Endpoint {
    fn from(addr: SocketAddr) -> Self {
        Self::Tcp(addr)
    }
}

impl From<PathBuf> for Endpoint {
    fn from(path: PathBuf) -> Self {
        Self::Unix(path)
    }
}

#[derive(Debug)]
struct Transport {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => Stream::new(&mut **tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Transport {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            return self.socket.write_all(bytes);
        };
        let mut stream = Stream::new(&mut **tls, &mut self.socket);
        stream.write_all(bytes)?;
        stream.flush()
    }
}

/// Methods panic on an I/O error or a timeout; their `try_` forms return it.
/// An error *reply* is a [`Value`] like any other.
#[derive(Debug)]
pub struct Client {
    stream: BufReader<Transport>,
    timeout: Duration,
    /// Pushes that [`Client::reply`] stepped over.
    pushes: VecDeque<Value>,
}

impl Client {
    #[track_caller]
    pub fn connect(endpoint: impl Into<Endpoint>) -> Self {
        Self::try_connect(endpoint).expect("a connection")
    }

    pub fn try_connect(endpoint: impl Into<Endpoint>) -> io::Result<Self> {
        let addr = match endpoint.into() {
            Endpoint::Tcp(addr) => SockAddr::from(addr),
            Endpoint::Unix(path) => SockAddr::unix(path)?,
        };
        let socket = Socket::new(addr.domain(), Type::STREAM, None)?;
        if addr.domain() != Domain::UNIX {
            socket.set_tcp_nodelay(true)?;
        }
        socket.connect(&addr)?;
        let mut client = Self {
            stream: BufReader::new(Transport { socket, tls: None }),
            timeout: PATIENCE,
            pushes: VecDeque::new(),
        };
        client.set_timeout(PATIENCE);
        Ok(client)
    }

    /// Speaks TLS to `localhost` from here on. The handshake comes with the first command.
    pub fn secured(mut self, tls: &Tls) -> Self {
        let name = "localhost".try_into().expect("a valid name");
        let session = ClientConnection::new(tls.client_config(), name).expect("a TLS session");
        self.stream.get_mut().tls = Some(Box::new(session));
        self
    }

    pub(crate) fn secured_if(self, tls: Option<&Tls>) -> Self {
        tls.into_iter().fold(self, Self::secured)
    }

    /// Sends `HELLO 3` for RESP3, and nothing for RESP2.
    #[track_caller]
    pub fn speaking(mut self, protocol: Protocol) -> Self {
        if protocol == Protocol::Resp3 {
            assert_eq!(*self.call("HELLO 3").field("proto"), 3);
        }
        self
    }

    /// Sets how long a read or a write may make no progress.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        // Some systems refuse once the peer has closed, and then nothing can block.
        let _ = self.socket().set_read_timeout(Some(timeout));
        let _ = self.socket().set_write_timeout(Some(timeout));
    }

    /// The socket, for options, or to clone it and write from another thread.
    pub fn socket(&self) -> &Socket {
        &self.stream.get_ref().socket
    }

    /// This connection's address as the server sees it. TCP only.
    pub fn local_addr(&self) -> SocketAddr {
        let addr = self.socket().local_addr().expect("a local address");
        addr.as_socket().expect("a TCP connection")
    }

    /// Sends a command and returns its reply.
    #[track_caller]
    pub fn call(&mut self, request: impl Request) -> Value {
        match self.try_call(&request) {
            Ok(reply) => reply,
            Err(e) => panic!(
                "no reply to {:.200}: {e}",
                request.args().join(&b' ').escape_ascii().to_string()
            ),
        }
    }

    pub fn try_call(&mut self, request: impl Request) -> io::Result<Value> {
        self.try_send_bytes(&request.encode())?;
        self.try_reply()
    }

    /// Sends a command that must be answered `OK`.
    #[track_caller]
    pub fn ok(&mut self, request: impl Request) {
        assert_eq!(self.call(request), "OK");
    }

    /// Sends all the commands in one write, then reads a reply for each.
    #[track_caller]
    pub fn pipeline<R: Request>(&mut self, requests: impl IntoIterator<Item = R>) -> Vec<Value> {
        let count = self.send_all(requests);
        (0..count).map(|_| self.reply()).collect()
    }

    #[track_caller]
    pub fn info(&mut self, section: &str) -> Info {
        Info(self.call(["INFO", section]).text().to_owned())
    }

    #[track_caller]
    pub fn send(&mut self, request: impl Request) {
        self.send_bytes(&request.encode());
    }

    /// Sends all the commands in one write, and returns how many there were.
    #[track_caller]
    pub fn send_all<R: Request>(&mut self, requests: impl IntoIterator<Item = R>) -> usize {
        let encoded: Vec<_> = requests.into_iter().map(|r| r.encode()).collect();
        self.send_bytes(&encoded.concat());
        encoded.len()
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.try_send_bytes(bytes).expect("the bytes are sent");
    }

    pub fn try_send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().send(bytes)
    }

    /// Half-closes the connection: the server reads an end of file, and can still reply.
    pub fn finish_sending(&mut self) {
        self.socket()
            .shutdown(Shutdown::Write)
            .expect("a half-close");
    }

    /// The next frame that is not a push. Pushes before it are kept for [`Client::push`].
    #[track_caller]
    pub fn reply(&mut self) -> Value {
        self.try_reply().expect("a reply")
    }

    pub fn try_reply(&mut self) -> io::Result<Value> {
        loop {
            match self.try_read()? {
                push @ Value::Push(_) => self.pushes.push_back(push),
                reply => return Ok(reply),
            }
        }
    }

    /// The oldest push that was stepped over, or else the next frame (in RESP2, an array).
    #[track_caller]
    pub fn push(&mut self) -> Value {
        match self.pushes.pop_front() {
            Some(push) => push,
            None => self.read(),
        }
    }

    /// The pushes stepped over so far, without waiting for more.
    pub fn take_pushes(&mut self) -> Vec<Value> {
        self.pushes.drain(..).collect()
    }

    /// The next frame on the wire, push or reply.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("a frame")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.stream, &mut Vec::new())
    }

    /// The exact bytes of the next frame.
    #[track_caller]
    pub fn read_bytes(&mut self) -> Vec<u8> {
        let mut raw = Vec::new();
        Value::read(&mut self.stream, &mut raw).expect("a frame");
        raw
    }

    /// Everything up to the server's closing of the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        match self.stream.read_to_end(&mut rest) {
            Err(e) if e.kind() != ErrorKind::ConnectionReset => {
                panic!("still open after \"{}\": {e}", rest.escape_ascii())
            }
            _ => rest,
        }
    }

    /// Whether `period` passes with no byte and no close from the server. Consumes nothing.
    pub fn is_quiet_for(&mut self, period: Duration) -> bool {
        let usual = self.timeout;
        self.set_timeout(period);
        let quiet = self
            .stream
            .fill_buf()
            .is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
        self.set_timeout(usual);
        quiet
    }
}
