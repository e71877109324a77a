//! Flags, variables and the file together.

use std::time::Duration;

use clap::Parser;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::file::File;
use super::section::Overrides;
use super::*;

const UPSTREAM: &str = "upstream = 'redis://cache'\n";

pub(super) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn cli(flags: &str) -> Cli {
    Cli::try_parse_from(["nearside"].into_iter().chain(flags.split_whitespace())).unwrap()
}

fn read(flags: &str, variables: &[(&str, &str)], text: &str) -> Result<Settings, String> {
    let env = &|wanted: &str| {
        let variable = variables.iter().find(|(name, _)| *name == wanted);
        variable.map(|(_, value)| value.into())
    };
    let overrides = Overrides { cli: &cli(flags), env };
    Settings::read(&File::new("a.toml".into(), text), overrides).map_err(|error| error.to_string())
}

#[test]
fn only_the_upstream_has_no_default() {
    assert!(read("", &[], "").unwrap_err().starts_with("upstream is required"));
    let settings = read("", &[], UPSTREAM).unwrap();
    assert_eq!(settings.listen, ["127.0.0.1:6380".parse().unwrap()]);
    assert_eq!(settings.admin, None);
    assert_eq!(settings.consistency, Consistency::Ordered);
    assert!((1..=4).contains(&settings.threads));
    assert!(settings.rules.is_empty());
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let text = format!("{UPSTREAM}[l1]\nttl = '3s'");
    let ttl =
        |flags, value| read(flags, &[("NEARSIDE_L1_TTL", value)], &text).unwrap().l1.ttl.as_secs();
    assert_eq!(ttl("--l1-ttl 1s", "2s"), 1);
    assert_eq!(ttl("", "2s"), 2);
    assert_eq!(ttl("", ""), 3);
}

#[test]
fn flags_variables_and_the_file_can_say_the_same() {
    let flags = "--upstream redis://cache --listen 1 --listen unix:a --admin 2 \
                 --l1-size 3mb --l1-ttl 4s --consistency STRICT --threads 5";
    let variables = [
        ("NEARSIDE_UPSTREAM", "redis://cache"),
        ("NEARSIDE_LISTEN", "1, unix:a"),
        ("NEARSIDE_ADMIN", "2"),
        ("NEARSIDE_L1_SIZE", "3MiB"),
        ("NEARSIDE_L1_TTL", "4s"),
        ("NEARSIDE_CONSISTENCY", "strict"),
        ("NEARSIDE_THREADS", "5"),
    ];
    let text = format!(
        "{UPSTREAM}listen = [1, 'unix:a']\nadmin = 2\nconsistency = 'Strict'\nthreads = 5\n\
         [l1]\nsize = 3_145_728\nttl = '4s'"
    );
    let expected = format!("{:?}", read("", &[], &text).unwrap());
    for settings in [
        read(flags, &[], ""),
        read(&format!("check {flags}"), &[], ""),
        read(&format!("{flags} check"), &[], ""),
        read("", &variables, ""),
    ] {
        assert_eq!(format!("{:?}", settings.unwrap()), expected);
    }
    assert_eq!(cli(&format!("{flags} check")).command, Some(Subcommand::Check));
}

#[test]
fn each_limit_reaches_its_own_field() {
    let text = format!(
        "{UPSTREAM}[limits]\nargument_size = '2b'\nunread_pipeline = '3b'\nqueued_requests = 4\n\
         pinned_links = 5\nsubscriber_output = '6b'\ntimeout = '7s'\n\
         unread_replies = '8b'\ndeferred_deletes = 9"
    );
    let limits = read("", &[("NEARSIDE_LIMITS_CLIENTS", "1")], &text).unwrap().limits;
    assert_eq!(
        format!("{limits:?}"),
        "Limits { clients: 1, argument_size: 2, unread_pipeline: 3, unread_replies: 8, \
         deferred_deletes: 9, queued_requests: 4, \
         pinned_links: 5, subscriber_output: 6, timeout: 7s }"
    );
}

#[test]
fn rules_keep_their_order_and_get_defaults() {
    let text = format!(
        "{UPSTREAM}[[rule]]\nname = 'locks'\nkeys = 'a:lock:*'\nl1 = false\n\
         [[rule]]\nkeys = 'a:*'\nl1_ttl = '2s'"
    );
    let rules = read("", &[], &text).unwrap().rules;
    let found = |key: &str| {
        let (_, rule) = rules.find(key.as_bytes())?;
        Some((rule.name.as_str(), rule.l1, rule.l1_ttl))
    };
    assert_eq!(found("a:lock:1"), Some(("locks", false, None)));
    assert_eq!(found("a:1"), Some(("rule-2", true, Some(Duration::from_secs(2)))));
    assert_eq!(found("b"), None);
}

#[test]
fn the_shipped_file_reads_the_same_as_windows_saves_it() {
    let text = include_str!("../../sidecar.toml");
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let shown = |text| format!("{:?}", read("", &[], text).unwrap());
    assert_eq!(shown(&saved), shown(text));
}

#[test]
fn a_wrong_setting_in_the_file_names_itself_and_its_line() {
    for (text, start) in [
        ("threads = 0", "line 2: threads: expected a whole number"),
        ("threads = [1]", "line 2: threads: expected one value"),
        ("listen = []", "line 2: listen: needs at least one"),
        ("listen = [\n1,\n'x']", "line 4: listen: expected IP:PORT"),
        ("lisen = 1", "line 2: lisen: unknown setting; expected upstream, listen"),
        ("l1 = 1", "line 2: l1: expected a table"),
        ("[l1]\r\n\r\nttl = 60", "line 4: l1.ttl: needs a unit"),
        ("[l1]\nsize = 512mb", "line 3: size: "),
        ("[limits]\nclient = 1", "line 3: limits.client: unknown"),
        ("[[rule]]\nkeys = 'a'\n[[rule]]\nl1 = true", "line 4: rule.keys: is required"),
        ("[[rule]]\nkey = 'a'", "line 3: rule.key: unknown"),
        (
            "[[rule]]\nkeys = 'a'\n[[rule]]\nkeys = 'b'\nname = 'rule-1'",
            "line 6: rule.name: an earlier rule",
        ),
    ] {
        let error = read("", &[], &format!("{UPSTREAM}{text}")).unwrap_err();
        assert!(error.starts_with(&format!("a.toml, {start}")), "{error}");
    }
}

#[test]
fn characters_that_only_look_right_are_named() {
    for text in ["threads\u{a0}= 1", "consistency = “strict”"] {
        let error = read("", &[], text).unwrap_err();
        assert!(error.contains("curly quotes or no-break spaces"), "{error}");
    }
}

#[test]
fn a_wrong_flag_or_variable_names_itself() {
    let error = read("--l1-size lots", &[], UPSTREAM).unwrap_err();
    assert!(error.starts_with("--l1-size: expected a size"), "{error}");
    let error = read("", &[("NEARSIDE_L1_TRACKED_KEYS", "x")], UPSTREAM).unwrap_err();
    assert!(error.starts_with("NEARSIDE_L1_TRACKED_KEYS: "), "{error}");
}

#[test]
fn a_sidecar_is_not_its_own_upstream() {
    for flags in ["--upstream redis://localhost:6380", "--upstream unix:///a --listen unix:/a"] {
        let error = read(flags, &[], "").unwrap_err();
        assert_eq!(error, "--upstream: is the address that the sidecar listens on");
    }
}

#[test]
fn a_url_in_the_wrong_place_is_refused_without_being_repeated() {
    for before in ["", "check", "--config", "--listen", "--threads"] {
        let flags = format!("--upstream redis://cache {before} redis://:hunter2@cache");
        let error = Settings::load(&cli(&flags)).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_typo_in_the_file_reveals_the_password(
        at in 0..48usize,
        removed in 0..2usize,
        typed in "[\"'\\[\\]{}=#:@/?%\\\\ \né]{0,2}",
    ) {
        let mut text = "upstream = \"redis://app:hunter2@cache:6379/0\"\nthreads = 1\n".to_owned();
        text.replace_range(at..at + removed, &typed);
        let shown = format!("{:?}", read("", &[], &text));
        prop_assert!(!shown.contains("hunter2"), "{}", shown);
    }
}
