//! The kinds of server that the tests run on, and where set-up installed them.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

/// Where `make setup` installs things: `TEST_TOOLS_DIR`, or `.tools` in the checkout.
pub fn tools_dir() -> PathBuf {
    env::var_os("TEST_TOOLS_DIR").map_or_else(
        || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools"),
        PathBuf::from,
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Redis7,
    Redis8,
    Valkey,
}

impl Flavour {
    /// In order of preference for tests that need only one server.
    const ALL: [Self; 3] = [Self::Redis8, Self::Redis7, Self::Valkey];

    /// The flavours that set-up recorded. Never empty.
    pub fn installed() -> Vec<Self> {
        let path = tools_dir().join("flavours");
        let record = fs::read_to_string(&path)
            .unwrap_or_else(|e| panic!("{}: {e}; run `make setup`", path.display()));
        let installed: Vec<_> = Self::ALL
            .into_iter()
            .filter(|flavour| record.lines().any(|line| line == flavour.name()))
            .collect();
        assert!(!installed.is_empty(), "{} names no server", path.display());
        installed
    }

    /// The flavour for a test whose outcome does not depend on the server.
    pub fn any() -> Self {
        Self::installed()[0]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Redis7 => "redis7",
            Self::Redis8 => "redis8",
            Self::Valkey => "valkey",
        }
    }

    /// The server's executable.
    pub fn server(self) -> PathBuf {
        let program = match self {
            Self::Redis7 | Self::Redis8 => "redis-server",
            Self::Valkey => "valkey-server",
        };
        tools_dir().join(self.name()).join("bin").join(program)
    }
}

impl fmt::Display for Flavour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Runs `test` on each installed flavour in turn. A failure's output names the flavour.
pub fn on_every_flavour(mut test: impl FnMut(Flavour)) {
    for flavour in Flavour::installed() {
        println!("on {flavour}");
        test(flavour);
    }
}
