//! GEO searches, with and without places that move.

use super::{Group, Row};
use crate::data::places::{Form, Map, Searches};
use crate::options::Options;
use crate::report::Target::Rate;
use crate::rig::Peer::{Floor, Nearside, Redis, Twemproxy};
use crate::workload::{Warm, Workload};

const USUAL: Searches = Searches::USUAL;

#[rustfmt::skip]
pub const GROUP: Group = Group {
    name: "geo",
    title: "GEO searches",
    by_default: true,
    rows: &[
        Row::compare("geo-20", "Nearest 20", &[Rate(30.0, Redis)], |options| USUAL.workload(options)).among(&[Redis, Floor, Nearside]),
        Row::compare("geo-100", "Nearest 100", &[Rate(12.0, Redis)], |options| Searches { nearest: 100, ..USUAL }.workload(options)).beside_redis(),
        Row::compare("geo-box", "Nearest 20 in a box", &[], |options| Searches { form: Form::InBox, ..USUAL }.workload(options)).beside_redis(),
        Row::compare("geo-member", "Nearest 20 to a member", &[], |options| Searches { form: Form::FromMember, ..USUAL }.workload(options)).beside_redis(),
        Row::compare("geo-unsorted", "All within 200 m, unsorted", &[], |options| Searches { form: Form::Unsorted, ..USUAL }.workload(options)).beside_redis(),
        Row::compare("geo-mix", "90% search, 10% GEOADD, change feed", &[Rate(15.0, Redis)], |options| moving(options, true, 1)).beside_redis(),
        Row::compare("geo-mix-8", "90% search, 10% GEOADD, change feed, 8 sidecars", &[], |options| moving(options, true, 8)).beside_redis(),
        Row::compare("geo-mix-no-feed", "90% search, 10% GEOADD, no change feed", &[Rate(0.85, Redis)], |options| moving(options, false, 1)).beside_redis(),
        Row::compare("geo-cold", "Nearest 20, cold start", &[], cold).beside_redis(),
        Row::compare("geo-sparse", "Nearest 20 within 10 km, sparse places", &[Rate(1.0, Twemproxy)], |options| sparse(options, 10)).without_floor(),
        Row::compare("geo-500km", "Nearest 20 within 500 km, sparse places", &[Rate(1.0, Twemproxy)], far).without_floor(),
        Row::compare("geo-10m", "Nearest 20 among 10 million places", &[Rate(1.0, Twemproxy)], huge).among(&[Twemproxy, Nearside]).only_by_name(),
    ],
};

fn moving(options: &Options, change_feed: bool, sidecars: usize) -> Workload {
    let searches = Searches {
        moves: 0.1,
        ..USUAL
    };
    searches.workload(options).with_layout(|layout| {
        layout.change_feed = change_feed;
        layout.sidecars = sidecars;
    })
}

fn cold(options: &Options) -> Workload {
    Workload {
        warm: Warm::Cold,
        ..USUAL.workload(options)
    }
}

fn sparse(options: &Options, radius_km: u32) -> Workload {
    let searches = Searches {
        map: Map::Continent,
        radius_km,
        ..USUAL
    };
    searches.workload(options)
}

/// Few connections, since Redis takes milliseconds over each search and a run waits for them all.
fn far(options: &Options) -> Workload {
    sparse(options, 500).with_traffic(|traffic| traffic.connections = 4)
}

fn huge(options: &Options) -> Workload {
    let searches = Searches {
        map: Map::Cities(50),
        ..USUAL
    };
    searches.workload(options)
}
