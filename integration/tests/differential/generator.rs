//! Turns a seed into episodes: short runs of commands on two keys of their own.
//!
//! The keys are new in each episode because L1 gives up on a key that is written too often.

use fastrand::Rng;
use harness::Request;

use super::Args;
use super::catalogue::{self, FAMILIES, Family};

const MOVES_PER_EPISODE: usize = 25;
/// A key's first read is forwarded and its second loads L1, so this makes two hits.
const REPEATS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Client(usize),
    /// Writes to Redis without the sidecar.
    Outsider,
}

/// Commands that one actor sends in one write.
pub struct Step {
    pub actor: Actor,
    pub commands: Vec<Args>,
}

pub struct Episode<'a> {
    rng: &'a mut Rng,
    number: usize,
    clients: usize,
    family: &'static Family,
    /// The reads so far, whose replies L1 may hold.
    reads: Vec<Args>,
    steps: Vec<Step>,
}

impl<'a> Episode<'a> {
    pub fn generate(rng: &'a mut Rng, number: usize, clients: usize) -> Vec<Step> {
        let mut episode = Self {
            rng,
            number,
            clients,
            family: &FAMILIES[number % FAMILIES.len()],
            reads: Vec::new(),
            steps: Vec::new(),
        };
        for client in 0..clients {
            let start = ["SELECT 0", episode.family.create].map(|t| episode.command(t));
            episode.send(Actor::Client(client), start.into());
        }
        (0..MOVES_PER_EPISODE).for_each(|_| episode.make_a_move());
        episode.steps
    }

    fn make_a_move(&mut self) {
        let client = self.client();
        let commands = match self.rng.u32(0..100) {
            0..35 => vec![self.read(); REPEATS],
            35..60 => self.write_and_reread(Self::write),
            60..66 => self.write_and_reread(Self::scripted_write),
            66..74 => self.mixture(),
            74..84 => self.transaction(client),
            84..89 => self.outside_write(),
            89..93 => self.write_and_reread(|episode| episode.command("SELECT $db")),
            93..99 => vec![self.mistake(); REPEATS],
            _ => self.write_and_reread(|episode| episode.command(catalogue::UPHEAVALS)),
        };
        self.send(client, commands);
        // Others must see the outcome too, in their own protocol and db.
        let (other, rereads) = (self.client(), self.rereads(&[]));
        self.send(other, rereads);
    }

    /// Sends the commands either as one pipeline or one at a time.
    fn send(&mut self, actor: Actor, commands: Vec<Args>) {
        let size = if self.rng.bool() { usize::MAX } else { 1 };
        let steps = commands.chunks(size).map(|commands| Step {
            actor,
            commands: commands.to_vec(),
        });
        self.steps.extend(steps);
    }

    fn write_and_reread(&mut self, write: fn(&mut Self) -> Args) -> Vec<Args> {
        let write = write(self);
        let rereads = self.rereads(&write);
        [rereads.clone(), vec![write], rereads.clone(), rereads].concat()
    }

    /// Up to three earlier reads, those that share a key with `write` first.
    fn rereads(&mut self, write: &[Vec<u8>]) -> Vec<Args> {
        let mut reads = self.reads.clone();
        self.rng.shuffle(&mut reads);
        reads.sort_by_key(|read| !read.get(1).is_some_and(|key| write.contains(key)));
        reads.truncate(3);
        reads
    }

    fn mixture(&mut self) -> Vec<Args> {
        let one = |episode: &mut Self| match episode.rng.u32(0..20) {
            0..6 => vec![episode.write()],
            6 => vec![episode.mistake()],
            7 => vec![episode.command("SELECT ($db|$db|99)")],
            8..12 => episode.rereads(&[]),
            _ => vec![episode.read()],
        };
        (0..self.rng.usize(0..7)).flat_map(|_| one(self)).collect()
    }

    fn transaction(&mut self, client: Actor) -> Vec<Args> {
        if self.rng.bool() {
            let watch = vec![self.command("WATCH $key (|$key)"), self.read()];
            self.send(client, watch);
            let (rival, write) = (self.client(), self.command_or_none(Self::write));
            self.send(rival, write);
        }
        // A SELECT in a transaction costs the connection its hits, and has a test of its own.
        let mut queued = self.mixture();
        queued.retain(|command| !command[0].eq_ignore_ascii_case(b"SELECT"));
        let misplaced = self.command_or_none(|episode| {
            episode.command("(MULTI|WATCH $key|UNWATCH|PING|PING|PING)")
        });
        [
            vec![self.command("MULTI")],
            queued,
            misplaced,
            vec![self.command("(EXEC|EXEC|EXEC|EXEC|DISCARD)")],
            self.rereads(&[]),
        ]
        .concat()
    }

    /// Any later reply from Redis, here PING's, obliges the sidecar to show the write.
    fn outside_write(&mut self) -> Vec<Args> {
        let write = self.announced_write();
        let rereads = self.rereads(&write);
        self.send(Actor::Outsider, vec![write]);
        [vec![self.command("PING")], rereads].concat()
    }

    fn read(&mut self) -> Args {
        let read = self.mostly(self.family.reads, catalogue::READS);
        self.reads.push(read.clone());
        read
    }

    fn write(&mut self) -> Args {
        self.mostly(self.family.writes, catalogue::WRITES)
    }

    /// Redis does not announce a failed BITFIELD that only pads its string, so the sidecar can
    /// know of one only by seeing the command.
    fn announced_write(&mut self) -> Args {
        loop {
            let write = self.write();
            if !write.contains(&b"OVERFLOW".to_vec()) {
                return write;
            }
        }
    }

    fn scripted_write(&mut self) -> Args {
        // The key that it declares is not one that it writes.
        let declared = self.tag() + "declared";
        let eval = ["EVAL", catalogue::CALL_SCRIPT, "1", &declared].map(Vec::from);
        [eval.into(), self.announced_write()].concat()
    }

    /// A command with an argument missing, added or spoiled, or meant for another type.
    fn mistake(&mut self) -> Args {
        let mut command = if self.rng.bool() {
            self.read()
        } else {
            self.write()
        };
        let at = self.rng.usize(..command.len());
        match self.rng.u32(0..5) {
            0 => command.truncate(at.max(1)),
            1 => command.push(b"extra".into()),
            2 => command[at] = b"spoiled".into(),
            _ => {
                let other = &FAMILIES[self.rng.usize(..FAMILIES.len())];
                command = self.command(other.reads);
            }
        }
        command
    }

    fn mostly(&mut self, usual: &str, rare: &str) -> Args {
        let templates = if self.rng.u32(0..5) == 0 { rare } else { usual };
        self.command(templates)
    }

    fn command_or_none(&mut self, make: fn(&mut Self) -> Args) -> Vec<Args> {
        self.rng.bool().then(|| make(self)).into_iter().collect()
    }

    fn client(&mut self) -> Actor {
        Actor::Client(self.rng.usize(..self.clients))
    }

    /// Fills in one of the templates.
    fn command(&mut self, templates: &str) -> Args {
        let mut text = self.choose(templates.lines()).to_owned();
        while let Some(close) = text.find(')') {
            let open = text[..close].rfind('(').expect("balanced brackets");
            let choice = self.choose(text[open + 1..close].split('|')).to_owned();
            text.replace_range(open..=close, &choice);
        }
        let mut command: Args = text
            .args()
            .into_iter()
            .map(|word| self.word(word))
            .collect();
        if self.rng.u32(0..4) == 0 {
            command[0].make_ascii_lowercase();
        }
        command
    }

    fn word(&mut self, word: &[u8]) -> Vec<u8> {
        match word {
            b"$key" => self.key(),
            [b'$', name @ ..] => {
                let pool = catalogue::pool(str::from_utf8(name).expect("a pool's name"));
                self.choose(pool.iter()).to_vec()
            }
            _ => word.to_vec(),
        }
    }

    /// Keeps the episode's keys in one slot of a cluster.
    fn tag(&self) -> String {
        format!("{{{}{}}}", self.family.kind, self.number)
    }

    fn key(&mut self) -> Vec<u8> {
        let suffix: &[u8] = if self.rng.bool() {
            b""
        } else {
            b":a long name, not all of it text \xff\r\n"
        };
        [self.tag().as_bytes(), suffix].concat()
    }

    fn choose<T>(&mut self, options: impl Iterator<Item = T>) -> T {
        let options: Vec<T> = options.collect();
        self.rng.choice(options).expect("an option")
    }
}
