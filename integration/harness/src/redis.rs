//! A throwaway Redis or Valkey server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Client, Flavour, Info, Port, Process, Tls, Value, eventually};

const SOCKET: &str = "redis.sock";

/// Nothing is written to disk, and a replica is served at once.
const DEFAULTS: &str = "--bind 127.0.0.1 --appendonly no --repl-diskless-sync-delay 0 \
                        --enable-debug-command local --loglevel warning";

#[derive(Clone, Debug)]
pub struct RedisBuilder {
    flavour: Flavour,
    args: Vec<String>,
    password: Option<String>,
    unix_socket: bool,
    tls: Option<Tls>,
    /// The file that makes it a sentinel.
    sentinel_config: Option<String>,
}

impl RedisBuilder {
    /// Adds server arguments, such as `["--maxmemory", "10mb"]`.
    pub fn args<S: ToString>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.args.extend(args.into_iter().map(|a| a.to_string()));
        self
    }

    /// Sets `requirepass`. [`Redis::client`] then authenticates; [`Redis::url`] stays bare.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.args(["--requirepass", password])
    }

    /// Listens on [`Redis::socket_path`] as well.
    pub fn unix_socket(mut self) -> Self {
        self.unix_socket = true;
        self
    }

    /// Speaks only TLS, to replicas and other nodes too, and requires a client certificate.
    /// [`Redis::client`] and [`Redis::url`] follow.
    pub fn tls(mut self, tls: &Tls) -> Self {
        self.tls = Some(tls.clone());
        self.args(["--tls-replication", "yes", "--tls-cluster", "yes"])
            .args(["--tls-ca-cert-file", &tls.ca().to_string_lossy()])
            .args(["--tls-cert-file", &tls.cert.to_string_lossy()])
            .args(["--tls-key-file", &tls.key.to_string_lossy()])
    }

    pub fn replica_of(self, primary: SocketAddr) -> Self {
        let (host, port) = (primary.ip().to_string(), primary.port().to_string());
        self.args(["--replicaof", &host, &port])
    }

    pub(crate) fn sentinel(mut self, config: String) -> Self {
        self.sentinel_config = Some(config);
        self.args(["--sentinel"])
    }

    pub fn start(self) -> Redis {
        let port = Port::reserve();
        let dir = TempDir::new().expect("a data directory");
        Redis {
            process: self.launch(&port, dir.path()),
            settings: self,
            port,
            dir,
        }
    }

    fn launch(&self, port: &Port, dir: &Path) -> Process {
        let mut command = Command::new(self.flavour.server());
        if let Some(config) = &self.sentinel_config {
            // A sentinel keeps its state there, for its next start.
            let path = dir.join("sentinel.conf");
            if !path.exists() {
                std::fs::write(&path, config).expect("the sentinel's file is written");
            }
            command.arg(path);
        }
        let number = port.number().to_string();
        match self.tls {
            Some(_) => command.args(["--port", "0", "--tls-port", &number]),
            None => command.args(["--port", &number]),
        };
        command
            .args(["--save", ""])
            .args(DEFAULTS.split_whitespace())
            .arg("--dir")
            .arg(dir);
        if self.unix_socket {
            command.arg("--unixsocket").arg(dir.join(SOCKET));
        }
        let mut process = Process::spawn(self.flavour.name(), command.args(&self.args));
        eventually("the server answers", || {
            assert!(process.is_running(), "{} did not start", self.flavour);
            Client::try_connect(port.addr())
                .and_then(|client| client.secured_if(self.tls.as_ref()).try_call("PING"))
                .is_ok_and(|reply| !matches!(reply, Value::Error(e) if e.starts_with("LOADING")))
        });
        process
    }
}

#[derive(Debug)]
pub struct Redis {
    process: Process,
    settings: RedisBuilder,
    port: Port,
    dir: TempDir,
}

impl Redis {
    pub fn start(flavour: Flavour) -> Self {
        Self::builder(flavour).start()
    }

    pub fn builder(flavour: Flavour) -> RedisBuilder {
        RedisBuilder {
            flavour,
            args: Vec::new(),
            password: None,
            unix_socket: false,
            tls: None,
            sentinel_config: None,
        }
    }

    pub fn flavour(&self) -> Flavour {
        self.settings.flavour
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        let scheme = self.settings.tls.as_ref().map_or("redis", |_| "rediss");
        format!("{scheme}://{}", self.addr())
    }

    pub(crate) fn password(&self) -> Option<&str> {
        self.settings.password.as_deref()
    }

    pub fn socket_path(&self) -> PathBuf {
        self.dir.path().join(SOCKET)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// A new RESP2 connection straight to the server.
    #[track_caller]
    pub fn client(&self) -> Client {
        let mut client = Client::connect(self.addr()).secured_if(self.settings.tls.as_ref());
        if let Some(password) = &self.settings.password {
            client.ok(["AUTH", password]);
        }
        client
    }

    /// Every section of INFO, read on a new connection.
    pub fn info(&self) -> Info {
        self.client().info("everything")
    }

    /// How often the server has run `command`, spelled like `get` or `client|tracking`.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.client().info("commandstats");
        let field = format!("cmdstat_{}", command.to_ascii_lowercase());
        stats.get(&field).map_or(0, |line| {
            let calls = line.split(['=', ',']).nth(1);
            calls.and_then(|n| n.parse().ok()).expect("a call count")
        })
    }

    /// Freezes the server, leaving its sockets open.
    pub fn pause(&self) {
        self.process.pause();
    }

    pub fn resume(&self) {
        self.process.resume();
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills the server if it runs, and starts it on the same port, empty unless it had saved.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.settings.launch(&self.port, self.dir.path());
    }
}
