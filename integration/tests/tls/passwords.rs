//! Passwords from a file or a variable.

use std::fs;

use harness::{Flavour, Redis, SidecarBuilder, eventually};
use tempfile::NamedTempFile;

use super::{assert_stops, await_log};
use crate::support::nearside;

const PASSWORD: &str = " hunter2 %40";

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn redis_with_user() -> Redis {
    let redis = Redis::start(Flavour::any());
    redis.client().ok([
        "ACL",
        "SETUSER",
        "ops",
        "on",
        &format!(">{PASSWORD}"),
        "~*",
        "+@all",
    ]);
    redis
}

fn await_login(redis: &Redis) {
    eventually("the sidecar logs in", || {
        redis
            .client()
            .call("CLIENT LIST")
            .text()
            .contains("user=ops")
    });
}

#[test]
fn the_upstreams_password_comes_from_a_file_or_a_variable() {
    let saved = file(&format!("\u{feff}{PASSWORD}\r\n"));
    for (name, value) in [
        (
            "NEARSIDE_UPSTREAM_PASSWORD_FILE",
            saved.path().to_str().unwrap(),
        ),
        ("NEARSIDE_UPSTREAM_PASSWORD", PASSWORD),
    ] {
        let redis = redis_with_user();
        let sidecar = || {
            nearside()
                .upstream(redis.url())
                .env("NEARSIDE_UPSTREAM_USER", "ops")
                .env(name, value)
        };
        let running = sidecar().start();
        await_login(&redis);
        let (status, settings) = sidecar().args(["check"]).run_to_exit();
        assert!(
            status.success() && settings.contains("ops:***"),
            "{settings}"
        );
        assert!(!(settings + &running.log()).contains("hunter2"));
    }
}

#[test]
fn lock_nodes_have_a_password_of_their_own() {
    let (upstream, node, saved) = (
        Redis::start(Flavour::any()),
        redis_with_user(),
        file(PASSWORD),
    );
    let sidecar = nearside()
        .upstream(upstream.url())
        .args(["--cache-keys", "cache:*", "--redlock", &node.url()])
        .config(format!(
            "redlock_user = 'ops'\nredlock_password_file = {:?}",
            saved.path()
        ))
        .start();
    assert!(sidecar.client().call("GET cache:page").is_nil());
    await_login(&node);
}

#[test]
fn a_wrong_password_is_reported_and_not_repeated() {
    let redis = Redis::builder(Flavour::any()).password("right").start();
    let sidecar = nearside()
        .upstream(redis.url())
        .env("NEARSIDE_UPSTREAM_PASSWORD", PASSWORD)
        .start();
    await_log(&sidecar, "WRONGPASS");
    assert!(!(sidecar.log() + &sidecar.metrics()).contains("hunter2"));
}

#[test]
fn a_password_that_is_missing_or_given_twice_stops_the_sidecar() {
    let check = |url| nearside().args(["check"]).upstream(url);
    let set = |sidecar: SidecarBuilder, name: &str, value: &str| {
        sidecar.env(&format!("NEARSIDE_UPSTREAM_{name}"), value)
    };
    let (bare, empty) = (|| check("redis://localhost"), file("\n"));
    for (sidecar, cause) in [
        (set(bare(), "PASSWORD_FILE", PASSWORD), "cannot be read"),
        (
            set(bare(), "PASSWORD_FILE", empty.path().to_str().unwrap()),
            "is empty",
        ),
        (set(bare(), "USER", "ops"), "needs upstream_password"),
        (
            set(set(bare(), "PASSWORD", PASSWORD), "PASSWORD_FILE", "a"),
            "cannot be used with",
        ),
        (
            set(check("redis://:hunter2@localhost"), "PASSWORD", PASSWORD),
            "the URL has a password too",
        ),
    ] {
        assert!(!assert_stops(sidecar, cause).contains("hunter2"));
    }
}

#[test]
fn a_server_that_quotes_the_password_back_does_not_get_it_logged() {
    let redis = Redis::builder(Flavour::any())
        .args(["--rename-command", "HELLO", ""])
        .start();
    let sidecar = nearside()
        .upstream(redis.url())
        .env("NEARSIDE_UPSTREAM_PASSWORD", PASSWORD)
        .start();
    await_log(&sidecar, "unknown command 'HELLO'");
    assert!(!sidecar.log().contains("hunter2"));
}

#[test]
fn a_wrong_password_in_the_url_is_not_called_an_outage() {
    let redis = redis_with_user();
    let sidecar = nearside()
        .upstream(format!("redis://ops:hunter3@{}", redis.addr()))
        .start();
    await_log(&sidecar, "Redis refuses the upstream URL's credentials");
    sidecar.client().ok("SET key value");
    assert!(!sidecar.log().contains("no connection") && !sidecar.log().contains("hunter3"));
}
