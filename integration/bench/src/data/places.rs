//! Synthetic places in one geo set, and searches from points that never repeat.

use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::StandardNormal;

use super::seeded;
use crate::load::{Expect, Script, Stream, bulk};
use crate::options::Options;
use crate::workload::{Warm, Workload};

pub const KEY: &str = "places";
const KM_PER_DEGREE: f64 = 111.2;
/// Puts 1% of a city's places within 1 km of its centre.
const CITY_SIGMA_KM: f64 = 7.05;
/// Makes the average search cost Redis about 700 µs.
const SEARCH_SIGMA_KM: f64 = 6.0;
/// This near the centre, any point has over 200 places within 1 km.
const DOWNTOWN_KM: f64 = 14.0;
const PLACES_PER_CITY: usize = 200_000;

#[derive(Clone, Copy)]
pub enum Map {
    /// This many cities of 200,000 places, each a bell curve around its centre.
    Cities(usize),
    /// 200,000 places spread evenly over an area the size of Europe.
    Continent,
}

impl Map {
    fn places(self) -> usize {
        match self {
            Self::Cities(cities) => cities * PLACES_PER_CITY,
            Self::Continent => PLACES_PER_CITY,
        }
    }

    /// A longitude and a latitude, with enough digits that two draws do not coincide,
    /// and whether they are downtown.
    fn point(self, sigma_km: f64, random: &mut SmallRng) -> ([String; 2], bool) {
        let (point, downtown) = match self {
            Self::Cities(cities) => {
                let city = random.random_range(0..cities);
                let lon = 13.4 + 2.0 * (city % 10) as f64;
                let lat = 52.5 - 2.0 * (city / 10) as f64;
                let [east, north] =
                    [(); 2].map(|()| random.sample::<f64, _>(StandardNormal) * sigma_km);
                let point = [
                    lon + east / KM_PER_DEGREE / lat.to_radians().cos(),
                    lat + north / KM_PER_DEGREE,
                ];
                (point, east.hypot(north) < DOWNTOWN_KM)
            }
            Self::Continent => {
                let point = [-10.0..30.0, 36.0..60.0].map(|span| random.random_range(span));
                (point, false)
            }
        };
        (point.map(|degrees| format!("{degrees:.9}")), downtown)
    }

    /// The arguments of GEOADD that put one place somewhere.
    fn placement(self, id: usize, random: &mut SmallRng) -> [String; 3] {
        let ([lon, lat], _) = self.point(CITY_SIGMA_KM, random);
        [lon, lat, name(id)]
    }

    fn store(self) -> Stream {
        const BATCH: usize = 500;
        let mut random = seeded(4);
        let mut script = Script::default();
        let added = script.exactly(format!(":{BATCH}\r\n").as_bytes());
        for first in (0..self.places()).step_by(BATCH) {
            let places = (first..first + BATCH).flat_map(|id| self.placement(id, &mut random));
            geoadd(&mut script, &places.collect::<Vec<_>>(), added);
        }
        Stream::new(script).over(1).at_depth(4)
    }
}

fn name(id: usize) -> String {
    format!("place:{id:08}")
}

fn geoadd(script: &mut Script, places: &[String], expect: Expect) {
    let mut command: Vec<&[u8]> = vec![b"GEOADD", KEY.as_bytes()];
    command.extend(places.iter().map(String::as_bytes));
    script.push(&command, expect);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// The nearest few within a radius of a point.
    Nearest,
    /// The nearest few within a square as wide as that circle.
    InBox,
    /// The nearest few within a radius of one of the places.
    FromMember,
    /// The names of all that are within a fifth of the radius, in Redis's own order.
    Unsorted,
}

#[derive(Clone, Copy)]
pub struct Searches {
    pub form: Form,
    pub map: Map,
    pub radius_km: u32,
    pub nearest: u32,
    /// The share of requests that move a place instead.
    pub moves: f64,
}

impl Searches {
    /// The nearest 20 within 1 km, in one city where nothing moves.
    pub const USUAL: Self = Self {
        form: Form::Nearest,
        map: Map::Cities(1),
        radius_km: 1,
        nearest: 20,
        moves: 0.0,
    };

    fn search(self, random: &mut SmallRng) -> (String, Expect) {
        let ([lon, lat], downtown) = self.map.point(SEARCH_SIGMA_KM, random);
        let (km, max) = (self.radius_km, self.nearest);
        let point = format!("FROMLONLAT {lon} {lat}");
        let nearest = format!("ASC COUNT {max} WITHCOORD WITHDIST");
        let min = if downtown { max } else { 0 };
        let (search, min, max) = match self.form {
            Form::Nearest => (format!("{point} BYRADIUS {km} km {nearest}"), min, max),
            Form::InBox => (
                format!("{point} BYBOX {0} {0} km {nearest}", 2 * km),
                min,
                max,
            ),
            Form::FromMember => {
                let member = name(random.random_range(0..self.map.places()));
                (
                    format!("FROMMEMBER {member} BYRADIUS {km} km {nearest}"),
                    1,
                    max,
                )
            }
            Form::Unsorted => (format!("{point} BYRADIUS {} m", 200 * km), 0, u32::MAX),
        };
        (
            format!("GEOSEARCH {KEY} {search}"),
            Expect::Array { min, max },
        )
    }

    fn script(self, requests: usize) -> Script {
        let mut random = seeded(5);
        let mut script = Script::default();
        let moved = script.exactly(b":0\r\n");
        for _ in 0..requests {
            if random.random_bool(self.moves) {
                let id = random.random_range(0..self.map.places());
                geoadd(&mut script, &self.map.placement(id, &mut random), moved);
            } else {
                let (search, found) = self.search(&mut random);
                let command: Vec<_> = search.split(' ').map(str::as_bytes).collect();
                script.push(&command, found);
            }
        }
        script
    }

    fn typical_reply(self) -> Vec<u8> {
        let item = [
            b"*3\r\n".to_vec(),
            bulk(b"place:00000000"),
            bulk(b"0.1234"),
            b"*2\r\n".to_vec(),
            bulk(b"13.412345678901234").repeat(2),
        ];
        let items = item.concat().repeat(self.nearest as usize);
        [format!("*{}\r\n", self.nearest).into_bytes(), items].concat()
    }

    pub fn workload(self, options: &Options) -> Workload {
        let traffic = Stream {
            once_only: !options.hold,
            ..Stream::new(self.script(options.most_unpipelined_requests()))
        };
        let mut random = seeded(6);
        Workload {
            warm: Warm::Traffic,
            typical_reply: self.typical_reply(),
            audit: (0..20).map(|_| self.search(&mut random).0).collect(),
            ..Workload::new(self.map.store(), traffic)
        }
    }
}
