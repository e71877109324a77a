//! The subcommands, the help, and life in a container.

use std::process::Command;

use harness::{Flavour, Port, Redis, SidecarBuilder, eventually};

use super::Contained;
use crate::support::{nearside, warm};

fn command(words: &str) -> SidecarBuilder {
    nearside()
        .without_default_listeners()
        .args(words.split_whitespace())
}

#[track_caller]
fn run(command: SidecarBuilder, code: i32) -> String {
    let (status, output) = command.run_to_exit();
    assert_eq!(status.code(), Some(code), "{output}");
    output
}

#[test]
fn variables_alone_set_it_up_with_rules() {
    let redis = Redis::start(Flavour::any());
    let rules = "[[rule]]\nkeys = 'cache:*'\ncache = true\nwait = '60s'";
    let sidecar = Contained::start(&redis.url(), &[("NEARSIDE_CONFIG_TEXT", rules)]);
    let mut app = sidecar.client();
    assert!(app.call("GET cache:page").is_nil());
    app.ok("SET cache:page value");
    assert_eq!(warm(&mut app, "GET cache:page"), "value");
    assert_eq!(app.info("nearside").number("leases_won"), 1);
}

#[test]
fn health_follows_the_sidecar_and_not_redis() {
    let (no_redis, port) = (Port::reserve(), Port::reserve());
    let admin = port.addr().to_string();
    let upstream = format!("redis://{}", no_redis.addr());
    let health = || command("health").env("NEARSIDE_ADMIN", &admin);
    let sidecar = Contained::start(&upstream, &[("NEARSIDE_ADMIN", &admin)]);
    eventually("it is healthy", || health().run_to_exit().0.success());
    drop(sidecar);
    assert!(run(health(), 1).contains("does not answer"));
    assert!(run(command("health"), 1).contains("admin is required"));
}

#[test]
fn the_doctor_reports_and_fails_only_if_something_is_wrong() {
    let redis = Redis::start(Flavour::any());
    let doctor = || command("doctor").upstream(redis.url());
    assert!(run(doctor(), 0).contains("notify-keyspace-events"));
    redis.client().ok("CONFIG SET requirepass hunter2");
    assert!(run(doctor(), 1).contains("Fix:"));
}

#[test]
fn it_does_not_start_if_that_would_open_redis_to_the_network() {
    let redis = Redis::start(Flavour::any());
    let output = run(command("--listen 0.0.0.0:0").upstream(redis.url()), 1);
    assert!(output.contains("--protected-mode off"), "{output}");
}

#[test]
fn settings_in_a_variable_are_blamed_by_its_name() {
    let check = || command("check --standalone").env("NEARSIDE_CONFIG_TEXT", "\nthreads = 0");
    assert!(run(check(), 1).contains("NEARSIDE_CONFIG_TEXT, line 2: threads"));
    assert!(run(check().config(""), 1).contains("together with a file"));
}

#[test]
fn a_misspelt_variable_is_pointed_out_without_its_value() {
    let check = command("check --upstream redis://a")
        .env("NEARSIDE_UPSTRAEM", "redis://:hunter2@a")
        .env("NEARSIDE_UPSTREAM", "redis://b")
        .env("NEARSIDE_LIMITS_CLIENTS", "5")
        .env("NEARSIDE_TLS_VERIFY_NAME", "true")
        .env("NEARSIDE_SERVICE_HOST", "set by Kubernetes");
    let output = run(check, 0);
    assert!(output.contains("variable=NEARSIDE_UPSTRAEM") && !output.contains("hunter2"));
    assert_eq!(output.matches("is ignored").count(), 1, "{output}");
}

#[test]
#[cfg(feature = "kafka")]
fn check_judges_kafka_properties_and_connects_to_no_broker() {
    let broker = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = broker.local_addr().unwrap();
    let check = |property: &str| {
        command("check --upstream redis://a").config(format!(
            "[[events]]\nbrokers = '{address}'\ntopic = 't'\nkeys = 'a:{{id}}'\nproperties = '{property}'"
        ))
    };
    let output = run(check("client.id=a"), 0);
    assert!(
        output.ends_with("valid.\n") && !output.contains("WARN"),
        "{output}"
    );
    assert!(run(check("no.such=1"), 1).contains("no.such"));
    broker.set_nonblocking(true).unwrap();
    assert!(broker.accept().is_err());
}

#[test]
fn completions_name_the_commands_and_flags_in_each_shell() {
    for shell in ["bash", "Zsh", "fish"] {
        let script = run(command("completions").args([shell]), 0);
        assert!(script.contains("cache-keys") && script.contains("check"));
    }
    let ask = "source <(\"$0\" completions bash); COMP_WORDS=(nearside \"$@\"); COMP_CWORD=$#
        _nearside nearside \"${COMP_WORDS[$#]}\" \"${COMP_WORDS[$# - 1]}\"; echo \"${COMPREPLY[@]}\"";
    for (words, offered) in [
        (&["--upst"][..], "--upstream\n"),
        (&["--consistency", ""], "ordered strict\n"),
        (&["check", "--log-format", "j"], "json\n"),
        (&["--threads", ""], "\n"),
    ] {
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", ask, super::BINARY]).args(words).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), offered);
    }
}

#[test]
fn check_gives_a_short_summary_and_the_shipped_file_has_no_rules() {
    let check = || command("check --config sidecar.toml");
    let output = run(check(), 0);
    assert!(output.contains("l1.ttl            60s\n"), "{output}");
    assert!(output.lines().count() < 20 && !output.contains("rule"));
    let output = run(check().args(["--cache-keys", "secret:*"]), 0);
    assert!(output.contains("cache-keys-1") && !output.contains("secret"));
}

#[test]
fn check_refuses_addresses_that_could_not_be_listened_on() {
    let check = |flags: &str, code| run(command(&format!("check --standalone {flags}")), code);
    assert!(check("--listen 0.0.0.0:7000", 1).contains("--protected-mode off"));
    check("--listen 0.0.0.0:7000 --protected-mode off", 0);
    check("--listen 7000 --admin [::1]:7000", 0);
    for flags in [
        "--listen 7000 --admin 7000",
        "--listen 7000 --admin 0.0.0.0:7000",
        "--listen unix:a --listen unix:a",
    ] {
        assert!(check(flags, 1).contains("cannot listen on both"), "{flags}");
    }
}

#[test]
fn each_example_in_the_help_is_valid() {
    let help = run(command("--help"), 0);
    let examples = help
        .lines()
        .filter_map(|it| it.strip_prefix("    nearside "));
    let examples: Vec<_> = examples.collect();
    assert!(examples.len() >= 3, "{help}");
    for example in examples {
        let flags = &example[example.find("--").unwrap()..];
        run(command(&format!("check {}", flags.replace('\'', ""))), 0);
    }
}
