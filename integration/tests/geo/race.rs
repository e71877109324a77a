//! Two sidecars, a direct writer and tile loads, all at once.

use std::thread;

use fastrand::Rng;
use harness::{Client, Protocol, on_every_flavour};

use super::{Mode, in_both_modes, pair, places};
use crate::support::nearside;

const ROUNDS: u64 = 12;
/// Few members move, so that writers meet on the same ones.
const MOVERS: usize = 40;

#[test]
fn tiles_end_right_after_every_race() {
    on_every_flavour(|flavour| {
        in_both_modes(|mode| {
            let places = &places::clusters(&mut Rng::with_seed(4))[..3000];
            let redis = mode.server(flavour).start();
            places::store(&mut redis.client(), places);
            let sidecars = [(); 2].map(|()| nearside().upstream(redis.url()).start());
            for round in 0..ROUNDS {
                let run = |mut client: Client, seed, commands, writes: bool| {
                    let mut rng = Rng::with_seed(round * 10 + seed);
                    for _ in 0..commands {
                        match writes {
                            true => client.call(places::write(&mut rng, places, MOVERS)),
                            false => client.call(places::read(&mut rng, places, 50e3)),
                        };
                    }
                };
                thread::scope(|scope| {
                    for (sidecar, seed) in sidecars.iter().zip([0, 2]) {
                        scope.spawn(move || run(sidecar.client(), seed, 30, true));
                        scope.spawn(move || run(sidecar.client(), seed + 1, 30, false));
                    }
                    run(redis.client(), 4, round % 3, true);
                });
                for sidecar in &sidecars {
                    let mut pair = pair(sidecar, &redis, Protocol::Resp2);
                    pair.call("PING");
                    pair.calls((0..MOVERS).map(|id| {
                        format!("GEOSEARCH places FROMMEMBER place:{id} BYRADIUS 500 km COUNT 3 WITHHASH")
                    }));
                    // Where a member that has left might linger.
                    pair.calls(places[..6].iter().map(|place| {
                        format!("GEORADIUS places {} {} 9000 km", place.lon, place.lat)
                    }));
                }
            }
            for info in sidecars.map(|sidecar| sidecar.info()) {
                assert!(info.number("geo_fetches") > 0 && info.number("geo_drops") > 0);
                assert_eq!(info.number("geo_patches") > 0, mode == Mode::Feed);
            }
        });
    });
}
