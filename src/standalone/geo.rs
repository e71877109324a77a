//! GEO commands. [`crate::geo`] leaves mistakes to the server, so their errors are made here.

use std::slice::Iter;

use super::{
    args::{self, Args, operand, word},
    keyspace::Keyspace,
    numbers::{NOT_A_FLOAT, float},
    reply::{Done, Error, Out, SYNTAX, error, unavailable},
    value::ZSet,
    zsets::Adding,
};
use crate::geo::{Form, Lookup, Position, Query, scan, score_of};

pub(super) fn add(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let (adding, rest) = Adding::parse(&args[2..], false);
    let (places, odd) = rest.as_chunks::<3>();
    if places.is_empty() || !odd.is_empty() || (adding.nx && adding.xx) {
        return Err(SYNTAX);
    }
    let mut members = Vec::new();
    for &[lon, lat, name] in places {
        members.extend(score_of(position(lon, lat)?).map(|score| (score, name)));
    }
    adding.add(keys, args[1], members, out)
}

pub(super) fn look_up(keys: &mut Keyspace, args: Args, out: &mut Out, lookup: Lookup) -> Done {
    let set = keys.get::<ZSet>(args[1])?;
    out.array(&args[2..], |out, name| {
        let Some(position) = locate(set, name) else { return out.null() };
        match lookup {
            Lookup::Geohashes => scan::write_geohash(position, &mut out.0),
            _ => scan::write_position(position, &mut out.0),
        }
        Ok(())
    })
}

pub(super) fn distance(keys: &mut Keyspace, args: Args, out: &mut Out) -> Done {
    let unit = match args[4..] {
        [] => 1.0,
        [name] => unit(name)?,
        _ => return Err(SYNTAX),
    };
    let set = keys.get::<ZSet>(args[1])?;
    let Some((a, b)) = locate(set, args[2]).zip(locate(set, args[3])) else { return out.null() };
    scan::write_distance(a.distance(b), unit, &mut out.0);
    Ok(())
}

pub(super) fn search(keys: &mut Keyspace, args: Args, out: &mut Out, form: Form) -> Done {
    let set = keys.get::<ZSet>(args[1])?;
    let plain = Search::read(set, form, args)?;
    let Some(set) = set else { return out.raw(b"*0\r\n") };
    let query = Query::parse(Form::Search, plain.split_whitespace().map(str::as_bytes));
    query.and_then(|query| query.scan(|min, max| set.between(min, max), &mut out.0)).ok_or(SYNTAX)
}

/// A search's arguments, checked in Redis's order and spelt plainly for [`Query::parse`].
#[derive(Default)]
struct Search {
    centre: Option<(&'static str, Position)>,
    shape: Option<(&'static str, String)>,
    order: &'static str,
    count: Option<i64>,
    flags: Vec<String>,
}

impl Search {
    fn read(set: Option<&ZSet>, form: Form, args: Args) -> Result<String, Error> {
        let (mut search, rest) = (Self::default(), &mut args[2..].iter());
        match form {
            Form::Search => {}
            Form::Radius => search.centre = Some(("", position(operand(rest)?, operand(rest)?)?)),
            Form::RadiusByMember => search.centre = Some(("", member(set, operand(rest)?)?)),
        }
        if form == Form::RadiusByMember && set.is_none() {
            // Redis skips the radius of a search that can find nothing.
            search.shape = rest.nth(1).map(|_| ("", String::new()));
        } else if form != Form::Search {
            search.shape = Some(("", circle(rest)?));
        }
        while let Some(option) = rest.next() {
            search.option(&word(option), set, rest)?;
        }

        let name = args::quoted(args[0]);
        let (_, centre) = search.centre.ok_or_else(|| {
            format!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {name}")
        })?;
        let (_, shape) = search.shape.ok_or_else(|| {
            format!("ERR exactly one of BYRADIUS and BYBOX can be specified for {name}")
        })?;
        if search.count.is_none() && search.flags.iter().any(|flag| flag == "any") {
            return Err(error("ERR the ANY argument requires COUNT argument"));
        }
        let (lon, lat) = (plain(centre.lon), plain(centre.lat));
        let count = search.count.map(|count| format!("count {count}")).unwrap_or_default();
        let (order, flags) = (search.order, search.flags.join(" "));
        Ok(format!("fromlonlat {lon} {lat} {shape} {order} {count} {flags}"))
    }

    /// A centre or a shape may be given again, but only in the same way.
    fn option(&mut self, option: &str, set: Option<&ZSet>, rest: &mut Iter<&[u8]>) -> Done {
        let centre_is_free = self.centre.as_ref().is_none_or(|(way, _)| *way == option);
        let shape_is_free = self.shape.as_ref().is_none_or(|(way, _)| *way == option);
        match (option, rest.len()) {
            ("asc", _) => self.order = "asc",
            ("desc", _) => self.order = "desc",
            ("any" | "withdist" | "withhash" | "withcoord", _) => {
                self.flags.retain(|flag| flag != option);
                self.flags.push(option.to_owned());
            }
            ("count", 1..) => match args::integer(operand(rest)?)? {
                ..=0 => return Err(error("ERR COUNT must be > 0")),
                count => self.count = Some(count),
            },
            ("frommember", 1..) if centre_is_free => {
                self.centre = Some(("frommember", member(set, operand(rest)?)?));
            }
            ("fromlonlat", 2..) if centre_is_free => {
                self.centre = Some(("fromlonlat", position(operand(rest)?, operand(rest)?)?));
            }
            ("byradius", 2..) if shape_is_free => self.shape = Some(("byradius", circle(rest)?)),
            ("bybox", 3..) if shape_is_free => self.shape = Some(("bybox", rectangle(rest)?)),
            ("store" | "storedist", 1..) => return Err(unavailable("storing a search")),
            _ => return Err(SYNTAX),
        }
        Ok(())
    }
}

fn locate(set: Option<&ZSet>, name: &[u8]) -> Option<Position> {
    set?.score(name).map(scan::position_of)
}

/// With no set there is nothing to find, so any centre will do.
fn member(set: Option<&ZSet>, name: &[u8]) -> Result<Position, Error> {
    let anywhere = set.is_none().then_some(Position { lon: 0.0, lat: 0.0 });
    locate(set, name).or(anywhere).ok_or(error("ERR could not decode requested zset member"))
}

fn position(lon: &[u8], lat: &[u8]) -> Result<Position, Error> {
    let (lon, lat) = float(lon).zip(float(lat)).ok_or(NOT_A_FLOAT)?;
    let position = Some(Position { lon, lat }).filter(|position| position.is_valid());
    Ok(position.ok_or_else(|| format!("ERR invalid longitude,latitude pair {lon:.6},{lat:.6}"))?)
}

fn circle(rest: &mut Iter<&[u8]>) -> Result<String, Error> {
    let radius = float(operand(rest)?).ok_or(error("ERR need numeric radius"))?;
    if radius < 0.0 {
        return Err(error("ERR radius cannot be negative"));
    }
    Ok(format!("byradius {} {}", plain(radius), unit_name(rest)?))
}

fn rectangle(rest: &mut Iter<&[u8]>) -> Result<String, Error> {
    let width = float(operand(rest)?).ok_or(error("ERR need numeric width"))?;
    let height = float(operand(rest)?).ok_or(error("ERR need numeric height"))?;
    if width < 0.0 || height < 0.0 {
        return Err(error("ERR height or width cannot be negative"));
    }
    Ok(format!("bybox {} {} {}", plain(width), plain(height), unit_name(rest)?))
}

fn unit(name: &[u8]) -> Result<f64, Error> {
    scan::metres_in(name).ok_or(error("ERR unsupported unit provided. please use M, KM, FT, MI"))
}

fn unit_name(rest: &mut Iter<&[u8]>) -> Result<String, Error> {
    let name = operand(rest)?;
    unit(name).map(|_| word(name))
}

/// The nearest number that [`Query::parse`] takes. No search can tell the difference.
fn plain(number: f64) -> f64 {
    if number.abs() < 1e-29 { 0.0 } else { number.min(1e29) }
}
