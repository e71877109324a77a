//! One client's two connections, whose every frame is compared.

use harness::{Client, Endpoint, Protocol, Request, Value};

use super::normalise::{self, Normaliser};
use super::{Args, show};

/// Each method sends to both sides, fails unless they agree, and returns what they agreed on.
/// Parsing loses nothing, so agreeing means equal bytes, but for what the normaliser removes.
pub struct Pair {
    pub through: Client,
    pub direct: Client,
    normaliser: Normaliser,
    /// The commands of the open transaction, which say how to read EXEC's reply.
    queued: Vec<Args>,
}

impl Pair {
    pub fn connect(
        through: impl Into<Endpoint>,
        direct: impl Into<Endpoint>,
        protocol: Protocol,
    ) -> Self {
        Self {
            through: Client::connect(through).speaking(protocol),
            direct: Client::connect(direct).speaking(protocol),
            normaliser: normalise::twin_differences,
            queued: Vec::new(),
        }
    }

    /// Replaces [`normalise::twin_differences`].
    pub fn normalising(self, normaliser: Normaliser) -> Self {
        Self { normaliser, ..self }
    }

    #[track_caller]
    pub fn call(&mut self, request: impl Request) -> Value {
        self.pipeline([request]).remove(0)
    }

    /// Sends a command that must be answered `OK`.
    #[track_caller]
    pub fn ok(&mut self, request: impl Request) {
        assert_eq!(self.call(request), "OK");
    }

    /// Sends the commands one at a time.
    #[track_caller]
    pub fn calls<R: Request>(&mut self, requests: impl IntoIterator<Item = R>) {
        for request in requests {
            self.call(request);
        }
    }

    /// Sends the commands in one write, and compares one frame for each.
    #[track_caller]
    pub fn pipeline<R: Request>(&mut self, requests: impl IntoIterator<Item = R>) -> Vec<Value> {
        let owned = |request: R| request.args().into_iter().map(<[u8]>::to_vec).collect();
        let commands: Vec<Args> = requests.into_iter().map(owned).collect();
        self.through.send_all(&commands);
        self.direct.send_all(&commands);
        let mut replies = Vec::new();
        for command in commands {
            let reply = self.compare(&command);
            if reply == "QUEUED" {
                self.queued.push(command);
            } else if is(&command, "MULTI") && reply == "OK" {
                self.queued.clear();
            }
            replies.push(reply);
        }
        replies
    }

    /// Sends without reading.
    #[track_caller]
    pub fn send(&mut self, request: impl Request) {
        self.send_bytes(&request.encode());
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.through.send_bytes(bytes);
        self.direct.send_bytes(bytes);
    }

    /// Compares the next frame, be it a reply or a push.
    #[track_caller]
    pub fn frame(&mut self) -> Value {
        self.compare(&[b"(the next frame)".to_vec()])
    }

    /// Sends a marker and compares every frame up to its echo, so that none can be extra.
    /// Returns those before the echo.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<Value> {
        const MARKER: &str = "end of frames";
        self.send(["PING", MARKER]);
        let mut frames = Vec::new();
        loop {
            match self.frame() {
                frame if frame == MARKER => return frames,
                // How a subscriber is answered in RESP2.
                Value::Array(pong) if pong.last().is_some_and(|v| *v == MARKER) => return frames,
                frame => frames.push(frame),
            }
        }
    }

    /// Expects both sides to close, after the same bytes.
    #[track_caller]
    pub fn last_words(&mut self) -> String {
        let [direct, through] = [&mut self.direct, &mut self.through]
            .map(|client| String::from_utf8_lossy(&client.read_until_closed()).into_owned());
        assert_eq!(through, direct, "the sidecar (left) and Redis (right)");
        direct
    }

    #[track_caller]
    fn compare(&mut self, command: &[Vec<u8>]) -> Value {
        let direct = self.direct.read();
        let through = match self.through.try_read() {
            Ok(frame) => frame,
            Err(e) => panic!("{}\n  sidecar: {e}\n    Redis: {direct:?}", show(command)),
        };
        let [through, direct] = [through, direct].map(|frame| self.normalised(command, frame));
        assert!(
            through == direct,
            "{}\n  sidecar: {:.2000}\n    Redis: {:.2000}",
            show(command),
            format!("{through:?}"),
            format!("{direct:?}"),
        );
        direct
    }

    fn normalised(&self, command: &[Vec<u8>], mut frame: Value) -> Value {
        match &mut frame {
            Value::Array(replies) if is(command, "EXEC") => {
                for (queued, reply) in self.queued.iter().zip(replies) {
                    (self.normaliser)(queued, reply);
                }
            }
            reply => (self.normaliser)(command, reply),
        }
        frame
    }
}

fn is(command: &[Vec<u8>], name: &str) -> bool {
    command[0].eq_ignore_ascii_case(name.as_bytes())
}
