//! Connections to one server for the sidecar's own commands.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bb8_redis::{RedisConnectionManager, bb8};
use parking_lot::Mutex;
use redis::{
    ConnectionAddr, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    ScriptInvocation, aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use tokio::sync::Notify;

use crate::{
    clock::Time,
    config::{Address, Upstream},
    standalone::Standalone,
};

/// A client's read may be waiting on the answer.
const TIMEOUT: Duration = Duration::from_secs(1);
/// After a failure to connect, calls fail at once for this long.
const REST: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ControlError {
    #[error("no answer: {0}")]
    Unanswered(String),
    /// For memory or permissions, say.
    #[error("refused: {0}")]
    Refused(String),
}

pub struct Pool {
    pool: bb8::Pool<Manager>,
    outage: Arc<Outage>,
}

#[derive(Default)]
struct Outage {
    until: Mutex<Option<(Time, ControlError)>>,
    began: Notify,
}

/// bb8-redis cannot tell a broken connection without a PING for each use, and bb8 lets callers wait
/// out their timeout when a server refuses to connect. This adds both.
struct Manager {
    server: Server,
    outage: Arc<Outage>,
}

enum Server {
    Redis(RedisConnectionManager),
    Standalone(Standalone),
}

#[derive(Clone)]
struct Connection {
    redis: MultiplexedConnection,
    broken: Arc<AtomicBool>,
}

impl bb8::ManageConnection for Manager {
    type Connection = Connection;
    type Error = RedisError;

    async fn connect(&self) -> Result<Connection, RedisError> {
        let connected = match &self.server {
            Server::Redis(manager) => manager.connect().await,
            Server::Standalone(server) => {
                static NO_LOGIN: LazyLock<RedisConnectionInfo> = LazyLock::new(Default::default);
                let connected = MultiplexedConnection::new(&NO_LOGIN, server.pipe()).await;
                // Its task ends with the connection.
                connected.map(|(connection, driver)| (tokio::spawn(driver), connection).1)
            }
        };
        let mut redis = connected.inspect_err(|error| self.outage.begin(&error.into()))?;
        redis.set_response_timeout(TIMEOUT);
        Ok(Connection { redis, broken: Arc::default() })
    }

    async fn is_valid(&self, connection: &mut Connection) -> Result<(), RedisError> {
        match self.has_broken(connection) {
            true => Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into()),
            false => Ok(()),
        }
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        connection.broken.load(Relaxed)
    }
}

impl Outage {
    fn begin(&self, error: &ControlError) {
        *self.until.lock() = Some((Time::now() + REST, error.clone()));
        self.began.notify_waiters();
    }

    fn current(&self) -> Option<ControlError> {
        self.until
            .lock()
            .as_ref()
            .filter(|(until, _)| Time::now() < *until)
            .map(|(_, error)| error.clone())
    }
}

impl From<&RedisError> for ControlError {
    fn from(error: &RedisError) -> Self {
        if error.is_io_error() {
            Self::Unanswered(error.to_string())
        } else {
            Self::Refused(error.to_string())
        }
    }
}

impl Pool {
    /// Connects when first used.
    pub fn new(server: &Upstream) -> Result<Arc<Self>, RedisError> {
        let address = match &server.address {
            Address::Tcp { host, port } => ConnectionAddr::Tcp(host.clone(), *port),
            Address::Unix(path) => ConnectionAddr::Unix(path.clone()),
            Address::Standalone { .. } => {
                return Err(std::io::Error::other("it has no address").into());
            }
        };
        let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(credentials) = &server.credentials {
            login = login
                .set_username(String::from_utf8_lossy(&credentials.user))
                .set_password(String::from_utf8_lossy(&credentials.password));
        }
        let info = address
            .into_connection_info()?
            .set_redis_settings(login)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok(Self::of(Server::Redis(RedisConnectionManager::new(info)?)))
    }

    pub fn standalone(server: Standalone) -> Arc<Self> {
        Self::of(Server::Standalone(server))
    }

    fn of(server: Server) -> Arc<Self> {
        let outage = Arc::<Outage>::default();
        let manager = Manager { server, outage: Arc::clone(&outage) };
        // One connection carries any number of calls at once, and keeps them in order.
        let pool = bb8::Pool::builder()
            .max_size(1)
            .max_lifetime(None)
            .retry_connection(false)
            .connection_timeout(TIMEOUT);
        Arc::new(Self { pool: pool.build_unchecked(manager), outage })
    }

    /// Whether a call now would fail without trying.
    pub fn is_down(&self) -> bool {
        self.outage.current().is_some()
    }

    pub async fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, ControlError> {
        self.call(|mut redis| async move { command.query_async(&mut redis).await }).await
    }

    pub async fn pipeline<T: FromRedisValue>(
        &self,
        commands: &redis::Pipeline,
    ) -> Result<T, ControlError> {
        self.call(|mut redis| async move { commands.query_async(&mut redis).await }).await
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, ControlError> {
        self.call(|mut redis| async move { script.invoke_async(&mut redis).await }).await
    }

    /// Every call here is safe to repeat, so one that finds its connection closed tries a new one.
    async fn call<T, F>(&self, call: impl Fn(MultiplexedConnection) -> F) -> Result<T, ControlError>
    where
        F: Future<Output = Result<T, RedisError>>,
    {
        let mut may_repeat = true;
        loop {
            let connection = self.connection().await?;
            let error = match call(connection.redis).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let denied = error.code() == Some("NOAUTH");
            connection.broken.fetch_or(error.is_io_error() || denied, Relaxed);
            if error.is_timeout() || denied {
                self.outage.begin(&(&error).into());
            } else if error.is_io_error() && std::mem::take(&mut may_repeat) {
                continue;
            }
            return Err((&error).into());
        }
    }

    async fn connection(&self) -> Result<Connection, ControlError> {
        let outage_began = self.outage.began.notified();
        if let Some(error) = self.outage.current() {
            return Err(error);
        }
        let pooled = tokio::select! {
            pooled = self.pool.get() => pooled.ok(),
            () = outage_began => None,
        };
        let timed_out = || ControlError::Unanswered("cannot connect in time".into());
        pooled
            .map(|pooled| pooled.clone())
            .ok_or_else(|| self.outage.current().unwrap_or_else(timed_out))
    }
}
