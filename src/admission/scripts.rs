//! Remembers which scripts can take memory, since EVALSHA does not say.

use foldhash::HashMap;
use parking_lot::Mutex;

/// Only an app that builds its scripts on the fly has more.
const MAX_SCRIPTS: usize = 4096;

#[derive(Default)]
pub struct Scripts(Mutex<HashMap<Vec<u8>, bool>>);

impl Scripts {
    /// Gives `judge`'s verdict on the script, and keeps it under the script's SHA-1.
    pub fn learn(&self, script: &[u8], judge: impl FnOnce(&[u8]) -> bool) -> bool {
        let digest = redis::Script::new(&String::from_utf8_lossy(script));
        self.can_grow(digest.get_hash().as_bytes()).unwrap_or_else(|| {
            let (grows, mut known) = (judge(script), self.0.lock());
            if known.len() == MAX_SCRIPTS {
                known.retain(|_, _| fastrand::bool());
            }
            known.insert(digest.get_hash().into(), grows);
            grows
        })
    }

    /// `None` if its text has not come this way.
    pub fn can_grow(&self, digest: &[u8]) -> Option<bool> {
        self.0.lock().get(&digest.to_ascii_lowercase()).copied()
    }
}
