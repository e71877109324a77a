//! The user that the sidecar's certificate stands for is lent to no client.

use harness::{Flavour, Redis, Sentinels, Tls, on_every_flavour};

use super::in_front_of;
use crate::promises::relayed::assert_error;
use crate::support::{nearside, warm};

const NO_RESET: [&str; 3] = ["--rename-command", "RESET", ""];

/// Servers that log a connection in as `user` by its certificate, with RESET and without.
fn on_servers_that_map_to(user: &str, test: impl Fn(&Redis, &Tls)) {
    let maps_certificates = |flavour: &Flavour| *flavour != Flavour::Redis7;
    for flavour in Flavour::installed().into_iter().filter(maps_certificates) {
        for args in [&[][..], &NO_RESET] {
            println!("on {flavour} with {args:?}");
            let tls = Tls::generate().for_names(&[user, "localhost", "127.0.0.1"]);
            let redis = Redis::builder(flavour).tls(&tls).args(args).start();
            let mut direct = redis.client();
            direct.ok(format!("ACL SETUSER {user} on ~* &* +@all").as_str());
            direct.ok("CONFIG SET tls-auth-clients-user CN");
            direct.ok("MSET open 1 closed 2");
            test(&redis, &tls);
        }
    }
}

#[test]
fn a_client_with_no_password_has_the_default_users_rights() {
    on_servers_that_map_to("sidecar", |redis, tls| {
        redis
            .client()
            .ok("ACL SETUSER default resetkeys ~open -acl");
        assert_eq!(redis.client().call("GET closed"), "2");

        let sidecar = in_front_of(redis, tls).start();
        let mut app = sidecar.client();
        assert_eq!(warm(&mut app, "GET open"), "1");
        for request in ["GET closed", "BLPOP closed 1"] {
            assert_error(app.call(request), "NOPERM");
        }
    });
}

#[test]
fn a_client_still_needs_the_password() {
    for user in ["sidecar", "default"] {
        on_servers_that_map_to(user, |redis, tls| {
            redis.client().ok("CONFIG SET requirepass secret");
            assert_eq!(redis.client().call("GET closed"), "2");

            let sidecar = in_front_of(redis, tls).start();
            let mut app = sidecar.client();
            for request in ["GET closed", "HELLO 3", "BLPOP jobs 1", "SET closed 3"] {
                assert_error(app.call(request), "NOAUTH");
            }
            assert_error(app.call("AUTH wrong"), "WRONGPASS");
            assert_error(app.call("GET closed"), "NOAUTH");
            app.ok("AUTH secret");
            assert_eq!(warm(&mut app, "GET closed"), "2");
            assert_eq!(app.call("ACL WHOAMI"), "default");
            assert!(app.call("BLPOP jobs 0.01").is_nil());
        });
    }
}

#[test]
fn a_server_with_a_password_and_no_reset_is_reached() {
    on_every_flavour(|flavour| {
        let tls = Tls::generate();
        let redis = Redis::builder(flavour)
            .tls(&tls)
            .password("secret")
            .args(NO_RESET)
            .start();
        let sidecar = in_front_of(&redis, &tls).start();
        let mut app = sidecar.client();
        assert_error(app.call("GET key"), "NOAUTH");
        app.ok("AUTH secret");
        app.ok("SET key value");
        assert!(redis.client().call("ACL LOG").items().is_empty());
    });
}

#[test]
fn a_sentinel_with_a_password_is_reached() {
    let flavour = *Flavour::installed().last().unwrap();
    let tls = Tls::generate();
    let secure = Redis::builder(flavour).tls(&tls);
    let group = Sentinels::of(secure.clone(), secure.password("secret"));
    let sidecar = nearside().upstream(group.url()).upstream_tls(&tls);
    let sidecar = sidecar.env("NEARSIDE_SENTINEL_PASSWORD", "secret").start();
    sidecar.client().ok("SET key value");
}
