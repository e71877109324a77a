//! TLS on one of the generator's sockets, with no more system calls than it makes without.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use anyhow::Result;
use rustls::{ClientConfig, ClientConnection};
use socket2::Socket;

pub struct Session(Box<ClientConnection>);

impl Session {
    /// The socket must still be blocking.
    pub fn open(config: &Arc<ClientConfig>, mut socket: &Socket) -> Result<Self> {
        let mut session = ClientConnection::new(Arc::clone(config), "localhost".try_into()?)?;
        session.set_buffer_limit(None);
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        Ok(Self(Box::new(session)))
    }

    /// Takes all of `bytes`. After `WouldBlock`, call again with none.
    pub fn send(&mut self, bytes: &[u8], mut socket: &Socket) -> io::Result<()> {
        self.0.writer().write_all(bytes)?;
        while self.0.wants_write() {
            self.0.write_tls(&mut socket)?;
        }
        Ok(())
    }

    /// Replaces the first `length` bytes of `buffer` with their text, and gives its length.
    pub fn decrypt(&mut self, buffer: &mut [u8], length: usize) -> Result<usize> {
        let (mut read, mut written) = (0, 0);
        let records = buffer[..length].to_vec();
        while read < length {
            read += self.0.read_tls(&mut &records[read..])?;
            self.0.process_new_packets()?;
            match self.0.reader().read(&mut buffer[written..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                text => written += text?,
            }
        }
        Ok(written)
    }
}
