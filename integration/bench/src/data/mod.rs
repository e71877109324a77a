//! Seeded data sets, and the traffic that reads and writes them.

pub mod keys;
pub mod places;
pub mod side;

use rand::SeedableRng;
use rand::rngs::SmallRng;

/// Each purpose has its own seed, so that every run and every peer gets the same requests.
pub fn seeded(seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed)
}
