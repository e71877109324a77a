//! Tiles give no client more than Redis would, and need no more rights than a search does.

use harness::{Client, Flavour, Redis, Sidecar, eventually, on_every_flavour};

use super::{Mode, NEARBY, counter, in_both_modes, load_tiles, nearby, seed};
use crate::support::nearside;

fn user(redis: &Redis, sidecar: &Sidecar, name: &str, rights: &str) -> Client {
    redis
        .client()
        .ok(format!("ACL SETUSER {name} on >password {rights}"));
    let mut client = sidecar.client();
    client.ok(["AUTH", name, "password"]);
    client
}

#[track_caller]
fn assert_refused(client: &mut Client, command: &str) {
    for _ in 0..5 {
        assert!(
            client.call(command).error().starts_with("NOPERM"),
            "{command}"
        );
    }
}

#[test]
fn tiles_answer_only_the_commands_and_users_that_redis_would() {
    in_both_modes(|mode| {
        let (redis, sidecar) = mode.stack(Flavour::any());
        let mut stranger = user(&redis, &sidecar, "stranger", "~other* &* +@all");
        let mut app = user(&redis, &sidecar, "app", "~* &* +@all -georadius -geopos");
        load_tiles(&mut app);
        assert_refused(&mut app, "GEORADIUS places 13.4 52.5 5 km");
        assert_refused(&mut app, "GEOPOS places a");
        assert_refused(&mut stranger, NEARBY);

        redis.client().ok("ACL SETUSER app -geosearch");
        eventually("the right is gone", || app.call(NEARBY).is_error());
        assert_refused(&mut app, NEARBY);
    });
}

#[test]
fn a_user_who_lacks_a_right_that_tiles_or_the_feed_need_still_gets_right_answers() {
    on_every_flavour(|flavour| {
        let (redis, sidecar) = Mode::Feed.stack(flavour);
        let lacks = [
            "-zcount",
            "-pttl",
            "resetchannels",
            "-publish",
            "-multi",
            "-exec",
            "-config",
            "resetkeys ~places",
        ];
        let users: Vec<_> = (lacks.iter().enumerate())
            .map(|(id, lack)| {
                user(
                    &redis,
                    &sidecar,
                    &format!("user{id}"),
                    &format!("~* &* +@all {lack}"),
                )
            })
            .collect();
        for (mut app, lack) in users.into_iter().zip(lacks) {
            println!("with {lack}");
            if !["-zcount", "-pttl"].contains(&lack) {
                load_tiles(&mut app);
            }
            for _ in 0..3 {
                let writes = [
                    "GEOADD places 13.41 52.5 d",
                    "GEOADD places 13.4 52.5 d",
                    "ZCARD places",
                ];
                assert_eq!(app.pipeline(writes), [1, 0, 4]);
                assert_eq!(nearby(&mut app), "d a b c");
                assert_eq!(app.call("ZREM places d"), 1);
                assert_eq!(nearby(&mut app), "a b c");
            }
        }
    });
}

#[test]
fn the_upstream_urls_user_keeps_the_secret_for_apps_that_may_not_see_it() {
    let redis = Mode::Feed.server(Flavour::any()).password("own").start();
    seed(&mut redis.client());
    let sidecar = nearside()
        .upstream(format!("redis://:own@{}", redis.addr()))
        .start();
    let rights = "~places &__keyspace@0__:places &nearside:geo@0:places +@all -config -time";
    let mut app = user(&redis, &sidecar, "app", rights);
    eventually("a write is patched", || {
        load_tiles(&mut app);
        app.call(format!("GEOADD places {} 0 far", fastrand::f64()));
        counter(&mut app, "geo_patches") > 0
    });
}

#[test]
fn info_names_the_cells_that_its_own_user_searches_most() {
    let (redis, sidecar) = Mode::NoFeed.stack(Flavour::any());
    let crowd: String = (0..300)
        .map(|id| format!(" 13.4{id:03} 52.5 m{id}"))
        .collect();
    redis.client().call(format!("GEOADD places{crowd}"));
    let [mut app, mut other] =
        ["app", "other"].map(|name| user(&redis, &sidecar, name, "~* +@all"));
    eventually("a cell in Berlin is named", || {
        load_tiles(&mut app);
        let info = app.info("nearside");
        info.get("geo_cell0")
            .is_some_and(|cell| cell.starts_with("geohash=u33") && cell.contains(",members="))
    });
    assert!(!app.call("INFO nearside").text().contains("places"));
    assert_eq!(other.info("nearside").get("geo_cell0"), None);
}
