//! Connections to one server for the sidecar's own commands.

mod container;
mod sampler;

pub use sampler::Sampler;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bb8_redis::bb8;
use parking_lot::Mutex;
use redis::{FromRedisValue, RedisConnectionInfo, RedisError, Value, aio::MultiplexedConnection};
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};

use crate::{clock::Time, config::Credentials, upstream::Dialer};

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

/// The stock manager dials by itself, and cannot tell a broken connection without a PING for each
/// use. bb8 also lets callers wait out their timeout when a server refuses to connect.
struct Manager {
    dialer: Arc<Dialer>,
    login: RedisConnectionInfo,
    outage: Arc<Outage>,
}

#[derive(Clone)]
struct Connection {
    redis: MultiplexedConnection,
    broken: Arc<AtomicBool>,
}

impl Manager {
    async fn open(&self) -> Result<MultiplexedConnection, RedisError> {
        let (stream, login) = (self.dialer.dial().await?, self.login.clone());
        let (opened, connection) = oneshot::channel();
        // The driver borrows the login, so one task owns both. It ends with the connection.
        tokio::spawn(async move {
            match timeout(TIMEOUT, MultiplexedConnection::new(&login, stream)).await {
                Ok(Ok((redis, driver))) => {
                    drop(opened.send(Ok(redis)));
                    driver.await;
                }
                Ok(Err(error)) => drop(opened.send(Err(error))),
                Err(_) => {}
            }
        });
        connection.await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
    }
}

impl bb8::ManageConnection for Manager {
    type Connection = Connection;
    type Error = RedisError;

    async fn connect(&self) -> Result<Connection, RedisError> {
        let timed_out = |_| Err(io::Error::from(io::ErrorKind::TimedOut).into());
        let connected = timeout(TIMEOUT, self.open()).await.unwrap_or_else(timed_out);
        let mut redis = connected.inspect_err(|error| self.outage.begin(&error.into()))?;
        redis.set_response_timeout(TIMEOUT);
        Ok(Connection { redis, broken: Arc::default() })
    }

    async fn is_valid(&self, connection: &mut Connection) -> Result<(), RedisError> {
        match self.has_broken(connection) {
            true => Err(io::Error::from(io::ErrorKind::BrokenPipe).into()),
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
    pub fn new(dialer: Arc<Dialer>, credentials: Option<&Credentials>) -> Arc<Self> {
        let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(credentials) = credentials {
            login = login
                .set_username(String::from_utf8_lossy(&credentials.user))
                .set_password(String::from_utf8_lossy(&credentials.password));
        }
        let outage = Arc::<Outage>::default();
        let manager = Manager { dialer, login, outage: Arc::clone(&outage) };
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

    /// Each command's reply, which may be an error of its own.
    pub async fn replies(&self, commands: &redis::Pipeline) -> Result<Vec<Value>, ControlError> {
        self.call(|mut redis| async move {
            let replies = redis.send_packed_commands(commands, 0, commands.len()).await?;
            match replies.first() {
                Some(Value::ServerError(error)) if error.code() == "NOAUTH" => {
                    Err(error.clone().into())
                }
                _ => Ok(replies),
            }
        })
        .await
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
