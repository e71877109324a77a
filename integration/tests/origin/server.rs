//! An HTTP origin that records its calls, and answers when and how the test says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use harness::{Tls, eventually};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Vec<String>,
    pub body: String,
}

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    /// The bytes of every answer, in place of the usual ones.
    answer: Option<String>,
    is_holding: bool,
    has_stopped: bool,
}

type Shared = (Mutex<State>, Condvar);

pub struct Server {
    addr: SocketAddr,
    scheme: &'static str,
    shared: Arc<Shared>,
}

impl Server {
    pub fn start() -> Self {
        Self::serving("http", serve)
    }

    pub fn with_tls(tls: &Tls) -> Self {
        let cert = CertificateDer::from_pem_file(&tls.cert).expect("a certificate");
        let key = PrivateKeyDer::from_pem_file(&tls.key).expect("a key");
        let config =
            ServerConfig::builder_with_provider(tls.client_config().crypto_provider().clone())
                .with_safe_default_protocol_versions()
                .and_then(|builder| {
                    builder
                        .with_no_client_auth()
                        .with_single_cert(vec![cert], key)
                });
        let config = Arc::new(config.expect("a TLS server"));
        Self::serving("https", move |stream, shared| {
            let session = ServerConnection::new(Arc::clone(&config)).map_err(io::Error::other)?;
            serve(StreamOwned::new(session, stream), shared)
        })
    }

    fn serving(
        scheme: &'static str,
        serve: impl Fn(TcpStream, &Shared) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let addr = listener.local_addr().expect("an address");
        let shared = Arc::<Shared>::default();
        let own = Arc::clone(&shared);
        thread::spawn(move || {
            let runs = |_: &TcpStream| !own.0.lock().unwrap().has_stopped;
            for stream in listener.incoming().flatten().take_while(runs) {
                let (shared, serve) = (Arc::clone(&own), serve.clone());
                thread::spawn(move || serve(stream, &shared));
            }
        });
        Self {
            addr,
            scheme,
            shared,
        }
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.addr)
    }

    pub fn answer(&self, status: u16, body: &str) {
        self.answer_bytes(&response(status, body));
    }

    /// Sends these bytes, and closes the connection.
    pub fn answer_bytes(&self, bytes: &str) {
        self.state().answer = Some(bytes.to_owned());
    }

    pub fn answer_as_usual(&self) {
        self.state().answer = None;
    }

    /// Keeps answers until [`Server::release`]. Each is still chosen when its call arrives.
    pub fn hold(&self) {
        self.state().is_holding = true;
    }

    pub fn release(&self) {
        self.state().is_holding = false;
        self.shared.1.notify_all();
    }

    pub fn count(&self) -> usize {
        self.state().calls.len()
    }

    pub fn count_of(&self, target: &str) -> usize {
        self.state().count_of(target)
    }

    #[track_caller]
    pub fn await_calls(&self, count: usize) {
        eventually("the origin is called", || self.count() >= count);
    }

    #[track_caller]
    pub fn last_call(&self) -> Call {
        let last = self.state().calls.last().cloned();
        last.expect("a call")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state().has_stopped = true;
        self.release();
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.addr);
    }
}

impl State {
    fn count_of(&self, target: &str) -> usize {
        let calls = self.calls.iter();
        calls.filter(|call| call.target == target).count()
    }
}

fn response(status: u16, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
}

fn serve(mut stream: impl Read + Write, (state, released): &Shared) -> io::Result<()> {
    let call = read_call(BufReader::new(&mut stream))?;
    let mut state = state.lock().unwrap();
    let usual = response(200, &format!("v{}", state.count_of(&call.target) + 1));
    let answer = state.answer.clone().unwrap_or(usual);
    state.calls.push(call);
    drop(released.wait_while(state, |state| state.is_holding));
    stream.write_all(answer.as_bytes())?;
    stream.flush()
}

fn read_call(mut input: impl BufRead) -> io::Result<Call> {
    let lines = input.by_ref().lines().map_while(Result::ok);
    let mut head = lines.take_while(|line| !line.is_empty());
    let start = head.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut words = start.split(' ').map(str::to_owned);
    let mut call = Call {
        method: words.next().unwrap_or_default(),
        target: words.next().unwrap_or_default(),
        headers: head.collect(),
        body: String::new(),
    };
    let mut headers = call.headers.iter();
    let length = headers.find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = input.take(length.unwrap_or(0));
    body.read_to_string(&mut call.body)?;
    Ok(call)
}
