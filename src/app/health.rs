//! The health check of an image that holds no other program.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    time::Duration,
};

const PATIENCE: Duration = Duration::from_secs(2);
const MAX_STATUS_LINE: u64 = 256;

/// Succeeds if the sidecar that listens on `admin` says that it is alive.
pub fn ask_health(mut admin: SocketAddr) -> Result<(), String> {
    match admin.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => admin.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => admin.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    match status_line(admin) {
        Ok(line) if line.split(' ').nth(1) == Some("200") => Ok(()),
        Ok(line) => Err(format!("{admin} is not healthy: it answers {:?}", line.trim_end())),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(format!("{admin} does not answer within {PATIENCE:?}"))
        }
        Err(error) => Err(format!("{admin} does not answer: {error}")),
    }
}

fn status_line(admin: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&admin, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET /healthz HTTP/1.0\r\nHost: {admin}\r\n\r\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_STATUS_LINE)).read_line(&mut line)?;
    Ok(line)
}
