//! Key names can be secrets.

use harness::{Flavour, Redis, Sidecar, eventually, eventually_some};

use super::{TOKEN, advice, herd, stampede};
use crate::support::{nearside, stack};

/// Puts `secret` in a hot key and in advice, and searches in the cell `u33dbb`.
fn use_secrets(sidecar: &Sidecar) {
    let mut clients = herd(sidecar);
    stampede(&mut clients, "login:secret");
    clients[0].call("GEOSEARCH places FROMLONLAT 13.4 52.52 BYRADIUS 1 km");
    eventually("there is advice", || !advice(&mut clients[0]).is_empty());
}

#[track_caller]
fn shows_names(sidecar: &Sidecar, headers: &str) -> bool {
    let (code, body) = sidecar.http_get_with("/status.json", headers);
    assert!(code == 200 && body.contains("stampede"), "{body}");
    assert_eq!(body.contains("secret"), body.contains("u33dbb"));
    body.contains("secret")
}

#[test]
fn names_are_shown_only_to_loopback_that_asks_for_loopback() {
    let (_redis, sidecar) = stack(Flavour::any());
    use_secrets(&sidecar);
    for headers in [
        "Host: 127.0.0.1:9380",
        "Host: LocalHost",
        "Host: [::1]:9380",
    ] {
        assert!(shows_names(&sidecar, headers), "{headers}");
    }
    for headers in [
        "Host: rebound.example:9380",
        "Host: localhost.example",
        "Host: 127.0.0.1.example",
        "Accept: */*",
        "Host: localhost\r\nX-Forwarded-For: 192.0.2.7",
        "Host: rebound.example\r\nAuthorization: Bearer ",
    ] {
        assert!(!shows_names(&sidecar, headers), "{headers}");
    }
    assert!(!(sidecar.metrics() + &sidecar.log()).contains("secret"));
}

#[test]
fn with_a_token_only_its_holder_sees_names() {
    let redis = Redis::start(Flavour::any());
    let sidecar = nearside()
        .upstream(redis.url())
        .env("NEARSIDE_STATUS_TOKEN", TOKEN)
        .start();
    use_secrets(&sidecar);
    assert!(shows_names(
        &sidecar,
        &format!("Host: pod.example\r\nAuthorization: bearer {TOKEN}")
    ));
    assert!(!shows_names(
        &sidecar,
        &format!("Host: localhost\r\nAuthorization: Bearer {TOKEN}x")
    ));
    assert!(!shows_names(&sidecar, "Host: localhost"));
    assert!(!(sidecar.http_get("/status.json").1 + &sidecar.log()).contains(TOKEN));
}

#[test]
fn a_token_is_never_printed_and_a_short_one_is_refused() {
    let check = |token| {
        let builder = nearside()
            .without_default_listeners()
            .args(["check", "--standalone"]);
        let (status, output) = builder.env("NEARSIDE_STATUS_TOKEN", token).run_to_exit();
        assert!(!output.contains(token), "{output}");
        (
            status.success(),
            output.contains("NEARSIDE_STATUS_TOKEN: expected 16"),
        )
    };
    assert_eq!(
        [TOKEN, "hunter2"].map(check),
        [(true, false), (false, true)]
    );
}

#[test]
fn info_gives_a_user_no_advice_from_another_users_keys() {
    let (redis, sidecar) = stack(Flavour::any());
    redis
        .client()
        .ok("ACL SETUSER tenant on >pw +@all ~tenant:*");
    use_secrets(&sidecar);
    let mut tenants = herd(&sidecar);
    tenants
        .iter_mut()
        .for_each(|client| client.ok("AUTH tenant pw"));
    stampede(&mut tenants, "tenant:1");
    let own = eventually_some("there is advice", || advice(&mut tenants[0]).pop());
    assert!(own.contains("keys=tenant:{id},"), "{own}");
    assert!(!tenants[0].info("nearside").0.contains("secret"));
}

#[test]
fn cache_key_patterns_are_in_neither_metrics_nor_the_hidden_page() {
    let sidecar = nearside()
        .args(["--standalone", "--cache-keys", "secret:*,secret"])
        .config("[[rule]]\nname = 'cache-keys-1'\nkeys = 'other'")
        .start();
    assert!(sidecar.client().call("GET secret").is_nil());
    let won = sidecar.metric("nearside_leases_won_total{rule=\"cache-keys-3\"}");
    let (_, page) = sidecar.http_get_with("/status.json", "Host: pod.example");
    assert!(won == 1.0 && page.contains("cache-keys-2"), "{page}");
    assert!(!(page + &sidecar.metrics() + &sidecar.log()).contains("secret"));
}
