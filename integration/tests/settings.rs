//! Settings, through the real binary.

use harness::{Client, Flavour, Redis, Relay, SidecarBuilder};

use crate::support::{nearside, sidecar, warm};

const UPSTREAM: &str = "upstream = 'redis://app:hunter2@127.0.0.1:1'\n";

fn check() -> SidecarBuilder {
    nearside().without_default_listeners().args(["check"])
}

#[track_caller]
fn accepted(command: SidecarBuilder) -> String {
    let (status, output) = command.run_to_exit();
    assert!(status.success() && !output.contains("hunter2"), "{output}");
    output
}

#[track_caller]
fn assert_refused(command: SidecarBuilder, message: &str) {
    let (status, output) = command.run_to_exit();
    assert!(!status.success() && output.contains(message), "{output}");
    assert!(
        !output.contains("hunter2") && !output.contains("panicked"),
        "{output}"
    );
}

#[test]
fn check_prints_the_settings_and_connects_to_nothing() {
    let redis = Redis::start(Flavour::any());
    let relay = Relay::start(redis.addr());
    let output = accepted(check().upstream(format!("redis://:hunter2@{}", relay.addr())));
    assert!(output.contains("127.0.0.1:6380"), "{output}");
    // The relay accepts in order, so by this reply it has counted any earlier connection.
    assert_eq!(Client::connect(relay.addr()).call("PING"), "PONG");
    assert_eq!(relay.connections(), 1);
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let file = || check().config(format!("{UPSTREAM}[l1]\nttl = '333s'"));
    let variable = || file().env("NEARSIDE_L1_TTL", "222s");
    assert!(accepted(file()).contains("333s"));
    assert!(accepted(variable()).contains("222s"));
    assert!(accepted(variable().args(["--l1-ttl", "111s"])).contains("111s"));
}

#[test]
fn the_file_is_read_only_when_named() {
    // Tests run in the checkout, beside the shipped file.
    assert_refused(check(), "upstream is required");
    accepted(check().args(["--config", "sidecar.toml"]));
    accepted(check().env("NEARSIDE_CONFIG", "sidecar.toml"));
}

#[test]
fn a_file_as_windows_saves_it_means_the_same() {
    let clean = format!("{UPSTREAM}consistency = 'strict'\n[l1]\nsize = '512MiB'\n");
    let saved = format!("\u{feff}{UPSTREAM}consistency = 'Strict'\n[l1]\nsize = '512mb'\n");
    assert_eq!(
        accepted(check().config(saved.replace('\n', "\r\n"))),
        accepted(check().config(clean))
    );
}

#[test]
fn a_wrong_setting_stops_the_sidecar_and_says_where_it_is() {
    let file = |text| nearside().config(format!("{UPSTREAM}{text}"));
    assert_refused(
        file("\n[l1]\nttl = 60"),
        "sidecar.toml, line 4: l1.ttl: needs a unit",
    );
    assert_refused(
        file("[l1]\nsise = '1mb'"),
        "line 3: l1.sise: unknown setting",
    );
    assert_refused(
        file("").args(["--l1-size", "lots"]),
        "--l1-size: expected a size",
    );
    assert_refused(file("").env("NEARSIDE_THREADS", "0"), "NEARSIDE_THREADS: ");
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    assert_refused(
        check().args(["--config", "absent.toml"]),
        "absent.toml: cannot be read",
    );
    assert_refused(check().config(b"\xff\xfeu\0p\0"), "UTF-8");
}

#[test]
fn no_mistake_around_the_url_prints_its_password() {
    let url = "redis://:hunter2@127.0.0.1:1";
    assert_refused(
        check().config(format!("upstream = \"{url}\n")),
        "line 1: upstream: ",
    );
    assert_refused(
        check().config(format!("upstream = {url}\n")),
        "line 1: upstream: ",
    );
    assert_refused(
        check().upstream(format!("{url}/3")),
        "--upstream: must not name a db",
    );
    assert_refused(check().args([url]), "--upstream");
    accepted(nearside().env("NEARSIDE_UPSTREAM", url).args(["--help"]));
}

#[test]
fn the_environment_alone_can_configure_a_sidecar() {
    let redis = Redis::start(Flavour::any());
    let sidecar = nearside()
        .without_default_listeners()
        .env("NEARSIDE_UPSTREAM", redis.url())
        .env("NEARSIDE_LISTEN", "localhost:0, 127.0.0.1:0")
        .start();
    assert_eq!(sidecar.listeners().len(), 2);
    for listener in sidecar.listeners() {
        Client::connect(listener.clone()).call("INCR counter");
    }
    assert_eq!(redis.client().call("GET counter"), "2");
}

#[test]
fn a_unix_url_with_an_encoded_password_reaches_redis() {
    let redis = Redis::builder(Flavour::any())
        .password("p@ss/word")
        .unix_socket()
        .start();
    let sidecar = sidecar(format!(
        "unix://:p%40ss%2Fword@{}",
        redis.socket_path().display()
    ));
    let mut app = sidecar.client();
    app.ok("AUTH p@ss/word");
    app.ok("SET key value");
    assert_eq!(warm(&mut app, "GET key"), "value");
    assert!(!redis.info().0.contains("WRONGPASS"));
}
