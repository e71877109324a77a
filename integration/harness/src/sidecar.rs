//! The binary under test.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::{env, fs};

use tempfile::TempDir;

use crate::{Client, Endpoint, Info, PATIENCE, Process, Signal, Tls, eventually_some};

const ANY_PORT: &str = "127.0.0.1:0";
const SOCKET: &str = "nearside.sock";

#[derive(Debug)]
pub struct SidecarBuilder {
    command: Command,
    dir: TempDir,
    default_listeners: bool,
    listen_tls: Option<Tls>,
}

impl SidecarBuilder {
    pub fn upstream(self, url: impl AsRef<str>) -> Self {
        self.args(["--upstream", url.as_ref()])
    }

    pub fn args<S: AsRef<OsStr>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Writes a `sidecar.toml` and names it with `--config`.
    pub fn config(mut self, contents: impl AsRef<[u8]>) -> Self {
        let path = self.dir.path().join("sidecar.toml");
        fs::write(&path, contents).expect("the config file is written");
        self.command.arg("--config").arg(path);
        self
    }

    /// Trusts the CA, and shows the certificate, when a URL asks for TLS.
    pub fn upstream_tls(self, tls: &Tls) -> Self {
        self.env("NEARSIDE_TLS_CA", tls.ca())
            .env("NEARSIDE_TLS_CERT", &tls.cert)
            .env("NEARSIDE_TLS_KEY", &tls.key)
    }

    /// Speaks TLS to apps. [`Sidecar::client`] and [`Sidecar::url`] follow.
    pub fn listen_tls(mut self, tls: &Tls) -> Self {
        self.listen_tls = Some(tls.clone());
        self.env("NEARSIDE_LISTEN_TLS_CERT", &tls.cert)
            .env("NEARSIDE_LISTEN_TLS_KEY", &tls.key)
    }

    /// Listens on [`Sidecar::socket_path`] as well.
    pub fn unix_socket(self) -> Self {
        let listen = format!("unix:{}", self.dir.path().join(SOCKET).display());
        self.args(["--listen", &listen])
    }

    /// Leaves out the `--listen` and `--admin` flags that are otherwise added.
    pub fn without_default_listeners(mut self) -> Self {
        self.default_listeners = false;
        self
    }

    /// Starts the sidecar and waits for the line that says it is ready.
    pub fn start(mut self) -> Sidecar {
        let mut process = self.spawn();
        let ready = eventually_some("the sidecar is ready", || {
            assert!(process.is_running(), "the sidecar did not start");
            let log = process.log();
            log.split_inclusive('\n')
                .find(|l| l.ends_with('\n') && l.contains("ready") && l.contains("listen="))
                .map(str::to_owned)
        });
        let field = |name| {
            let value = ready.split_whitespace().find_map(|w| w.strip_prefix(name));
            value.unwrap_or_default().trim_matches('"')
        };
        Sidecar {
            listeners: field("listen=").split(',').map(endpoint).collect(),
            admin: field("admin=").parse().ok(),
            tls: self.listen_tls,
            process,
            _dir: self.dir,
        }
    }

    /// Runs an invocation that should end by itself, and returns its status and output.
    pub fn run_to_exit(mut self) -> (ExitStatus, String) {
        let mut process = self.spawn();
        (process.wait(), process.log())
    }

    fn spawn(&mut self) -> Process {
        if self.default_listeners {
            self.command
                .args(["--listen", ANY_PORT, "--admin", ANY_PORT]);
        }
        Process::spawn("the sidecar", &mut self.command)
    }
}

fn endpoint(listener: &str) -> Endpoint {
    match listener.strip_prefix("unix:") {
        Some(path) => Endpoint::Unix(path.into()),
        None => Endpoint::Tcp(listener.parse().expect("a listener's address")),
    }
}

#[derive(Debug)]
pub struct Sidecar {
    process: Process,
    listeners: Vec<Endpoint>,
    admin: Option<SocketAddr>,
    tls: Option<Tls>,
    _dir: TempDir,
}

impl Sidecar {
    /// The caller's own `NEARSIDE_*` variables are not passed on.
    pub fn builder(binary: impl AsRef<OsStr>) -> SidecarBuilder {
        let mut command = Command::new(binary);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"NEARSIDE_") {
                command.env_remove(name);
            }
        }
        SidecarBuilder {
            command,
            dir: TempDir::new().expect("a scratch directory"),
            default_listeners: true,
            listen_tls: None,
        }
    }

    pub fn listeners(&self) -> &[Endpoint] {
        &self.listeners
    }

    /// The first TCP listener.
    pub fn addr(&self) -> SocketAddr {
        let tcp = self.listeners.iter().find_map(|listener| match listener {
            Endpoint::Tcp(addr) => Some(*addr),
            Endpoint::Unix(_) => None,
        });
        tcp.expect("a TCP listener")
    }

    /// The first Unix listener.
    pub fn socket_path(&self) -> PathBuf {
        let unix = self.listeners.iter().find_map(|listener| match listener {
            Endpoint::Tcp(_) => None,
            Endpoint::Unix(path) => Some(path.clone()),
        });
        unix.expect("a Unix listener")
    }

    pub fn url(&self) -> String {
        let scheme = self.tls.as_ref().map_or("redis", |_| "rediss");
        format!("{scheme}://{}", self.addr())
    }

    /// A new RESP2 connection that has sent nothing.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.addr()).secured_if(self.tls.as_ref())
    }

    /// `INFO nearside`, read on a new anonymous connection.
    /// Where a password is needed, use [`Client::info`].
    #[track_caller]
    pub fn info(&self) -> Info {
        self.client().info("nearside")
    }

    /// The reads answered from L1 so far.
    #[track_caller]
    pub fn hits(&self) -> u64 {
        self.info().number("hits")
    }

    /// The status and body of a GET on the admin listener.
    pub fn http_get(&self, path: &str) -> (u16, String) {
        self.http_get_with(path, &format!("Host: {}", self.admin()))
    }

    pub fn admin(&self) -> SocketAddr {
        self.admin.expect("an admin listener")
    }

    /// Likewise, with these header lines and no others.
    pub fn http_get_with(&self, path: &str, headers: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.admin()).expect("an admin connection");
        stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        let request = format!("GET {path} HTTP/1.0\r\n{headers}\r\n\r\n");
        stream
            .write_all(request.as_bytes())
            .expect("the request is sent");
        let mut response = String::new();
        stream.read_to_string(&mut response).expect("a response");
        let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
        (status.expect("an HTTP status"), body.to_owned())
    }

    /// The text of `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> String {
        let (status, body) = self.http_get("/metrics");
        assert_eq!(status, 200, "{body}");
        body
    }

    /// The sum of the samples named `series`. With labels, it selects exactly that series.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let metrics = self.metrics();
        let samples: Vec<f64> = metrics
            .lines()
            .filter(|line| {
                line.strip_prefix(series)
                    .is_some_and(|rest| rest.starts_with([' ', '{']))
            })
            .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
            .collect();
        assert!(!samples.is_empty(), "no {series} in:\n{metrics}");
        samples.iter().sum()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// To pause it, kill it or wait for its exit.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}
